"""Catches each Triton launch of a script and screens it. Triton's own autotuner decides what is tried."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import triton
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import KernelInterface

from kprof.hardware.gpus import Target
from kprof.kernels.registry import COMPILE_OPTIONS
from kprof.tuning.attempt import Attempt
from kprof.tuning.configs import ConfigRow, KernelConfig, config_label
from kprof.tuning.dry_run import CompileUnit, bind
from kprof.tuning.fake_gpu import run_once
from kprof.tuning.fake_values import FakeValues
from kprof.tuning.host_code import caller_line, is_caught, short_path
from kprof.tuning.launches import ScriptLaunch
from kprof.tuning.outcomes import after_compiling
from kprof.tuning.problem import summary
from kprof.tuning.screen_cache import ScreenCache, Step

_MAX_CUDA_BLOCKS = 65535  # On a grid's second and third axes.


@dataclass
class _Call:
    """One `kernel[grid](...)`, through however many autotuners and heuristics."""

    kernel: Any
    tuner: Any
    launch: ScriptLaunch
    rows: dict[str, ConfigRow] = field(default_factory=dict)  # By the unit's key.
    wanted: list[CompileUnit] | None = None  # While it is a list, units are only collected.
    tuned: bool = False

    def note_failure(self, attempt: Attempt, row: ConfigRow) -> None:
        if attempt.status in ("failed", "unknown") and self.tuned:
            self.launch.fault = f"its autotuner does not skip {config_label(row.config)}: {attempt.reason}"


class LaunchCatcher:
    def __init__(self, target: Target, cache: ScreenCache, step: Step, values: FakeValues) -> None:
        self._target, self._cache, self._step, self._values = target, cache, step, values
        self._thread = threading.local()
        self._calls: dict[frozenset[str], _Call] = {}
        self._ran: dict[tuple[Any, str | None], list[Any]] = {}  # The configs that fit, by autotuner and key.
        self.units: dict[str, tuple[CompileUnit, ConfigRow]] = {}
        self.guessed_at: str | None = None
        self.errors: dict[str, str] = {}  # Of launches that raised, by file:line. A library may hide them.

    @property
    def launches(self) -> list[ScriptLaunch]:
        return [call.launch for call in self._calls.values()]

    def compile_in_full(self, units: list[CompileUnit]) -> None:
        """Replaces what screening said of those that then fail."""
        self._cache.fill("compile", units)
        for unit in units:
            if (attempt := self._cache.attempt("compile", unit)).status != "ok":
                for call in (call for call in self._calls.values() if unit.key in call.rows):
                    call.rows[unit.key] = self._row(attempt, call.rows[unit.key].config)
                    call.launch.rows = list(call.rows.values())
                    call.note_failure(attempt, call.rows[unit.key])

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        subscript, tune, prune = KernelInterface.__getitem__, Autotuner.run, Autotuner.prune_configs

        def launcher(kernel: Any, grid: Any) -> Callable[..., Any]:
            launch = self._as_a_call(lambda _, /, *args, **kwargs: subscript(kernel, grid)(*args, **kwargs))
            return partial(launch, kernel)

        with (
            mock.patch.object(KernelInterface, "__getitem__", launcher),
            mock.patch.object(triton.JITFunction, "run", self._as_a_call(self._run)),
            mock.patch.multiple(
                Autotuner,
                run=self._as_a_call(lambda tuner, /, *args, **kwargs: self._tune(tune, tuner, args, kwargs)),
                warmup=self._as_a_call(Autotuner.warmup),
                prune_configs=lambda tuner, kwargs: self._screen_ahead(tuner, prune(tuner, kwargs), kwargs),
                do_bench=property(lambda tuner: run_once, lambda tuner, own: None),
                # The disk cache would skip configs, and would hand a made-up winner to a real GPU.
                check_disk_cache=lambda tuner, key, configs, benchmark: benchmark(),
            ),
        ):
            yield

    def _as_a_call(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def wrapped(outer: Any, /, *args: Any, **kwargs: Any) -> Any:
            before, layers = getattr(self._thread, "call", None), list(wrappers(outer))
            if not isinstance(kernel := layers[-1], triton.JITFunction) or (
                before and before.kernel is kernel
            ):
                return method(outer, *args, **kwargs)
            tuner = next((layer for layer in layers if isinstance(layer, Autotuner)), None)
            call = self._thread.call = _Call(kernel, tuner, self._described(kernel))
            try:
                return method(outer, *args, **kwargs)
            except Exception as error:
                if not isinstance(error, triton.OutOfResources):
                    self.errors[call.launch.called_at] = f"{kernel.__name__} raised {summary(error)}"
                raise
            finally:
                self._thread.call = before
                self._keep(call)

        return wrapped

    def _described(self, kernel: Any) -> ScriptLaunch:
        file, line = definition(kernel)
        return ScriptLaunch(
            name=kernel.__name__, file=file, line=line, called_at=caller_line(), guessed_at=self.guessed_at
        )

    def _keep(self, call: _Call) -> None:
        """Unless it repeats a launch, or some configs of one that ran."""
        keys, launch = frozenset(call.rows), call.launch
        launch.rows = list(call.rows.values())
        for known, earlier in list(self._calls.items()):  # Another thread may add one.
            if keys == known or (keys <= known and launch.fitting(None) and not call.tuned):
                earlier.launch.optional &= launch.optional
                earlier.launch.fault = earlier.launch.fault or launch.fault
                return
        if keys:
            self._calls[keys] = call

    def _tune(self, run: Callable[..., Any], tuner: Any, args: Any, kwargs: Any) -> Any:
        call: _Call = self._thread.call
        call.launch.key = key_label(tuner, args, kwargs)
        call.launch.optional = is_caught("OutOfResources")
        known = len(self.units)
        compiled = run(tuner, *args, **kwargs)
        if not call.tuned and len(tuner.configs) > 1 and len(self.units) > known:
            self._try_other_winners(call, tuner, args, kwargs)
        return compiled

    def _try_other_winners(self, call: _Call, tuner: Any, args: Any, kwargs: Any) -> None:
        """Its key was tuned on other arguments. A real GPU may have chosen any config that ran then."""
        winners = self._ran.get((tuner, call.launch.key), [])
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        self._screen_ahead(tuner, winners, kwargs)
        for config in winners:
            tuner._bench(*args, config=config, **kwargs)
        tuner.nargs = None
        if unfit := next((row for row in call.rows.values() if row.outcome != "fits"), None):
            call.launch.fault = (
                f"it takes the winner of an earlier launch with its key, and {config_label(unfit.config)} "
                f"fits only there ({unfit.reason})"
            )

    def _screen_ahead(self, tuner: Any, configs: Any, kwargs: Any) -> Any:
        """All at once and in parallel, where the autotuner would ask for one after another."""
        if (call := getattr(self._thread, "call", None)) is None:
            return configs
        first, call.tuned, call.wanted, units = not call.rows, True, [], {}
        for config in configs:
            with contextlib.suppress(Exception):  # The autotuner's own try raises it again.
                tuner._bench(*tuner.nargs.values(), config=config, **{"warmup": True, **kwargs})
                units[config] = call.wanted[-1]
        wanted, call.wanted = call.wanted, None
        self._cache.fill(self._step, wanted)
        if first:
            rows = {c: self._row(self._cache.attempt(self._step, unit), {}) for c, unit in units.items()}
            self._ran[tuner, call.launch.key] = [c for c, row in rows.items() if row.outcome == "fits"]
        return configs

    def _run(self, kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        call: _Call = self._thread.call
        bound = bind(kernel, args, grid, kwargs, None if warmup else self._values)
        unit = bound.unit
        if call.wanted is not None:
            call.wanted.append(unit)
            return None
        attempt = self._cache.attempt(self._step, unit)
        config = _config(call.tuner, bound.named | kwargs if call.tuner else bound.named, unit)
        row = call.rows.setdefault(unit.key, self._row(attempt, config))
        self.units.setdefault(unit.key, (unit, row))
        call.note_failure(attempt, row)
        if not warmup:
            self._check_grid(call.launch, row, bound.call[0])
        # An error that nobody catches would end the script, and hide the launches after this one.
        raises = row.outcome != "fits" and not warmup and is_caught("OutOfResources")
        call.launch.optional |= warmup or (raises and not call.tuner)
        if raises:
            raise triton.OutOfResources(row.shared_bytes, self._target.shared_bytes, "shared memory")
        return _Compiled(unit, attempt, self._cache, lambda *given: self._launched(kernel, call, given))

    def _check_grid(self, launch: ScriptLaunch, row: ConfigRow, grid: Any) -> None:
        is_cuda = str(self._target.architecture).startswith("sm_")
        over = all(grid) and any(isinstance(size, int) and size > _MAX_CUDA_BLOCKS for size in grid[1:])
        if is_cuda and over and row.outcome == "fits" and not self.guessed_at:
            launch.fault = (
                f"at {launch.called_at} its grid is {tuple(grid)}, "
                f"and CUDA allows {_MAX_CUDA_BLOCKS} on the second and third axes"
            )

    def _launched(self, kernel: Any, call: _Call, arguments: tuple[Any, ...]) -> None:
        """Through the object that a warm-up returned."""
        call.launch.optional = False
        self._keep(call)  # It may repeat an earlier warm-up, which is the one that was kept.
        self._values.skipped(kernel, dict(zip(kernel.arg_names, arguments, strict=False)))

    def _row(self, attempt: Attempt, config: KernelConfig) -> ConfigRow:
        return after_compiling(config, attempt, self._target, self._target.shared_bytes)


class _Compiled:
    """Stands for Triton's CompiledKernel. What screening does not know is compiled when it is asked for."""

    def __init__(
        self, unit: CompileUnit, screened: Attempt, cache: ScreenCache, launch: Callable[..., None]
    ) -> None:
        self._unit, self._cache, self._launch = unit, cache, launch
        self.name, self.src, self.function, self.packed_metadata = unit.source.name, unit.source, 0, ()
        shared = screened.kernels[0].shared_bytes if screened.kernels else math.inf
        self.metadata = SimpleNamespace(**unit.options, shared=shared, name=self.name, target=unit.target)

    def _init_handles(self) -> None:
        pass

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return lambda *arguments, stream=None: self._launch(*arguments)

    @property
    def n_regs(self) -> int | None:
        return self._cache.attempt("compile", self._unit).kernels[0].registers

    @property
    def n_spills(self) -> int:
        return (self._cache.attempt("compile", self._unit).kernels[0].spill_bytes or 0) // 4

    @cached_property
    def asm(self) -> Any:
        return triton.compile(self.src, target=self._unit.target, options=dict(self._unit.options)).asm


