"""Holds, groups and sorts millions of events, with no Python object for each."""

import heapq
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import groupby, islice, pairwise, starmap
from operator import countOf, le
from typing import Any, Generic, TypeVar

T = TypeVar("T", bound=Hashable)
_BATCH = 20_000
_WIDER = {1 << 8: "H", 1 << 16: "I"}  # The first code that does not fit, and the type that it needs.


class Coded(Generic[T]):
    """A list with few different values. An entry takes a byte or two, where a list's takes eight."""

    __slots__ = ("_code_of", "_codes", "_values")

    def __init__(self, values: Iterable[T] = (), repeats: int = 1) -> None:
        self._codes, self._values, self._code_of = array("B"), list[T](), dict[T, int]()
        for value in values:
            self.append(value)
        self._codes *= repeats

    def __len__(self) -> int:
        return len(self._codes)

    def __iter__(self) -> Iterator[T]:
        return map(self._values.__getitem__, self._codes)

    def __getitem__(self, index: int) -> T:
        return self._values[self._codes[index]]

    def __setitem__(self, index: int, value: T) -> None:
        code = self._code_of.get(value)
        self._codes[index] = self._new_code(value) if code is None else code

    def fill(self, indices: Iterable[int], value: T) -> None:
        if (code := self._code_of.get(value)) is None:
            code = self._new_code(value)
        for index in indices:
            self._codes[index] = code

    def append(self, value: T) -> None:
        if (code := self._code_of.get(value)) is None:
            code = self._new_code(value)
        self._codes.append(code)

    def at(self, indices: Iterable[int]) -> Iterator[T]:
        return map(self._values.__getitem__, map(self._codes.__getitem__, indices))

    def keep(self, indices: Iterable[int]) -> None:
        """Only these entries, in this order."""
        self._codes = taken(self._codes, indices)

    def _new_code(self, value: T) -> int:
        code = self._code_of[value] = len(self._values)
        self._values.append(value)
        if code in _WIDER:
            self._codes = array(_WIDER[code], self._codes)
        return code


def taken(column: "array[Any]", indices: Iterable[int]) -> "array[Any]":
    return array(column.typecode, map(column.__getitem__, indices))


def indices_by(keys: Iterable[T], first: int = 0) -> dict[T, Sequence[int]]:
    """Where each key stands, counted from `first`."""
    found: dict[T, Any] = {}
    for key, group in groupby(keys):
        stretch = range(first, first := first + countOf(group, key))
        if isinstance(earlier := found.setdefault(key, stretch), array):
            earlier.extend(stretch)
        elif earlier is not stretch:
            found[key] = array("I", earlier) + array("I", stretch)
    return found


def sorted_indices(indices: Iterable[int], key: Callable[[int], Any] = int) -> Sequence[int]:
    """A stable sort, in batches: `sorted` on them all would hold two Python objects for each."""
    if isinstance(indices, range) and all(starmap(le, pairwise(map(key, indices)))):
        return indices
    remaining = iter(indices)
    batches: list[array[int]] = []
    while batch := sorted(islice(remaining, _BATCH), key=key):
        if batches and key(batches[-1][-1]) <= key(batch[0]):
            batches[-1].extend(batch)
        else:
            batches.append(array("I", batch))
    return batches[0] if len(batches) == 1 else array("I", heapq.merge(*batches, key=key))
