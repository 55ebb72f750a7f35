"""The type of each column of `reports/tables/`.

A table lists its columns in one string. A column has the type that follows its name there (`rounds:int`),
or else the one that its name has in every table, or else that of the unit that its name ends in.
"""

from collections.abc import Iterator
from datetime import datetime
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from kprof.kinds import KINDS

_SPELLINGS = {"str": str, "int": int, "float": float, "bool": bool}
_NAMES = {
    str: "experiment job machine kind status reason result host device_name dtype_run peak_method backend "
    "phase evidence warnings stage layer_kind part op op_class shapes dtype role kernel grid memory layout "
    "math_fidelity scope block implementation type shape outcome bound shape_run cache config compiled_for "
    "occupancy_limit target same_as verdict unadjusted_verdict variant launch weights",
    int: "recompiles samples layer position cores experts_read bytes_per_expert registers shared_limit rank "
    "context batch tensor_parallel parameters",
    float: "expert_bytes_per_token error speedup occupancy",
    bool: "finite replay_identical tuned agrees fits",
    datetime: "finished_at",
}
_UNITS = {int: "bytes flops count processes", float: "ms us s share ratio low high"}


def column_names(columns: str) -> list[str]:
    return [column.partition(":")[0] for column in columns.split()]


def column_types(columns: str) -> dict[str, type | None]:
    """None for a column that nothing gives a type."""
    types = {}
    for name, _, spelling in (column.partition(":") for column in columns.split()):
        types[name] = _SPELLINGS[spelling] if spelling else _lookup(name)
    return types


def axis_types() -> dict[str, type]:
    """From the settings of every kind. An axis that takes values of two types is text."""
    found: dict[str, set[type]] = {}
    for settings in (kind.settings() for kind in KINDS.values()):
        for axis in settings.axes:
            found.setdefault(axis, set()).update(_leaves(settings.model_fields[axis].annotation))
    return {axis: common_type(types) for axis, types in found.items()}


def common_type(types: set[type]) -> type:
    known = types - {NoneType}
    if known in ({bool}, {int}):
        return known.pop()
    return float if known and known <= {int, float} else str


def _lookup(name: str) -> type | None:
    for word, table in ((name, _NAMES), (name.rpartition("_")[2], _UNITS)):
        for column_type, words in table.items():
            if word in words.split():
                return column_type
    return None


def _leaves(annotation: Any) -> Iterator[type]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        yield from map(type, arguments)
    elif origin is None or origin in (dict, list, tuple):
        yield origin or annotation
    else:
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from _leaves(argument)
