"""Makes each `@triton.autotune` take a sweep's winner in place of benchmarking its configs."""

import copy
import json
import math
import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kprof.errors import KprofError
from kprof.tuning.winners import WINNERS_FILE, TuningKey, Winner, config_values, tuning_key

_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "ir_override")  # Attributes of a Config.


@dataclass(frozen=True)
class _Stored:
    winner: Winner
    gpu: str
    architecture: str | None
    max_ratio: float


class _Launch(threading.local):
    offering = False  # Whether a winner may be taken: inside `Autotuner.run`, on the first try.
    taken: Any = None  # The winner's `triton.Config`, during the first launch with its key.


_stored: dict[Path, list[_Stored]] = {}  # By folder.
_launch = _Launch()


def use_tuned(folder: str | os.PathLike[str], max_ratio: float = 2.0) -> None:
    """From here on, an autotuner that meets a new key takes the nearest winner stored under `folder`.

    The GPU, the kernel's source, the dtypes and whatever in the key is no size must be equal, and each size
    may be up to `max_ratio` times larger or smaller. Where no winner is that near, Triton tunes as usual.
    """
    if isinstance(max_ratio, bool) or not isinstance(max_ratio, int | float) or not max_ratio >= 1:
        raise ValueError(f"max_ratio must be a number, 1 or more, not {max_ratio!r}.")
    root = Path(folder).expanduser().resolve()
    if not root.is_dir():
        raise KprofError(f"{root} is not a folder: give `use_tuned` a sweep's reports/tuned, or a copy of it")
    found = [each for path in sorted(root.rglob(WINNERS_FILE)) for each in _read(path, max_ratio)]
    if not found:
        why = "A sweep stores them when it times a launch that has `@triton.autotune` on a GPU"
        warnings.warn(f"{root} holds no winners, so Triton tunes as usual. {why}.", stacklevel=2)
    if not _stored:
        _patch_autotuner()
    _stored.pop(root, None)
    _stored[root] = found


def _read(path: Path, max_ratio: float) -> list[_Stored]:
    try:
        body = json.loads(path.read_bytes())
        winners = [Winner(_key(**each["key"]), dict(each["config"])) for each in body["winners"]]
        return [_Stored(winner, body["gpu"], body["architecture"], max_ratio) for winner in winners]
    except (ValueError, TypeError, KeyError) as error:
        raise KprofError(
            f"{path} is not as a sweep wrote it ({error!r}): copy it again, or remove it"
        ) from None


def _key(kernel: str, source: str, values: Any, dtypes: Any, **_: object) -> TuningKey:
    return TuningKey(kernel, source, dict(values), dict(dtypes))


