"""Sorts millions of events, and finds the ranges around given times, in little memory."""

import heapq
import math
from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_BATCH = 100_000


def sorted_indices(indices: Iterable[int], key: Callable[[int], Any]) -> "array[int]":
    """A stable sort, in batches: `sorted` on them all would hold two Python objects for each."""
    remaining = iter(indices)
    batches: list[array[int]] = []
    while batch := sorted(islice(remaining, _BATCH), key=key):
        if batches and key(batches[-1][-1]) <= key(batch[0]):
            batches[-1].extend(batch)
        else:
            batches.append(array("I", batch))
    return array("I", heapq.merge(*batches, key=key))


def union(intervals: Iterable[tuple[float, float]]) -> float:
    """The length that they cover together: ops nest, and streams overlap."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(intervals):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


class Intervals(Generic[T]):
    """Time intervals, each with a value."""

    def __init__(self) -> None:
        self.start_us, self.end_us = array("d"), array("d")
        self.values: list[T] = []

    def add(self, start_us: float, end_us: float, value: T) -> None:
        self.start_us.append(start_us)
        self.end_us.append(end_us)
        self.values.append(value)

    def enclosing(self, times_us: Iterable[float]) -> Iterator[list[T]]:
        """For each time, in rising order, the values of the intervals around it, outermost first."""
        starts, ends = self.start_us, self.end_us
        waiting = sorted_indices(range(len(starts)), lambda index: (starts[index], -ends[index]))
        waiting.reverse()
        around: list[int] = []
        for time_us in times_us:
            around = [index for index in around if ends[index] > time_us]
            while waiting and starts[waiting[-1]] <= time_us:
                if ends[index := waiting.pop()] > time_us:
                    around.append(index)
            yield [self.values[index] for index in around]
