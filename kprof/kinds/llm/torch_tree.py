"""Describes a torch model's modules, weights and caches in the terms that every backend shares."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers

from kprof.kinds.llm.language_model import CacheShape
from kprof.kinds.llm.module_tree import Block, ModuleNode, Weight


def module_tree(module: torch.nn.Module, path: str = "") -> ModuleNode:
    tensors = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    weights = [Weight.of(name, t) for name, t in tensors if name not in module._non_persistent_buffers_set]
    children = [module_tree(child, f"{path}.{name}".lstrip(".")) for name, child in module.named_children()]
    return ModuleNode(path, module, weights, children)


def cache_shape(block: Block, arguments: Sequence[object]) -> CacheShape:
    layers: list[Any] = next((a.layers for a in arguments if isinstance(a, transformers.Cache)), [])
    if block.layer is None or block.layer >= len(layers):
        return CacheShape()
    layer = layers[block.layer]
    states = [s for name in ("conv_states", "recurrent_states") for s in getattr(layer, name, {}).values()]
    tensors = (getattr(layer, name, None) for name in ("keys", "values"))
    stored = [tensor for tensor in tensors if tensor is not None and tensor.ndim == 4]
    return CacheShape(
        position_bytes=sum(t.shape[0] * t.shape[1] * t.shape[3] * t.element_size() for t in stored),
        head_size=sum(t.shape[3] for t in stored),
        window=getattr(layer, "sliding_window", None),
        state_bytes=sum(state.nbytes for state in states if state is not None),
    )
