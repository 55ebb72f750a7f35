"""Finds the ranges around given times, among millions."""

import math
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from kprof.traces.columns import Coded, sorted_indices, taken

S = TypeVar("S")
T = TypeVar("T", bound=Hashable)
Range = TypeVar("Range", bound=tuple[float, float, Any])  # A start, an end and a value.
_MAX_REENTERED = 64


def union(intervals: Iterable[tuple[float, float]]) -> float:
    """The length that they cover together: ops nest, and streams overlap."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(intervals):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def outermost(ranges: Iterable[Range], in_order: bool = False) -> Iterator[Range]:
    """In order, without those that begin inside an earlier one."""
    reached = -math.inf
    for one in ranges if in_order else sorted(ranges, key=lambda one: (one[0], -one[1])):
        if one[0] >= reached:
            reached = one[1]
            yield one


class Intervals(Generic[T]):
    """Time intervals, each with a value."""

    def __init__(self) -> None:
        self.start_us, self.end_us = array("d"), array("d")
        self.values = Coded[T]()
        self._order: Sequence[int] = ()

    def __iter__(self) -> Iterator[tuple[float, float, T]]:
        """Each one's start, end and value, in `order`."""
        order = self.order()
        starts, ends = map(self.start_us.__getitem__, order), map(self.end_us.__getitem__, order)
        return zip(starts, ends, self.values.at(order), strict=True)

    def add(self, start_us: float, end_us: float, value: T) -> None:
        self.start_us.append(start_us)
        self.end_us.append(end_us)
        self.values.append(value)

    def keep(self, indices: Sequence[int]) -> None:
        """Only these, which are some of `order`."""
        self._order = range(len(indices))
        self.start_us = taken(self.start_us, indices)
        self.end_us = taken(self.end_us, indices)
        self.values.keep(indices)

    def order(self) -> Sequence[int]:
        """By start, outermost first."""
        if len(self._order) != len(self.values):
            starts, ends = self.start_us, self.end_us
            self._order = sorted_indices(range(len(starts)), lambda index: (starts[index], -ends[index]))
        return self._order

    def fold(self, times_us: Iterable[float], outside: S, enter: Callable[[S, T], S]) -> Iterator[S]:
        """For each time, in rising order, what entering the intervals around it makes of `outside`.

        An interval is entered once, however many times lie in it, so deep nesting costs no more than none.
        """
        starts, ends, waiting = self.start_us, self.end_us, iter(self.order())
        upcoming = next(waiting, None)
        # Each interval that is open, the state within it, and the earliest end among it and those around it.
        stack: list[tuple[int, S, float]] = []

        def push(index: int) -> None:
            _, state, first_end_us = stack[-1] if stack else (0, outside, math.inf)
            stack.append((index, enter(state, self.values[index]), min(first_end_us, ends[index])))

        for time_us in times_us:
            while stack and ends[stack[-1][0]] <= time_us:
                stack.pop()
            if stack and stack[-1][2] <= time_us and len(stack) <= _MAX_REENTERED:
                # An outer one has ended before an inner one.
                ended = next(depth for depth, (_, _, end_us) in enumerate(stack) if end_us <= time_us)
                still_open, stack[ended:] = (
                    [index for index, _, _ in stack[ended:] if ends[index] > time_us],
                    [],
                )
                for index in still_open:
                    push(index)
            while upcoming is not None and starts[upcoming] <= time_us:
                if ends[upcoming] > time_us:
                    push(upcoming)
                upcoming = next(waiting, None)
            yield stack[-1][1] if stack else outside
