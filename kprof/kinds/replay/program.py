"""What a backend supplies to time any function eagerly and as a replay."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from kprof.kinds.replay.facts import Agreement
from kprof.measure.sampler import Case
from kprof.records.ops import Op
from kprof.records.timeline import Slice
from kprof.records.timing import Span, Timing

Arrays = list[NDArray[Any]]


@dataclass
class Parts:
    """One phase, taken apart."""

    spans: list[Span] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    timeline: list[Slice] = field(default_factory=list)


class Phase(Protocol):
    """Eager or replay. `cases` are the runs that take it apart, sampled interleaved with `step`."""

    step: Case
    cases: list[Case]
    op_count: int | None

    def parts(self, timings: Mapping[str, Timing]) -> Parts:
        """Also completes the step's own Timing: its counts, and how it was taken apart."""


class Replay(Phase, Protocol):
    capture_ms: float
    unlabelled: str | None


class Program(Protocol):
    method: str

    @property
    def dtype(self) -> str | None: ...

    def running(self) -> AbstractContextManager[object]: ...

    def eager(self, signposts: bool) -> Phase: ...

    def capture(self, signposts: bool) -> Replay:
        """Its ops get labels if `eager` was called first. Raises whatever the backend raises."""

    def outputs(self, step: Case) -> Arrays:
        """Of one run from a fixed seed. Floats are widened to float64, which keeps every bit."""


def all_finite(arrays: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def compare(eager: Arrays, replayed: Arrays) -> Agreement:
    if [array.shape for array in eager] != [array.shape for array in replayed]:
        return Agreement(identical=False)
    if all(a.tobytes() == b.tobytes() for a, b in zip(eager, replayed, strict=True)):
        return Agreement(identical=True, max_abs_difference=0, max_relative_difference=0)
    first, second = (np.concatenate([a.ravel() + 0.0 for a in arrays]) for arrays in (eager, replayed))
    finite = np.isfinite(first) & np.isfinite(second)
    if not finite.any() or not np.array_equal(first[~finite], second[~finite], equal_nan=True):
        return Agreement(identical=False)
    difference, scale = (
        float(np.abs(first[finite] - second[finite]).max()),
        float(np.abs(first[finite]).max()),
    )
    return Agreement(
        identical=False,
        max_abs_difference=difference,
        max_relative_difference=difference / scale if scale else None,
    )