def _patch_autotuner() -> None:
    """On the class, which reaches kernels decorated earlier. A key in Triton's cache costs one more call."""
    from triton.compiler.errors import CompileTimeAssertionFailure
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.errors import OutOfResources, PTXASError

    run, prune, bench = Autotuner.run, Autotuner.prune_configs, Autotuner._bench

    def run_winner(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        _launch.offering, _launch.taken = True, None
        try:
            return run(tuner, *args, **kwargs)
        except (OutOfResources, CompileTimeAssertionFailure, PTXASError) as error:
            # Triton's benchmark passes over a config for these, and all come before the kernel starts.
            if _launch.taken is None:
                raise
            _say(tuner, f"the winner does not run here ({type(error).__name__})")
        finally:
            _launch.offering, _launch.taken = False, None
        tuner.cache.popitem()
        return run(tuner, *args, **kwargs)

    def prune_to_winner(tuner: Any, kwargs: dict[str, Any]) -> Any:
        if _launch.offering:
            _launch.offering = False
            _launch.taken, verdict = _nearest(tuner, kwargs)
            _say(tuner, verdict)
            if _launch.taken is not None:
                return [_launch.taken]
        return prune(tuner, kwargs)

    def bench_others(tuner: Any, *args: Any, config: Any, **kwargs: Any) -> Any:
        return [math.nan] * 3 if config is _launch.taken else bench(tuner, *args, config=config, **kwargs)

    Autotuner.run, Autotuner.prune_configs, Autotuner._bench = run_winner, prune_to_winner, bench_others


def _nearest(tuner: Any, kwargs: dict[str, Any]) -> tuple[Any, str]:
    """The nearest winner that `prune_configs_by` leaves, as a `triton.Config` or None, and why."""
    named = [
        each
        for found in reversed(_stored.values())  # Of two that are as near, the later folder's wins.
        for each in found
        if each.winner.key.kernel == tuner.base_fn.__name__
    ]
    if not named:
        return None, "no winner is stored"
    if not (named := [each for each in named if _on_this_gpu(each)]):
        return None, "its winners are for another GPU"
    key = tuning_key(tuner, {**tuner.nargs, **kwargs})
    if not (named := [each for each in named if each.winner.key.source == key.source]):
        return None, "its source has changed since the sweep"
    near = [(ratios, each.winner) for each in named if (ratios := _ratios(each, key)) is not None]
    for _, winner in sorted(near, key=lambda pair: math.prod(pair[0])):
        if (config := _allowed_config(tuner, kwargs, winner, key)) is not None:
            return config, f"for {key.values}, takes the winner of {winner.key.values}: {config}"
    return None, f"no winner is {'allowed for' if near else 'near'} {key.values} with these dtypes"


def _on_this_gpu(stored: _Stored) -> bool:
    import torch

    try:
        name = torch.cuda.get_device_name()
    except (AssertionError, RuntimeError):  # There is none, as in the interpreter.
        return False
    if torch.version.hip:  # ROCm may give all of its GPUs one name.
        architecture = torch.cuda.get_device_properties().gcnArchName.split(":")[0]
        return (name, architecture) == (stored.gpu, stored.architecture)
    return name == stored.gpu


def _ratios(stored: _Stored, key: TuningKey) -> list[float] | None:
    """The larger over the smaller, for each size that differs. None if the keys are too far apart."""
    theirs = stored.winner.key
    if theirs.dtypes != key.dtypes or theirs.values.keys() != key.values.keys():
        return None
    changes = list(_changes(theirs.values, key.values))
    if not all(type(a) is type(b) and type(a) in (int, float) and min(a, b) > 0 for a, b in changes):
        return None
    ratios = [max(pair) / min(pair) for pair in changes]
    return ratios if all(ratio <= stored.max_ratio for ratio in ratios) else None


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
    return (
        (old[name], new[name]) for name in old if (type(old[name]), old[name]) != (type(new[name]), new[name])
    )


def _allowed_config(tuner: Any, kwargs: dict[str, Any], winner: Winner, key: TuningKey) -> Any:
    def values(config: Any) -> dict[str, Any]:
        return config_values(config.all_kwargs())

    def likeness(own: Any) -> tuple[int, int]:
        """As in the sweep, which ran the winner with the `pre_hook` of the config that is most like it."""
        equal = {name for name, value in values(own).items() if (name, value) in winner.config.items()}
        return len(equal & own.kwargs.keys()), len(equal)

    if winner.config.keys() & kwargs.keys():
        return None  # The caller sets one of its parameters.
    trial = copy.copy(tuner)
    if all(values(config) != winner.config for config in tuner.configs):
        if not _tiles_alike(winner, key):
            return None
        like = max(tuner.configs, key=likeness)
        trial.configs = [*tuner.configs, _changed(like, winner.config)]
    return next((config for config in trial.prune_configs(kwargs) if values(config) == winner.config), None)


def _tiles_alike(winner: Winner, key: TuningKey) -> bool:
    """Whether each tile that divided or covered a size still does.

    Only the sweep vouches for a config that the kernel does not list, and it may lack a mask or a loop.
    """
    tiles = [v for name, v in winner.config.items() if name not in _OPTIONS and type(v) is int and v > 0]
    return not any(
        (old % tile == 0 and new % tile != 0) or old <= tile < new
        for old, new in _changes(winner.key.values, key.values)
        for tile in tiles
    )


def _changed(config: Any, values: Mapping[str, Any]) -> Any:
    """A copy with these values. It keeps its `pre_hook`, and those objects that JSON holds by name."""
    own, changed = config_values(config.all_kwargs()), copy.copy(config)
    changed.kwargs = {
        name: config.kwargs[name] if name in config.kwargs and own[name] == value else value
        for name, value in values.items()
        if name not in _OPTIONS
    }
    for name in _OPTIONS:
        setattr(changed, name, values.get(name))
    return changed


def _say(tuner: Any, text: str) -> None:
    import triton

    if triton.knobs.autotuning.print:
        print(f"kprof.use_tuned: {tuner.base_fn.__name__}: {text}")
