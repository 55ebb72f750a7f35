"""The worker that runs a script on a stand-in GPU, and notes where it cannot follow."""

import contextlib
import functools
import os
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy.testing
import torch
import triton.testing

from kprof.hardware.gpus import Target
from kprof.records.warning import ResultWarning
from kprof.tuning.fake_files import saving_unknowns
from kprof.tuning.fake_gpu import fake_gpu
from kprof.tuning.fake_tensors import GpuTensors
from kprof.tuning.fake_values import FakeValues
from kprof.tuning.host_code import caller, caller_line, only_shown, passing_truth
from kprof.tuning.launches import Gap, Screened, ScriptSpec
from kprof.tuning.outcomes import disagreement
from kprof.tuning.run_script import run_script
from kprof.tuning.screen import can_stop_early
from kprof.tuning.screen_cache import ScreenCache
from kprof.tuning.script_launches import LaunchCatcher
from kprof.tuning.script_processes import noting_processes
from kprof.tuning.stand_in_errors import StandInErrors

_MAX_GUESSES = 1000  # At one line. A loop that waits for a kernel's value would never end.
_GENERATED = (
    "the kernels that torch.compile generates are not screened. "
    "Set TORCH_COMPILE_DISABLE=1 to check only the others"
)


def screen_script(spec: ScriptSpec, target: Target, early: bool) -> Screened:
    early &= can_stop_early()
    cache = ScreenCache(spec.cache, spec.workers, spec.timeout_s)
    follower = Follower(target, cache, early)
    with follower.following():
        errors = run_script(spec.file, spec.arguments, spec.seed, lambda: bool(follower.guesses))
    catcher = follower.catcher
    follower.note_hidden_errors(errors)
    return Screened(
        mismatch=_compile_samples(catcher, cache) if early else None,
        launches=catcher.launches,
        gaps=[*follower.gaps.values(), *errors],
        warnings=list(follower.warnings()),
        early=early,
        configs=len(catcher.units),
        fresh=len(cache.fresh & catcher.units.keys()),
    )


def _compile_samples(catcher: LaunchCatcher, cache: ScreenCache) -> str | None:
    """Screening stops before LLVM and the assembler, which refuse an instruction that the target lacks.

    So one config of each variant of a kernel is compiled in full, and if that fails, all of them are.
    Returns how a sample's bytes differ from those of its screening, if they do.
    """
    variants = defaultdict(list)
    for unit, row in sorted(catcher.units.values(), key=lambda pair: pair[1].shared_bytes or sys.maxsize):
        if row.outcome == "fits":
            flags = [(path, value) for path, value in unit.source.constants.items() if type(value) is bool]
            variants[unit.source.fn.cache_key, repr(unit.source.signature), *flags].append(unit)
    catcher.compile_in_full([units[0] for units in variants.values()])
    mismatch = None
    for sample, *others in variants.values():
        if (full := cache.attempt("compile", sample)).status != "ok":
            catcher.compile_in_full(others)
        config = catcher.units[sample.key][1].config
        mismatch = mismatch or disagreement(config, cache.attempt("screen", sample), full)
    return mismatch


