"""A turn: the few runs that one side of a comparison takes in a row, and which of them stands for it."""

import statistics
import time
from collections.abc import Iterator, Sequence

from kprof.gc_pause import gc_paused
from kprof.measure.steps import Step

Turn = list[float]  # Milliseconds.

# A turn is short, so that both sides see the same machine. It takes more runs only while they differ.
_MIN_RUNS, _MAX_RUNS, _ALIKE = 3, 9, 1.1
_SHORTEST_S, _LONGEST_S = 0.001, 0.05
# A median this far above its turn's fastest run was interrupted. A trimmed mean can ignore that share.
_INTERRUPTED, _INTERRUPTED_SHARE = 1.5, 0.2


def runs(step: Step) -> Iterator[float]:
    while True:
        with step.case.around(), gc_paused():
            ms = step.timer(step.case.run) / step.case.steps
        yield ms


def take(step: Step, skip_first: bool) -> Turn:
    """The first run finds the other side's data in the caches."""
    times = runs(step)
    if skip_first:
        next(times)
    start, turn = time.perf_counter(), [next(times)]
    while time.perf_counter() - start < (_SHORTEST_S if _is_settled(turn) else _LONGEST_S):
        turn.append(next(times))
    return turn


def _is_settled(turn: Turn) -> bool:
    return len(turn) >= _MAX_RUNS or (len(turn) >= _MIN_RUNS and max(turn) <= _ALIKE * min(turn))


def interrupted(sides: Sequence[Sequence[Turn]]) -> bool:
    """Whether other work spoilt the medians. Both sides must show it: one that stalls by itself is slower."""
    spoilt = (statistics.fmean(statistics.median(t) > _INTERRUPTED * min(t) for t in side) for side in sides)
    return len(sides) > 1 and min(spoilt) > _INTERRUPTED_SHARE


def times_ms(sides: Sequence[Sequence[Turn]]) -> list[list[float]]:
    """Each turn's median, or where those are spoilt, its fastest run."""
    fastest = interrupted(sides)
    return [[min(turn) if fastest else statistics.median(turn) for turn in side] for side in sides]
