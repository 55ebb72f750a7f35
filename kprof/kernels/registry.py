"""The table of built-in kernels, and what a config may set for each: read from its file, not imported."""

import ast
import math
import re
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from kprof.errors import KprofError, nearest
from kprof.plan.fingerprint import PACKAGE

# Each module has the literals SPACE and SHAPE, and its Kernel as KERNEL.
KERNELS = {
    "flash_attention": "kprof.kernels.flash_attention",
    "prefix_prefill": "kprof.kernels.prefix_prefill",
    "fused_moe": "kprof.kernels.fused_moe",
    "masked_softmax": "kprof.kernels.masked_softmax",
    "cifg": "kprof.kernels.cifg",
    "moe_dispatch": "kprof.kernels.moe_dispatch",
    "cross_attention": "kprof.kernels.cross_attention",
    "quantised_moe": "kprof.kernels.quantised_moe",
    "block_matmul": "kprof.kernels.block_matmul",
}
# Many GPUs have no fp8, so `kernel: all` leaves these out. Each lists its shape's text values in CHOICES.
QUANTISED = ("quantised_moe", "block_matmul")
ALL_KERNELS = [name for name in KERNELS if name not in QUANTISED]
# What Triton takes beside a kernel's own arguments, so any space may add them. The last three are AMD's.
COMPILE_OPTIONS = (
    "num_warps",
    "num_stages",
    "num_ctas",
    "maxnreg",
    "waves_per_eu",
    "matrix_instr_nonkdim",
    "kpack",
)
_DTYPES = ("float16", "bfloat16", "float32")


@cache
def builtin_literal(kernel: str, name: str) -> dict[str, Any]:
    """`SPACE`, `SHAPE` or `CHOICES`."""
    assignments = (node for node in _tree(kernel).body if isinstance(node, ast.Assign | ast.AnnAssign))
    values = [node.value for node in assignments if re.match(rf"{name}\b", ast.unparse(node))]
    try:
        return dict(ast.literal_eval(values[0] or ""))
    except (IndexError, SyntaxError, ValueError):
        raise KprofError(
            f"{KERNELS[kernel]} must set {name} to a dict of literals, which is read unimported"
        ) from None


def builtin_parameters(kernel: str) -> list[str]:
    return list(dict.fromkeys([*builtin_literal(kernel, "SPACE"), *COMPILE_OPTIONS]))


def check_keys(given: Collection[str], known: Collection[str], what: str, kernel: str) -> None:
    for key in given:
        if key not in known:
            raise ValueError(f"{kernel} has no {what} '{key}'. {nearest(key, known)}")


def check_builtin_space(kernel: str, space: Mapping[str, list[Any]]) -> None:
    check_keys(space, builtin_parameters(kernel), "parameter", kernel)
    for name, values in space.items():
        switch = isinstance(builtin_literal(kernel, "SPACE").get(name, [0])[0], bool)
        for value in values:
            if switch and value not in (True, False):
                raise ValueError(f"{name} is true or false, not {value!r}")
            if not switch and (type(value) is not int or value < (0 if name in COMPILE_OPTIONS else 1)):
                raise ValueError(f"{name} takes positive whole numbers, not {value!r}")
            if name.startswith(("BLOCK", "num_warps")) and value.bit_count() != 1:
                raise ValueError(f"{name} takes powers of two, not {value}")


def check_builtin_sizes(kernel: str, shape: Mapping[str, Any]) -> None:
    """Each key alone."""
    defaults = builtin_literal(kernel, "SHAPE")
    check_keys(shape, defaults, "shape key", kernel)
    for key, value in shape.items():
        if key == "dtype":
            if re.search("fp8|float8|int8", str(value)):
                raise ValueError(
                    f"'{value}' is not a dtype of {kernel}. For 8-bit weights, use `kernel: quantised_moe` "
                    "or `block_matmul`, with `quantisation` under `shape`"
                )
            if value not in _DTYPES:
                raise ValueError(f"'{value}' is not a dtype of {kernel}. {nearest(value, _DTYPES)}")
        elif kernel in QUANTISED and (choices := builtin_literal(kernel, "CHOICES").get(key)):
            if value not in choices:
                raise ValueError(f"'{value}' is not a value of {key}. {nearest(value, choices)}")
        elif isinstance(defaults[key], bool):
            if value not in (True, False):
                raise ValueError(f"{key} is true or false, not {value!r}")
        elif not isinstance(defaults[key], int):
            if value != defaults[key] and not (type(value) in (int, float) and 0 < value < math.inf):
                raise ValueError(f"{key} takes a positive number, not {value!r}")
        elif type(value) is not int or value < (0 if key == "context" else 1):
            raise ValueError(f"{key} takes a positive whole number, not {value!r}")


def check_builtin_shape(shape: Mapping[str, Any]) -> None:
    """The keys of a whole shape against each other."""
    if heads_share_hidden(shape) and shape["hidden_size"] % shape["heads"]:
        raise ValueError(
            f"hidden_size ({shape['hidden_size']}) must be a multiple of heads ({shape['heads']})"
        )
    if {"heads", "kv_heads"} <= shape.keys() and shape["heads"] % shape["kv_heads"]:
        raise ValueError(f"heads ({shape['heads']}) must be a multiple of kv_heads ({shape['kv_heads']})")
    if (shape.get("quantisation"), shape.get("scales")) == ("int8_w8a16", "block"):
        raise ValueError("int8_w8a16 has no block scales in this kernel: set `scales: channel`")
    experts = shape.get("experts", math.inf) * shape.get("expert_shards", 1)
    if shape.get("top_k", 0) > experts:
        raise ValueError(f"top_k ({shape['top_k']}) must not exceed the experts ({experts})")


def heads_share_hidden(shape: Mapping[str, Any]) -> bool:
    """Whether a built-in kernel's `hidden_size` is the width of its heads together."""
    return {"heads", "hidden_size"} <= shape.keys() and "head_size" not in shape


def eight_bit_matmul(shape: Mapping[str, Any]) -> str | None:
    """The scheme, if both operands have 8 bits. The matmul ceiling of `dtype` is then no limit."""
    scheme = shape.get("quantisation")
    return scheme if scheme in ("fp8_w8a8", "int8_w8a8") else None


@cache
def _tree(kernel: str) -> ast.Module:
    return ast.parse(PACKAGE.parent.joinpath(*KERNELS[kernel].split(".")).with_suffix(".py").read_bytes())