class Follower:
    """Makes this process one with the target for its GPU."""

    def __init__(self, target: Target, cache: ScreenCache, early: bool) -> None:
        fake_gpu(target, self._guess)
        self._values = FakeValues(GpuTensors(), self._guess)
        self.catcher = LaunchCatcher(target, cache, "screen" if early else "compile", self._values)
        self._errors = StandInErrors()
        self.gaps: dict[str, Gap] = {}  # By file:line, as are the rest.
        self.guesses: Counter[str] = Counter()
        self._shown: dict[str, None] = {}
        self._winners_read: dict[str, None] = {}

    def warnings(self) -> Iterator[ResultWarning]:
        if self._shown:
            message = f"values that are printed, checked or saved were not computed: {', '.join(self._shown)}"
            next_step = "Run the script on a GPU to check its answers. No launch depends on these."
            yield ResultWarning(code="not_computed", message=message, next_step=next_step)
        if self._winners_read:
            message = (
                f"`best_config` is read at {', '.join(self._winners_read)}. "
                "What follows was screened for one winner, and a GPU may choose another"
            )
            next_step = "If a launch takes its sizes from the winner, check it with the largest config too."
            yield ResultWarning(code="winner_read", message=message, next_step=next_step)

    def note_hidden_errors(self, seen: list[Gap]) -> None:
        fallbacks, launches = self._errors.caught().items(), self.catcher.errors.items()
        hidden = {where: f"{error}, so launches may have been missed" for where, error in fallbacks}
        hidden |= {where: f"the launch of {error}, so it was not checked" for where, error in launches}
        for where, reason in hidden.items():
            if where not in (f"{gap.file}:{gap.line}" for gap in seen):
                self._gap(reason, where)

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        start = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

        def in_thread(thread: threading.Thread) -> None:
            with self._values.in_this_thread():
                start(thread)

        with (
            mock.patch.object(threading.Thread, "_bootstrap_inner", in_thread),
            noting_processes(self._gap),
            mock.patch.object(triton.runtime.Autotuner, "best_config", self._watched_winner(), create=True),
            mock.patch.object(torch, "compile", self._uncompiled),
            mock.patch.object(torch.testing, "assert_close", self._unchecked),
            mock.patch.object(triton.testing, "assert_close", self._unchecked),
            mock.patch.multiple(
                numpy.testing, assert_allclose=self._unchecked, assert_array_equal=self._unchecked
            ),
            self.catcher.catching(),
            self._errors.watching(),
            self._values.watching(),
            saving_unknowns(self._unchecked),
        ):
            yield

    def _guess(self, why: str, dtype: torch.dtype) -> float:
        frame, where = caller(), caller_line()
        self.guesses[where] += 1
        if only_shown(frame):
            self._shown[where] = None
            return passing_truth(frame) if dtype == torch.bool else 0
        if self.guesses[where] > _MAX_GUESSES:
            raise RuntimeError(f"it read an unknown value {_MAX_GUESSES} times")
        self._gap(f"it reads a value that {why}, so later launches may differ or be missed")
        self.catcher.guessed_at = self.catcher.guessed_at or where
        return passing_truth(frame) if dtype == torch.bool else 1  # A count of 0 would skip launches.

    def _watched_winner(self) -> property:
        def read(tuner: Any) -> Any:
            if "best_config" not in vars(tuner):
                raise AttributeError("best_config")
            if (frame := caller()) is sys._getframe(1) and len(tuner.configs) > 1 and not only_shown(frame):
                self._winners_read[caller_line()] = None
            return vars(tuner)["best_config"]

        return property(read, lambda tuner, config: vars(tuner).update(best_config=config))

    def _gap(self, reason: str, where: str | None = None) -> None:
        file, _, line = (where := where or caller_line()).rpartition(":")
        self.gaps.setdefault(where, Gap(file=file, line=int(line), reason=reason))

    def _unchecked(self, *_: object, **__: object) -> None:
        self._shown[caller_line()] = None

    def _uncompiled(self, model: Any = None, **options: object) -> Any:
        if model is None:
            return functools.partial(self._uncompiled, **options)
        off = options.get("disable") or os.environ.get("TORCH_COMPILE_DISABLE") == "1"
        if off or options.get("backend") in ("eager", "aot_eager"):
            return model
        note = functools.partial(self._gap, _GENERATED, caller_line())
        if isinstance(model, torch.nn.Module):  # At once: a hook would miss a call of its `forward`.
            note()
            return model

        @functools.wraps(model)
        def eager(*args: Any, **kwargs: Any) -> Any:
            note()
            return model(*args, **kwargs)

        return eager
