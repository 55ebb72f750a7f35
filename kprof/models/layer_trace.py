"""Watches a short pass through a language model, on any backend, and gives its layout.

Only shapes are read, so the model needs no weights. The backend reports what is written to the cache and what
the attention kernel is given.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from kprof.errors import type_and_message
from kprof.measure.layer_kinds import BLOCKS, MOE_PARTS, match
from kprof.measure.signposts import CallSite, Signposts
from kprof.models.layers import Attention, Experts, Heads, Indexer, Layer, Layout
from kprof.models.modules import ModuleNode

TOKENS = 2  # Of the one sequence. A single token would take the decode path.
_HEAD_COUNTS = ("num_heads", "n_heads", "num_attention_heads", "n_head")


@dataclass(frozen=True)
class CacheWrite:
    """Keys and values as (batch, heads, positions, size)."""

    keys: Any
    values: Any
    handles: tuple[object, ...]  # A layer that shares this cache is given one of these.
    window: int | None = None
    chunk: int | None = None


@dataclass
class _Call:
    node: ModuleNode
    arguments: list[Any]
    layer: int | None
    write: CacheWrite | None = None
    attended: tuple[Any, Any, Any] | None = None
    indexer: Indexer | None = None
    top_k: int | None = None

    def arrays(self, kind: str) -> list[Any]:
        return [a for a in self.arguments if kind in str(getattr(a, "dtype", "")) and len(a.shape) > 1]


@dataclass
class LayerTrace:
    tree: ModuleNode
    config: object  # It gives the width, and the heads of a module that shows them in no other way.
    _calls: list[_Call] = field(default_factory=list)
    _open: list[_Call] = field(default_factory=list)
    _stack: ModuleNode | None = None  # The list of layers.
    _uncounted: dict[int | None, str] = field(default_factory=dict)

    @contextmanager
    def watching(self) -> Iterator[None]:
        nodes = {node.path: node for node in self.tree.walk() if callable(node.module)}
        layers = {
            child.path: (parent, int(child.name))
            for parent in self.tree.walk()
            for child in parent.children
            if child.name.isdigit() and child.children
        }

        def observe(
            site: CallSite, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
        ) -> Any:
            layer = self._open[-1].layer if self._open else None
            if layer is None and site.stage in layers:
                stack, layer = layers[site.stage]
                self._stack = self._stack or stack
                if stack is not self._stack:
                    self._uncounted[0] = "it has several stacks of layers"
            self._calls.append(call := _Call(nodes[site.stage], [*args, *kwargs.values()], layer))
            self._open.append(call)
            try:
                return run(*args, **kwargs)
            finally:
                self._open.pop()

        with Signposts([CallSite(node.module, path) for path, node in nodes.items()], observe).installed():
            yield

    def wrote(self, write: CacheWrite) -> None:
        if hasattr(self._open[-1].node.module, "index_topk") and self._open[-1] is not self._attention():
            self.indexed(write.keys)
        elif self._attention().write or len(write.keys.shape) != 4:
            self.cannot_count("a layer's cache is not one key and one value for each position")
        else:
            self._attention().write = write

    def indexed(self, keys: Any) -> None:
        module = self._open[-1].node.module
        width = keys.shape[-1] * (_stated(module, _HEAD_COUNTS) or 1)
        self._attention().indexer = Indexer(keys.nbytes // TOKENS, width, _stated(module, ("index_topk",)))

    def attended(self, queries: Any, keys: Any, values: Any) -> None:
        call = self._attention()
        call.attended = call.attended or (queries, keys, values)

    def chose(self, top_k: int) -> None:
        """The last choice in a layer is its router's."""
        for call in self._open:
            call.top_k = top_k

    def cannot_count(self, reason: str) -> None:
        self._uncounted[self._open[-1].layer] = reason

    def layout(self, logits: Any, state_bytes: Callable[[int, list[Any]], int]) -> Layout:
        """`state_bytes` is given a layer's index and the arguments of its call."""
        if not self._stack:
            return Layout(failure="it has no list of layers")
        nodes = {int(node.name): node for node in self._stack.children}
        outermost = {call.layer: call for call in reversed(self._calls) if call.layer is not None}
        # Some families pass several streams of the model's width from layer to layer, side by side.
        passed = (array.shape[-1] for call in outermost.values() for array in call.arrays("float"))
        hidden_size = _stated(self.config, ("hidden_size",)) or next(passed, None)
        layers = [Layer() for _ in range(max(outermost) + 1)]
        for index, call in outermost.items():
            layer, node = layers[index], nodes.get(index, call.node)
            layer.state_bytes = state_bytes(index, call.arguments) + _kept_in_modules(node)
            if hidden_size:
                layer.experts = self._experts(node, hidden_size, call.top_k)
                layer.ffn_size = _ffn_size(node, hidden_size)
        for call in self._calls:
            if call.layer is not None and (call.write or call.attended):
                if attention := self._described(call):
                    layers[call.layer].attention.append(attention)
                else:
                    self._uncounted[call.layer] = "a layer attends to a cache that was not found"
        if not any(layer.attention or layer.state_bytes for layer in layers):
            self._uncounted.setdefault(0, "no cache was found")
        for at, reason in self._uncounted.items():
            layers[at or 0].uncounted = reason
        ran = frozenset(call.node.path for call in self._calls)
        return Layout(layers, hidden_size, logits.shape[-1], ran)

    def _attention(self) -> _Call:
        """The running attention module, whichever of its children is at work."""
        inside = [call for call in self._open if call.layer is not None][1:]
        named = (call for call in inside if match(call.node.module, call.node.name, BLOCKS) == "attention")
        return next(named, self._open[-1])

    def _described(self, call: _Call) -> Attention | None:
        given = {id(each) for each in (*call.arguments, *(call.attended or ()))}
        shared = (c for c in self._calls if c.write and given & set(map(id, c.write.handles)))
        writer = call if call.write else next(shared, None)
        if not writer or not (write := writer.write):
            return None
        module = call.node.module
        queries, keys, values = call.attended or (None, write.keys, write.values)
        heads = queries.shape[1] if queries is not None else _stated(module, _HEAD_COUNTS)
        heads = heads or _stated(self.config, _HEAD_COUNTS)
        if not heads:
            return None
        kv_heads, key_size = keys.shape[1], keys.shape[-1]
        rank = _stated(module, ("kv_lora_rank",))
        latent = rank and write.keys.shape[1] == 1 and write.keys.shape[-1] >= rank
        if latent:  # mlx-lm multiplies a key's rotary part outside the kernel.
            key_size = _stated(module, ("q_head_dim", "qk_head_dim")) or key_size
        return Attention(
            call.node.path,
            Heads(heads, kv_heads, key_size, values.shape[-1]),
            position_bytes=(write.keys.nbytes + write.values.nbytes) // write.keys.shape[2],
            window=write.window,
            chunk=write.chunk,
            cache_of=None if writer is call else writer.layer,
            latent_rank=rank if latent else None,
            latent_size=write.keys.shape[-1] + write.values.shape[-1] if latent else None,
            indexer=call.indexer,
        )

    def _experts(self, layer: ModuleNode, hidden_size: int, top_k: int | None) -> Experts | None:
        found = [node for node in _outside_attention(layer) if _is_experts(node)]
        if not found:
            return None
        node = found[0]
        parts = [part for part in node.walk() if match(part.module, part.name, BLOCKS) != "norm"]
        matrices = [weight for part in parts for weight in part.weights if weight.multiplies]
        listed = sum(bool(child.all_weights()) for child in node.children if child.name.isdigit())
        stacked = min((weight.shape[0] for weight in matrices if len(weight.shape) == 3), default=0)
        count = listed or stacked or _stated(node.module, ("num_experts",))
        if not count or not matrices:
            return None
        input_size = hidden_size
        for call in (call for call in self._calls if call.node is node):
            input_size = next((array.shape[-1] for array in call.arrays("float")), input_size)
            top_k = next((array.shape[-1] for array in call.arrays("int")), top_k)
        # Gate and up may be one matrix, and down is always alone.
        down = min(weight.elements for weight in matrices) // (1 if listed else count)
        gated = sum(weight.elements for weight in matrices) // count >= 3 * down
        return Experts(count, top_k, input_size, down // input_size, gated)


def failed_pass(error: Exception) -> Layout:
    return Layout(failure=f"a pass through it raised {type_and_message(error)}")


def _kept_in_modules(layer: ModuleNode) -> int:
    """Bytes of recurrent state. A few families, such as RecurrentGemma, keep it outside their cache."""
    attributes = (item for node in layer.walk() for item in getattr(node.module, "__dict__", {}).items())
    return sum(getattr(value, "nbytes", 0) for name, value in attributes if "state" in name)


def _is_experts(node: ModuleNode) -> bool:
    return match(node.module, node.name, MOE_PARTS) == "experts"


def _outside_attention(node: ModuleNode) -> Iterator[ModuleNode]:
    for child in node.children:
        if match(child.module, child.name, BLOCKS) != "attention":
            yield child
            yield from _outside_attention(child)


def _ffn_size(layer: ModuleNode, hidden_size: int) -> int | None:
    for node in layer.children:
        named = match(node.module, node.name, BLOCKS) == "ffn" or node.name in ("fc2", "shared_mlp")
        shared = node.name == "shared_mlp" and any(map(_is_experts, layer.walk()))
        if named and not shared and not any(map(_is_experts, node.walk())):
            matrices = [w for w in node.all_weights() if w.multiplies and len(w.shape) == 2]
            widths = {matrix.elements // hidden_size for matrix in matrices}
            # Gate and up may be one matrix. With any other, it is not known which is the FFN's size.
            return min(widths) if widths and widths <= {min(widths), 2 * min(widths)} else None
    return None


def _stated(module: object, names: tuple[str, ...]) -> int | None:
    return next((value for name in names if isinstance(value := getattr(module, name, None), int)), None)
