"""Lets a model run on `meta`, where tensors have shapes and no values, though its code asks for some."""

from collections.abc import Hashable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


class MetaValues(TorchDispatchMode):
    """Every value reads as 0: no token is padding or an image, and a loop over chosen experts is empty."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # torch works out most shapes in Python, and a model asks for the same ones in every layer.
        self._results: dict[Hashable, tuple[torch.Size, tuple[int, ...], torch.dtype]] = {}
        self._last_op: object = None

    def __torch_dispatch__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, first = kwargs or {}, args[0] if args else None
        last_op, self._last_op = self._last_op, func.overloadpacket
        if isinstance(first, torch.Tensor) and first.is_meta:
            if func is aten._local_scalar_dense.default:  # Whatever is checked of all values holds.
                return last_op is aten.all if first.dtype == torch.bool else 0
            if func is aten.nonzero.default:
                return first.new_empty((0, first.ndim), dtype=torch.long)
            if func is aten._grouped_mm.default and first.ndim == 2:  # On meta it takes only bfloat16.
                return first.new_empty((first.shape[0], args[1].shape[-1]))
            if func is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
                return torch.zeros(first.shape, dtype=kwargs.get("dtype") or first.dtype)
        if func.is_view or func._schema.is_mutable:
            return func(*args, **kwargs)
        key = (func, _key(args), _key(list(kwargs.items())))
        if known := self._results.get(key):
            return torch.empty_strided(known[0], known[1], dtype=known[2], device="meta")
        result = func(*args, **kwargs)
        if isinstance(result, torch.Tensor) and result.is_meta:
            self._results[key] = (result.shape, result.stride(), result.dtype)
        return result


def _key(value: Any) -> tuple[Any, ...]:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.is_meta
    return tuple(map(_key, value)) if isinstance(value, list | tuple) else (type(value), value)
