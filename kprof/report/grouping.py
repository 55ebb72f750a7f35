"""Groups the jobs, rows or ops of a section, and finds what sets them apart."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def round_robin(items: Iterable[T], key: Callable[[T], Hashable]) -> list[T]:
    """The first of every group comes before the second of any, so a cut list still has every group."""
    return [item for turn in zip_longest(*grouped(items, key).values()) for item in turn if item is not None]


def varying(records: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys whose value is not the same in all."""
    names = dict.fromkeys(name for record in records for name in record)
    return [name for name in names if any(record.get(name) != records[0].get(name) for record in records)]