def wrappers(outer: Any) -> Iterator[Any]:
    """From the outermost decorator's object down to the JITFunction."""
    yield outer
    while not isinstance(outer, triton.JITFunction) and hasattr(outer, "fn"):
        yield (outer := outer.fn)


def definition(kernel: Any) -> tuple[str, int]:
    decorators = next(n for n, line in enumerate(kernel.raw_src) if line.lstrip().startswith("def "))
    return short_path(kernel.fn.__code__.co_filename), kernel.starting_line_number + decorators


def key_label(tuner: Any, args: Any, kwargs: Any) -> str:
    given = dict(zip(tuner.arg_names, args, strict=False)) | kwargs
    dtypes = dict.fromkeys(str(given[n].dtype) for n in tuner.arg_names if hasattr(given.get(n), "dtype"))
    values = [f"{name}={_plain(given[name])}" for name in tuner.keys if name in given]
    return " ".join([*values, *(dtype.removeprefix("torch.") for dtype in dtypes)])


def tuned_config(tuner: Any, given: dict[str, Any]) -> KernelConfig:
    """Of the values of a launch, those that the autotuner chooses."""
    names = dict.fromkeys(name for config in tuner.configs for name in config.all_kwargs())
    return {n: _plain(given[n]) for n in names if n in given and (n, given[n]) != ("num_ctas", 1)}


def _config(tuner: Any, named: dict[str, Any], unit: CompileUnit) -> KernelConfig:
    """With no autotuner, all of its constants."""
    chosen = tuned_config(tuner, named) if tuner else {name: _plain(value) for name, value in named.items()}
    constants = {name: value for name, value in chosen.items() if name not in COMPILE_OPTIONS}
    return constants | {name: unit.options[name] for name in ("num_warps", "num_stages")} | chosen


def _plain(value: Any) -> Any:
    value = value.value if isinstance(value, triton.language.constexpr) else value
    if hasattr(value, "data_ptr"):
        return "tensor"
    finite = not isinstance(value, float) or math.isfinite(value)
    return value if finite and isinstance(value, int | float | str | None) else str(value)
