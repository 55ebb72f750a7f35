"""One side of a comparison, base or variant: a process that holds its steps, and runs only in its turn."""

import contextlib
import ctypes
import importlib
import os
import random
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import psutil

from kprof.errors import KprofError, Skip
from kprof.isolate import Raised, Worker
from kprof.measure import turns
from kprof.measure.sampler import Budget
from kprof.measure.steps import Outputs, Steps
from kprof.pipeline.job import peak_rss_bytes
from kprof.plan.backends import BACKENDS
from kprof.plan.settings import Settings, Timed
from kprof.plan.task import Task
from kprof.records.timing import Span
from kprof.records.verdict import Verdict
from kprof.records.warning import ResultWarning

_WARMUP_S = 0.05
_STEPS_PER_CALL = 8  # For a kind whose `timeout_seconds` limits each of its steps.
_PR_SET_PDEATHSIG = 1

# In the side's process.
_held = contextlib.ExitStack()
_steps: Steps


@dataclass(frozen=True)
class Opened:
    phases: list[str]
    untimed: Mapping[str, tuple[Verdict, str]]
    warnings: Sequence[ResultWarning]
    peak_rss_bytes: int


class Side:
    """Between its calls the process is stopped, with all below it, so that idle threads cannot spin."""

    def __init__(self, task: Task[Settings], is_base: bool, hash_seed: int) -> None:
        """Two sides with one `hash_seed` lay out their dicts alike, which leaves less between them."""
        self._task, self._is_base = task, is_base
        seeded = {} if "PYTHONHASHSEED" in os.environ else {"PYTHONHASHSEED": str(hash_seed)}
        self._worker = Worker(seeded | task.environment())

    def call(self, function: str, *arguments: object) -> Any:
        """One of this module's functions, in the side's process."""
        settings = self._task.settings
        limit_s = None if settings.job_timeout_s() else _STEPS_PER_CALL * (settings.timeout_seconds or 0)
        self._signal(signal.SIGCONT)
        try:
            answer = self._worker.call(f"{__name__}:{function}", *arguments, timeout_s=limit_s)
        except KprofError as error:
            if isinstance(error, Raised):
                print(error.details, file=sys.stderr)
            kind = Skip if isinstance(error, Skip) else KprofError
            raise kind(f"in its base: {error}" if self._is_base else str(error)) from None
        self._signal(signal.SIGSTOP)
        return answer

    def _signal(self, number: int) -> None:
        with contextlib.suppress(OSError):  # It has no group before `prepare`, nor after its end.
            os.killpg(self._worker.process.pid, number)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._signal(signal.SIGKILL)
        self._worker.close(kill=True)


def prepare(task: Task[Settings], module: str) -> None:
    """Imports alone, which the two sides can do at once."""
    # A stopped process cannot notice that its parent has gone. POSIX hangs up on such a group, unless a
    # container's first process adopts it.
    os.setpgid(0, 0)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    hook, backend = importlib.import_module(module), task.settings.backend_name()
    names = hook.imports(task.settings) if hasattr(hook, "imports") else []
    for name in [*([BACKENDS[backend].module] if backend else []), *names]:
        importlib.import_module(name)


def open_steps(task: Task[Timed], module: str, phases: Sequence[str]) -> Opened:
    global _steps
    # A user's code may draw its weights from these too, and both sides must get the same.
    random.seed(task.settings.seed)
    np.random.seed(task.settings.seed % 2**32)
    _steps = _held.enter_context(importlib.import_module(module).steps(task, phases))
    return Opened(list(_steps.phases), _steps.untimed, _steps.warnings, peak_rss_bytes())


def warm_up(phase: str, runs: int | None) -> float:
    """Returns the last run's milliseconds."""
    times = turns.runs(_steps.phases[phase])
    if runs is not None:
        return [next(times) for _ in range(max(runs, 1))][-1]
    next(times)  # It may take far longer than the others.
    start, ms = time.perf_counter(), next(times)
    while time.perf_counter() - start < _WARMUP_S:
        ms = next(times)
    return ms


def take_turn(phase: str, skip_first: bool, cpu: int | None) -> tuple[turns.Turn, int | None]:
    """Also returns the core that it ended on. `cpu` is where the turn before this one ended."""
    _move_to(cpu)
    turn = turns.take(_steps.phases[phase], skip_first)
    return turn, psutil.Process().cpu_num() if sys.platform == "linux" else None


def outputs() -> Outputs:
    return _steps.outputs()


def spans(phase: str, seconds: float) -> list[Span]:
    found = _steps.phases[phase].spans(Budget(warmup=1, max_seconds=seconds))
    return [span.model_copy(update={"samples_ms": []}) for span in found]


def imported_from(entries: Sequence[str]) -> bool:
    """Whether any module was found by way of one of these entries of the path."""
    roots = [Path(entry).resolve() for entry in entries]
    for name, module in list(sys.modules.items()):
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
            path, top = Path(file).resolve(), name.partition(".")[0]
            below = (path.relative_to(root).parts for root in roots if path.is_relative_to(root))
            if any(parts and parts[0].partition(".")[0] == top for parts in below):
                return True
    return False


def _move_to(cpu: int | None) -> None:
    """Without staying bound to it. Each process would keep a core of its own, and two cores can differ."""
    if sys.platform == "linux" and cpu is not None and cpu in (allowed := os.sched_getaffinity(0)):
        os.sched_setaffinity(0, {cpu})
        os.sched_setaffinity(0, allowed)
