"""Restores a function's inputs and its modules' buffers, so that every run does the same work."""

import contextlib
import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten


class InputState:
    def __init__(
        self, arguments: Any, modules: Iterable[Any], place: torch.device, dtype: torch.dtype | None
    ) -> None:
        self._leaves, self._structure = tree_flatten(arguments)
        # A tensor that is passed twice stays one tensor: attention takes another path if it does not.
        tensors = {id(leaf): leaf for leaf in self._leaves if isinstance(leaf, torch.Tensor)}
        self._positions = {key: position for position, key in enumerate(tensors)}
        self._originals = [_placed(tensor, place, dtype) for tensor in tensors.values()]
        self.inputs = [tensor.clone() for tensor in self._originals]
        self._stateful = [_StatefulArgument(leaf, place, dtype) for leaf in self._leaves]
        self._objects: list[Any] = []
        self._buffers = [
            (owner._buffers, name, buffer, buffer.clone())
            for module in modules
            for owner in module.modules()
            for name, buffer in owner._buffers.items()
            if buffer is not None
        ]
        self._first_run = True

    def arguments(self, tensors: Sequence[torch.Tensor]) -> Any:
        """With these in the place of `inputs`."""
        pairs = zip(self._leaves, self._objects, strict=True)
        leaves = [
            tensors[self._positions[id(leaf)]] if id(leaf) in self._positions else own for leaf, own in pairs
        ]
        return tree_unflatten(leaves, self._structure)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """Tensors are written in place, because a CUDA graph reads the addresses that it captured."""
        for working, original in zip(self.inputs, self._originals, strict=True):
            working.copy_(original)
        for holder, name, buffer, saved in self._buffers:
            holder[name] = buffer.copy_(saved)
        self._objects = [holder.fresh() for holder in self._stateful]
        versions = [buffer._version for _, _, buffer, _ in self._buffers]
        yield
        if self._first_run:  # Most buffers are constants, and some are as large as weights.
            kept = zip(self._buffers, versions, strict=True)
            self._buffers = [b for b, version in kept if b[2]._version != version or b[0][b[1]] is not b[2]]
            self._first_run = False


class _StatefulArgument:
    """An argument such as a KV cache, which would otherwise grow with every sample.

    Each run gets a copy of it. All copies share their tensors' memory, since a capture goes on using that.
    """

    def __init__(self, leaf: object, place: torch.device, dtype: torch.dtype | None) -> None:
        self._leaf, self._copied = leaf, False
        self._tensors: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # By the id of the leaf's own.
        if isinstance(leaf, torch.Tensor) or callable(leaf):
            return
        try:
            self._leaf = copy.deepcopy(leaf, memo := dict[int, Any]())
        except (TypeError, RuntimeError):  # If it does change, the ops after sampling will show that.
            return
        self._copied = True
        for tensor in memo.values():
            if isinstance(tensor, torch.Tensor):
                working = _placed(tensor, place, dtype)
                self._tensors[id(tensor)] = working, working.clone()

    def fresh(self) -> object:
        for working, saved in self._tensors.values():
            if working.layout == torch.strided and 0 not in working.stride():  # Others cannot be written.
                working.copy_(saved)
        handles = {key: working.detach() for key, (working, _) in self._tensors.items()}
        return copy.deepcopy(self._leaf, handles) if self._copied else self._leaf


def _placed(tensor: torch.Tensor, place: torch.device, dtype: torch.dtype | None) -> torch.Tensor:
    return tensor.detach().to(place, dtype if tensor.is_floating_point() else None)
