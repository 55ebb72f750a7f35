"""The layout of an mlx-lm model. MLX is lazy, so the pass that shows it computes nothing."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import make_prompt_cache

from kprof.backends.mlx_chains import arrays_in
from kprof.measure.signposts import CallSite, Signposts
from kprof.models.layer_trace import TOKENS, CacheWrite, LayerTrace, failed_pass
from kprof.models.layers import Layout
from kprof.models.modules import ModuleNode

_KERNEL = "scaled_dot_product_attention"


def cache_parts(cache: Any) -> Iterator[Any]:
    yield cache
    for inner in getattr(cache, "caches", ()):
        yield from cache_parts(inner)


def read_layout(tree: ModuleNode) -> Layout:
    module: Any = tree.module
    arguments = getattr(getattr(module, "language_model", module), "args", None)
    trace = LayerTrace(tree, arguments)
    cache = make_prompt_cache(module)
    parts = {id(part): part for layer in cache for part in cache_parts(layer)}

    def observe(
        site: CallSite, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        result, arrays = run(*args, **kwargs), [*args, *kwargs.values()]
        if site.method == _KERNEL:
            trace.attended(*arrays[:3])
        elif not type(site.owner).__name__.endswith("KVCache") or len(arrays) != 2:
            trace.cannot_count(f"kprof does not know how mlx-lm's {type(site.owner).__name__} grows")
        else:
            # A chunked cache keeps a whole chunk's worth of positions beside the new ones.
            chunk = getattr(site.owner, "chunk_size", None)
            window = chunk + 1 if chunk else getattr(site.owner, "max_size", None)
            trace.wrote(CacheWrite(arrays[0], arrays[1], (site.owner, *result), window, chunk))
        return result

    def state_bytes(index: int, given: Sequence[object]) -> int:
        own = [part for each in given if id(each) in parts for part in cache_parts(each)]
        states = [vars(part) for part in own if not hasattr(part, "update_and_fetch")]
        return sum(array.nbytes for array in arrays_in(states) if array.ndim > 1)

    growing = [part for part in parts.values() if hasattr(part, "update_and_fetch")]
    sites = [CallSite(mx.fast, method=_KERNEL), *(CallSite(c, method="update_and_fetch") for c in growing)]
    try:
        with trace.watching(), Signposts(sites, observe).installed():
            logits = module(mx.ones((1, TOKENS), mx.int32), cache=cache)
    except Exception as error:  # Whatever the model's own code raises.
        return failed_pass(error)
    return trace.layout(logits, state_bytes)
