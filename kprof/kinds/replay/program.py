"""What a backend supplies to time any function eagerly and as a replay."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from kprof.kinds.replay.facts import Agreement
from kprof.measure.sampler import Case
from kprof.records.result import Measurement
from kprof.records.timing import Timing

Arrays = list[NDArray[Any]]


class ProgramPhase(Protocol):
    """Eager or replay. `cases` are the runs that break it down, sampled interleaved with `step`."""

    step: Case
    cases: list[Case]
    op_count: int | None

    def breakdown(self, timings: Mapping[str, Timing]) -> Measurement:
        """Its spans, ops and timeline. Also fills in the counts and the method of the step's own Timing."""


class ReplayPhase(ProgramPhase, Protocol):
    capture_ms: float
    unlabelled: str | None


class Program(Protocol):
    method: str

    @property
    def dtype(self) -> str | None: ...

    def running(self) -> AbstractContextManager[object]: ...

    def eager(self, signposts: bool) -> ProgramPhase: ...

    def capture(self, signposts: bool) -> ReplayPhase:
        """Its ops get labels if `eager` was called first. Raises whatever the backend raises."""

    def outputs(self, step: Case) -> Arrays:
        """Of one run from a fixed seed. Floats are widened to float64, which keeps every bit."""


def all_finite(arrays: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def compare_outputs(eager: Arrays, replayed: Arrays) -> Agreement:
    if [array.shape for array in eager] != [array.shape for array in replayed]:
        return Agreement(identical=False)
    if all(a.tobytes() == b.tobytes() for a, b in zip(eager, replayed, strict=True)):
        return Agreement(identical=True, max_abs_difference=0, max_relative_difference=0)
    first, second = (np.concatenate([a.ravel() + 0.0 for a in arrays]) for arrays in (eager, replayed))
    finite = np.isfinite(first) & np.isfinite(second)
    if not finite.any() or not np.array_equal(first[~finite], second[~finite], equal_nan=True):
        return Agreement(identical=False)
    difference = float(np.abs(first[finite] - second[finite]).max())
    scale = float(np.abs(first[finite]).max())
    relative = difference / scale if scale else None
    return Agreement(identical=False, max_abs_difference=difference, max_relative_difference=relative)
