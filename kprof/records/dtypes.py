"""The names of the float types, as results store them for every backend."""

from typing import Any

HALF_TYPES = ("bfloat16", "float16")
FLOAT_TYPES = ("float32", *HALF_TYPES)


def dtype_name(tensor: Any) -> str:
    """Of anything with a torch or MLX `dtype`."""
    return str(tensor.dtype).rpartition(".")[2]
