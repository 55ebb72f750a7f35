"""Turns configs of any values into the numbers that a surrogate model compares."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]

_ABSENT = object()


def identity(value: Any) -> Hashable:
    """Equal for equal values, whether or not they hash. NaN equals itself, and True is not 1."""
    if type(value) in (int, str):
        return value  # type: ignore[no-any-return]
    if isinstance(value, bool | np.bool_):
        return bool, bool(value)
    if isinstance(value, Mapping):
        return dict, frozenset((key, identity(item)) for key, item in value.items())
    if isinstance(value, np.ndarray):
        return identity(value.tolist())
    if isinstance(value, tuple | list):
        return tuple, tuple(identity(item) for item in value)
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, Real) and value != value:
        return float, "nan"
    try:
        hash(value)
    except TypeError:
        return object, repr(value)
    return value  # type: ignore[no-any-return]


class Space:
    """Distinct configs as two arrays, each with a column per config.

    `levels` numbers the values of each parameter that varies. `features` describes them: two configs differ
    in a feature by the gap between their entries, capped at 1, so whole numbers act as unordered labels.
    """

    def __init__(self, configs: Sequence[Mapping[str, Any]]) -> None:
        levels: list[Indices] = []
        features: list[Floats] = []
        for name in dict.fromkeys(name for config in configs for name in config):
            for level, values in _parameters([config.get(name, _ABSENT) for config in configs]):
                levels.append(level)
                features.extend(feature[level] for feature in _features(values))
        self.levels = np.array(levels, dtype=np.intp).reshape(len(levels), len(configs))
        self.features = np.array(features, dtype=np.float32).reshape(len(features), len(configs))
        self.ordered = np.flatnonzero(
            self.features.max(axis=1, initial=0) <= 1
        )  # Features that are no labels.

    def changes_from(self, index: int) -> Indices:
        """In how many parameters each config differs from this one."""
        changes: Indices = (self.levels != self.levels[:, [index]]).sum(axis=0)
        return changes


def _parameters(column: list[Any]) -> Iterator[tuple[Indices, list[Any]]]:
    """Each config's level, and each level's value. A tuple, such as a tile, is a parameter per position."""
    if all(isinstance(value, tuple | list) for value in column):
        for position in range(max(map(len, column))):
            yield from _parameters(
                [value[position] if position < len(value) else _ABSENT for value in column]
            )
        return
    numbered: dict[Hashable, int] = {}
    level = np.array([numbered.setdefault(identity(value), len(numbered)) for value in column])
    if len(numbered) > 1:
        yield level, [column[first] for first in np.unique(level, return_index=True)[1]]


def _features(values: list[Any]) -> Iterator[Floats]:
    """Which value it is, where it stands in order, whether it is a power of two, and how well aligned."""
    yield np.arange(len(values), dtype=float)
    numbers = {i: value for i, value in enumerate(values) if _is_number(value)}
    if len(numbers) < 3:
        return
    # Ranks are a log scale on a grid of powers of two, a linear one on an even grid, and take any sign.
    rank = np.full(len(values), -1.0)
    rank[sorted(numbers, key=numbers.__getitem__)] = np.linspace(0, 1, len(numbers))
    yield rank
    sizes = {i: int(number) for i, number in numbers.items() if 0 < number < math.inf and number % 1 == 0}
    uneven = [i for i, size in sizes.items() if size & (size - 1)]
    if 0 < len(uneven) < len(sizes):
        yield np.isin(np.arange(len(values)), uneven).astype(float)
    # Among powers of two alone, or among a few values, alignment would only repeat the features above.
    if uneven and len(sizes) > 4:
        twos = np.ones(len(values))
        twos[list(sizes)] = [(size & -size).bit_length() for size in sizes.values()]
        if np.ptp(twos):
            yield (twos - twos.min()) / np.ptp(twos)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and value == value
