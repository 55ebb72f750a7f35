"""A call of an operator, with its arguments as the profiler recorded them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from kprof.traces.trace import printable

# A part of a type's name in lower case, the data sheet's name for it, and its bytes. The first match wins.
_TYPES = (
    ("bfloat16", "bfloat16", 2),
    ("bfloat8", "bfloat8", 17 / 16),  # Tenstorrent's share an exponent among 16 values.
    ("bfloat4", "bfloat4", 9 / 16),
    ("float4", "fp4", 1),  # Two values in each element.
    ("float8", "fp8", 1),
    ("complex<double", "complex128", 16),
    ("complex", "complex64", 8),
    ("half", "float16", 2),
    ("float16", "float16", 2),
    ("double", "float64", 8),
    ("float", "float32", 4),
    ("long", "int64", 8),
    ("short", "int16", 2),
    ("int16", "int16", 2),
    ("unsigned char", "uint8", 1),
    ("char", "int8", 1),
    ("int8", "int8", 1),
    ("bool", "bool", 1),
    ("int", "int32", 4),
)
# They launch no kernel, and are half of all operators.
VIEWS = frozenset(
    f"aten::{name}"
    for name in (
        *("as_strided", "view", "_unsafe_view", "_reshape_alias", "slice", "select", "narrow", "transpose"),
        *("t", "permute", "expand", "squeeze", "unsqueeze", "alias", "detach", "empty", "empty_like"),
        *("empty_strided", "resize_", "resolve_conj", "result_type"),
    )
)


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: str | None
    bytes_each: float  # 0 where the type is not known.
    stored: int  # Fewer than its elements if it was expanded.

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> float:
        return self.stored * self.bytes_each


@dataclass(frozen=True, eq=False, slots=True)
class Operator:
    """Calls that are alike share one instance."""

    name: str
    shapes: str | None = None
    dtype: str | None = None
    arguments: tuple[Tensor | None, ...] = ()  # In the operator's order, with None for all but tensors.
    values: tuple[str, ...] = ()  # Likewise, as text. Empty for a tensor.

    @property
    def tensors(self) -> list[Tensor]:
        return [argument for argument in self.arguments if argument]


def tensor(shape: tuple[int, ...], dtype: str, strides: Any = None) -> Tensor:
    name, size = next(((name, size) for part, name, size in _TYPES if part in dtype.lower()), (None, 0))
    if isinstance(strides, list) and len(strides) == len(shape):
        return Tensor(shape, name, size, math.prod(n for n, step in zip(shape, strides, strict=True) if step))
    return Tensor(shape, name, size, math.prod(shape))


def operator(
    name: str, dims: Any = None, types: Any = None, strides: Any = None, values: Any = None
) -> Operator:
    """From the lists of a profiler's event, which each have an entry for each argument."""
    if not isinstance(dims, list):
        return Operator(printable(name))
    types, strides, values = (_padded(listed, len(dims)) for listed in (types, strides, values))
    shown = [(sizes, str(dtype)) for sizes, dtype in zip(dims, types, strict=True) if _is_list(sizes)]
    arguments = (
        tensor(tuple(map(int, sizes)), str(dtype), steps)
        if _is_list(sizes) and not _is_list(sizes[0])
        else None
        for sizes, dtype, steps in zip(dims, types, strides, strict=True)
    )
    return Operator(
        printable(name),
        printable(", ".join(_shape_text(sizes) for sizes, _ in shown)) or None,
        printable(", ".join({dtype.replace("c10::", ""): None for _, dtype in shown})) or None,
        tuple(arguments),
        tuple(map(str, values)),
    )


def _is_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value)


def _padded(listed: Any, length: int) -> list[Any]:
    return [*(listed if isinstance(listed, list) else ()), *[""] * length][:length]


def _shape_text(sizes: list[Any], in_list: bool = False) -> str:
    if not sizes or not isinstance(sizes[0], list):
        return "x".join(map(str, sizes))
    if in_list:
        raise ValueError("its `Input Dims` are nested more deeply than a list of tensors")
    return f"[{', '.join(_shape_text(inner, in_list=True) for inner in sizes)}]"
