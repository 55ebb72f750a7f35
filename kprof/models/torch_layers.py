"""The modules and the layout of a transformers model, whether it has weights or is on `meta`."""

import contextlib
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
import transformers
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from kprof.measure.signposts import CallSite, Signposts
from kprof.models.layer_trace import TOKENS, CacheWrite, LayerTrace, failed_pass
from kprof.models.layers import Layout
from kprof.models.meta_values import MetaValues
from kprof.models.modules import ModuleNode, Weight
from kprof.records.dtypes import dtype_name

_BY_POSITION = ("keys", "values", "compressed_states", "compression_tails")


def module_tree(module: torch.nn.Module, path: str = "") -> ModuleNode:
    tensors = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    weights = [_weight(name, t) for name, t in tensors if name not in module._non_persistent_buffers_set]
    children = [module_tree(child, f"{path}.{name}".lstrip(".")) for name, child in module.named_children()]
    return ModuleNode(path, module, weights, children)


def _weight(name: str, tensor: Any) -> Weight:
    """A quantised tensor subclass, such as torchao's, reports the size and type of what it stands for."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return Weight.of(name, tensor)
    parts = list(_stored(tensor))
    packed = max(parts, key=lambda part: part.nbytes)
    bits = min((4, 8), key=lambda bits: abs(bits - 8 * packed.nbytes / tensor.numel()))
    type_name = dtype_name(packed) if packed.is_floating_point() else f"{bits}-bit"
    size_bytes = sum(part.nbytes for part in parts)
    return Weight(name, tuple(tensor.shape), size_bytes, type_name, id(tensor), dtype_name(tensor))


def _stored(tensor: Any) -> Iterator[torch.Tensor]:
    if not hasattr(tensor, "__tensor_flatten__"):
        yield tensor
        return
    for name in tensor.__tensor_flatten__()[0]:
        yield from _stored(getattr(tensor, name))


def read_layout(module: Any) -> Layout:
    config = module.config.get_text_config(decoder=True)
    trace = LayerTrace(module_tree(module), config)
    sites = [
        CallSite(transformers.Cache, method="update"),
        CallSite(ALL_ATTENTION_FUNCTIONS, method="get_interface"),
        CallSite(torch, method="topk"),
        CallSite(torch.Tensor, method="topk"),
    ]
    if hasattr(transformers.Cache, "update_compressed_states"):
        sites.append(CallSite(transformers.Cache, method="update_compressed_states"))
    signposts = Signposts(sites, partial(_observe, trace, config))
    device = module.get_input_embeddings().weight.device
    values = MetaValues() if device.type == "meta" else contextlib.nullcontext()
    try:
        with _quiet(), torch.no_grad(), trace.watching(), signposts.installed(), values:
            output = module(input_ids=torch.ones(1, TOKENS, dtype=torch.long, device=device), use_cache=True)
    except Exception as error:  # Whatever the model's own code raises.
        return failed_pass(error)
    caches = [value for name, value in output.items() if "cache" in name or name == "past_key_values"]
    return trace.layout(output.logits, lambda index, _: sum(_state_bytes(cache, index) for cache in caches))


def _observe(
    trace: LayerTrace,
    config: Any,
    site: CallSite,
    run: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    result = run(*args, **kwargs)
    if site.method == "get_interface":
        return partial(_attend, trace, result)
    if site.method == "topk":
        trace.chose(kwargs["k"] if "k" in kwargs else args[1])
        return result
    given = inspect.signature(run).bind(*args, **kwargs).arguments
    if site.method == "update_compressed_states":
        if given.get("group_size", 1) == 1:
            trace.indexed(result)
        else:
            trace.cannot_count("its cache compresses several positions into one")
    elif result[0] is not None:
        cache, keys, values, index = list(given.values())[:4]
        window = getattr(cache.layers[index], "sliding_window", None)
        chunk = window if window == vars(config).get("attention_chunk_size") else None
        trace.wrote(CacheWrite(keys, values, tuple(result), window, chunk))
    return result


def _attend(trace: LayerTrace, kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    trace.attended(*[*args[1:], *(kwargs.get(name) for name in ("query", "key", "value"))][:3])
    return kernel(*args, **kwargs)


def _state_bytes(cache: Any, index: int) -> int:
    """Every tensor that the cache keeps for this layer, under any name, but for those that grow."""
    held = []
    for value in getattr(cache, "__dict__", {}).values():
        if isinstance(value, Mapping):
            held.append(value.get(index))
        elif isinstance(value, list) and index < len(value):
            held.append(value[index])
    return sum(tensor.nbytes for tensor in _tensors(held) if tensor.ndim > 1)


def _tensors(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _tensors(each)
    elif isinstance(value, Mapping):
        yield from _tensors([each for name, each in value.items() if name not in _BY_POSITION])
    elif hasattr(value, "is_compileable"):  # A layer of a cache.
        yield from _tensors(vars(value))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """What transformers says once in a process is left for the run that is timed."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(logging.ERROR)
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)
        transformers.logging.warning_once.cache_clear()
