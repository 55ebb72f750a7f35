"""Counts the bytes and FLOPs of an MLX function, from the primitives that MLX exports of it."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import mlx.core as mx
from mlx.utils import tree_map

from kprof.backends.mlx_chains import arrays_in

_VIEWS = re.compile(
    "Broadcast.*|Transpose|Reshape|Flatten|Unflatten|ExpandDims|Squeeze|Slice|Split|AsStrided|View|Copy"
    "|StopGradient|Depends"
)
_MATMULS = {"Matmul", "AddMM", "QuantizedMatmul", "GatherMM", "GatherQMM"}
_UNCOUNTED = re.compile("MM|Matmul|Custom|FFT|Hadamard|Inverse|Cholesky|SVD|QRF|LUF|Eig")


class Counts(NamedTuple):
    bytes: int | None  # None if an op picks its matrices by the values of an array.
    flops: int | None  # None if a fused or foreign op may hold matmuls.


def total(parts: Iterable[Counts]) -> Counts:
    columns = zip(Counts(0, 0), *parts, strict=True)
    return Counts(*(None if None in column else sum(column) for column in columns))


def count(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Counts:
    """Traces one call, and computes nothing. Raises ValueError for a function that reads an array's value."""

    def traced(*arrays: Any) -> list[Any]:
        given = iter(arrays)
        own, named = tree_map(lambda v: next(given) if isinstance(v, mx.array) else v, (args, kwargs))
        return arrays_in([function(*own, **named)])

    records: list[dict[str, Any]] = []
    # MLX exports no function without an input.
    mx.export_function(records.append, traced, *arrays_in((args, kwargs)), mx.array(0))
    behind_views: dict[str, int] = {}  # A broadcast axis is read once.

    def size(name: str, shape: tuple[int, ...], dtype: Any) -> int:
        return int(behind_views.get(name, math.prod(shape) * dtype.size))

    parts = []
    for op in (record for record in records if record["type"] == "primitive"):
        if _VIEWS.fullmatch(op["name"]):
            behind_views |= {out[0]: min(size(*out), size(*op["inputs"][0])) for out in op["outputs"]}
            continue
        read, written = (sum(size(*array) for array in op[side]) for side in ("inputs", "outputs"))
        moved = 2 * written if op["name"] in ("Gather", "GatherAxis") else read + written
        parts.append(Counts(None if op["name"] in ("GatherMM", "GatherQMM") else moved, _flops(op)))
    return total(parts)


def _flops(op: dict[str, Any]) -> int | None:
    name, shapes, output = op["name"], [shape for _, shape, _ in op["inputs"]], op["outputs"][0][1]
    if name in _MATMULS:
        return int(2 * math.prod(output) * shapes[0][-1])
    if name == "Convolution":  # A transposed one applies its weights once for each position of its input.
        spread = any(step > 1 for step in op["arguments"][4])
        return int(2 * math.prod((shapes[0] if spread else output)[:-1]) * math.prod(shapes[1]))
    if name == "ScaledDotProductAttention":
        query, key, value = shapes[:3]
        return int(2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1]))
    return None if _UNCOUNTED.search(name) else 0
