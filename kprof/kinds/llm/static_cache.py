"""Puts a static cache back as it was, in the tensors whose addresses a compiled or captured step holds."""

from collections.abc import Iterator
from typing import Any

import torch


class CacheSnapshot:
    """Copies all of it, because a full sliding window or a recurrent state cannot be cropped."""

    def __init__(self, cache: Any) -> None:
        self.cache = cache
        self._entries = [
            (holder, name, value, value.clone() if isinstance(value, torch.Tensor) else None)
            for layer in cache.layers
            for holder in _holders(vars(layer))
            for name, value in holder.items()
        ]

    def restore(self) -> None:
        for holder, name, value, content in self._entries:
            holder[name] = value
            if content is not None:
                value.copy_(content)


def _holders(attributes: dict[Any, Any]) -> Iterator[dict[Any, Any]]:
    """A layer keeps its recurrent states, and their flags, in dicts."""
    yield attributes
    yield from (value for value in attributes.values() if isinstance(value, dict))
