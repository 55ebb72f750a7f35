"""An mlx-lm model, run the way mlx-lm's own generation runs it."""

import io
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map
from mlx_lm.generate import wired_limit
from mlx_lm.models.cache import make_prompt_cache
from numpy.typing import NDArray

from kprof.backends.mlx import MlxDevice
from kprof.backends.mlx_chains import Chains, arrays_in
from kprof.kinds.llm.mlx_layers import cache_parts, read_layout
from kprof.kinds.llm.mlx_load import load_module, module_tree
from kprof.kinds.llm.module_tree import Block, find_blocks
from kprof.kinds.llm.settings import LlmSettings
from kprof.measure.sampler import Case
from kprof.measure.signposts import CallSite, Signposts
from kprof.records.timing import OTHER
from kprof.records.warning import ResultWarning

PREFILL_CHUNK = 2048  # mlx-lm's `prefill_step_size`.


def load(folder: Path, settings: LlmSettings, device: MlxDevice) -> "MlxModel":
    start = time.perf_counter()
    module, warnings = load_module(folder, settings, device)
    return MlxModel(module, device, (time.perf_counter() - start) * 1e3, warnings)


class MlxModel:
    counts_flops = True
    decodes_in_latent = True
    profiled = None

    def __init__(self, module: Any, device: MlxDevice, load_ms: float, warnings: list[ResultWarning]) -> None:
        self._module, self._device, self.load_ms, self.warnings = module, device, load_ms, warnings
        self.tree = module_tree(module)
        self.layout = read_layout(self.tree)
        self.implementation = {"prefill chunk": str(PREFILL_CHUNK)}
        self.pipelined: Callable[[int], object] | None = self._pipelined
        # The same cache objects serve every run, because recorded calls refer to them.
        self._cache = make_prompt_cache(module)
        self._cache_objects = [part for cache in self._cache for part in cache_parts(cache)]
        for part in self._cache_objects:
            if hasattr(part, "maybe_trim_front"):
                _trim_on_write(part)
        self._empty = self._saved = self._save()

    def running(self) -> AbstractContextManager[object]:
        limit: AbstractContextManager[object] = wired_limit(self._module)
        return limit

    def set_tokens(self, rows: list[list[int]]) -> None:
        self._prompt, self._next = mx.array([row[:-1] for row in rows]), mx.array([row[-1:] for row in rows])

    def forward(self, tokens: Any, last: bool = True) -> Any:
        logits = self._module(tokens, cache=self._cache)
        if not last:
            return self.cache_arrays()
        logits = logits[:, -1, :]
        log_probabilities = logits - mx.logsumexp(logits, axis=-1, keepdims=True)
        return mx.argmax(log_probabilities, axis=-1), logits, self.cache_arrays()

    def prefill(self) -> Any:
        """All but the last token go in chunks that fill the cache and skip the head. The last is one step."""
        body = self._prompt.shape[1] - 1
        for start in range(0, body, PREFILL_CHUNK):
            mx.eval(self.forward(self._prompt[:, start : min(start + PREFILL_CHUNK, body)], last=False))
            mx.clear_cache()
        return self.forward(self._prompt[:, body:])

    def decode(self) -> Any:
        return self.forward(self._next)

    def _pipelined(self, steps: int) -> Any:
        """The graph of each step is built while the device runs the step before."""
        token = self.decode()[0]
        mx.async_eval(token)
        for _ in range(steps - 1):
            following = self.forward(token[:, None])[0]
            mx.async_eval(following)
            token.tolist()
            token = following
        return token

    def clear_cache(self) -> None:
        self._restore(self._empty)

    def save_cache(self) -> None:
        """The cache grows by a copy once in 256 tokens. At such a depth, every sample would pay for it."""
        before = self._save()
        mx.eval(self.decode())
        grown = [
            not hasattr(part, "caches") and part.is_trimmable() and part.trim(1) == 1
            for part in self._cache_objects
        ]
        self._saved = [new if use else old for use, new, old in zip(grown, self._save(), before, strict=True)]

    def restore_cache(self) -> None:
        self._restore(self._saved)

    def cache_arrays(self) -> list[Any]:
        return arrays_in([vars(part) for part in self._cache_objects])

    @cached_property
    def unevaluated(self) -> frozenset[str]:
        """Found by running a short chunk, and asking MLX which outputs still have a graph behind them."""
        outputs: dict[str, Any] = {}

        def observe(
            site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
        ) -> Any:
            outputs[site.stage] = call(*args, **kwargs)
            return outputs[site.stage]

        owners = [CallSite(node.module, node.path, OTHER) for node in self.tree.walk() if node.weights]
        saved = self._save()
        self.clear_cache()
        with Signposts([*find_blocks(self.tree), *owners], observe).installed():
            mx.eval(self.forward(mx.array([[0, 0]]), last=False))
        self._restore(saved)
        return frozenset(
            stage for stage, output in outputs.items() if any(map(_pending, arrays_in(output)[:1]))
        )

    def finite(self, logits: Any) -> bool:
        return bool(mx.isfinite(logits.max()).item()) and not mx.isnan(logits).any().item()

    def on_host(self, logits: Any) -> NDArray[Any]:
        return np.array(logits.astype(mx.float32))

    def logits(self, tokens: list[int]) -> tuple[NDArray[Any], int]:
        return self.on_host(self._module(mx.array([tokens]), cache=make_prompt_cache(self._module))[0]), 0

    def breakdown(self, step: Case, blocks: Sequence[Block]) -> Chains:
        return Chains(self, step, blocks, self._device.free_bytes() // 2)

    def caches_in(self, arguments: Sequence[object]) -> list[Any]:
        ours = {id(part) for part in self._cache_objects}
        return [part for argument in arguments if id(argument) in ours for part in cache_parts(argument)]

    def _save(self) -> list[dict[str, Any]]:
        return _copied([vars(part) for part in self._cache_objects])

    def _restore(self, saved: list[dict[str, Any]]) -> None:
        for part in self._cache_objects:
            vars(part).clear()
        for part, state in zip(self._cache_objects, _copied(saved), strict=True):
            vars(part).update(state)


def _trim_on_write(cache: Any) -> None:
    """The model trims a chunked cache before its layers run, and a chain runs a layer without the model."""
    base = type(cache)

    def update_and_fetch(self: Any, keys: Any, values: Any) -> Any:
        self.maybe_trim_front()
        return base.update_and_fetch(self, keys, values)

    cache.__class__ = type(base.__name__, (base,), {"update_and_fetch": update_and_fetch})


def _copied(states: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """With buffers of their own: MLX would copy a shared one at the first write, inside the timer."""
    copies: list[dict[str, Any]] = tree_map(
        lambda v: (v * 1).astype(v.dtype) if isinstance(v, mx.array) else v, states
    )
    mx.eval(arrays_in(copies))
    return copies


def _pending(array: Any) -> bool:
    graph = io.StringIO()
    mx.export_to_dot(graph, array)
    return "->" in graph.getvalue()
