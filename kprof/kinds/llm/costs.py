"""Counts the bytes and FLOPs of each block by tracing one real step.

Bytes are the least that must cross the memory bus: each weight that the step uses, once per forward pass,
and the cache. Activations are left out. FLOPs are those of the matmuls, two per multiply-add.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kprof.kinds.llm.facts import Promotion, Routing
from kprof.kinds.llm.language_model import LanguageModel
from kprof.kinds.llm.module_tree import Block
from kprof.measure.device import Workload
from kprof.measure.layer_kinds import BLOCKS, MOE_PARTS
from kprof.measure.signposts import CallSite, Signposts
from kprof.models.layers import Attention, Layout
from kprof.models.modules import ModuleNode, Weight
from kprof.records.dtypes import HALF_TYPES, dtype_name
from kprof.records.timing import OTHER

# A recurrent state is in a block of an unknown class, such as a Mamba layer, or else in attention.
_STATELESS = {kind for kind, *_ in (*BLOCKS, *MOE_PARTS)} - {"attention"} | {"linear", OTHER}


@dataclass(frozen=True, eq=False, kw_only=True)
class _WeightSite(CallSite):
    node: ModuleNode


@dataclass
class _ForwardPass:
    batch: int
    length: int
    depth: int  # Positions in the cache before it.
    last: bool


@dataclass
class _ModuleCall:
    """One call of a block, or of a module with weights inside one."""

    node: ModuleNode
    block: Block
    forward_pass: _ForwardPass
    computed: bool
    rows: int
    dtype: str | None
    chosen: Any  # Expert indices, as the backend holds them.
    promoted_at: str | None = None  # If its output is float32: where that started.
    inner: set[ModuleNode] = field(default_factory=set)


@dataclass
class Costs:
    bytes: dict[CallSite, int] = field(default_factory=lambda: defaultdict(int))
    flops: dict[CallSite, int] = field(default_factory=lambda: defaultdict(int))
    dtypes: Counter[str] = field(default_factory=Counter)  # Activation type to the FLOPs done in it.
    used: set[int] = field(default_factory=set)  # Weights, by identity.
    experts_read: int = 0
    unrouted: bool = False  # Whether every expert was run, chosen or not.
    cacheless: set[int | None] = field(default_factory=set)  # Attention layers whose cache was not found.
    promoted: Counter[tuple[str, str]] = field(default_factory=Counter)  # FLOPs, by weight type and origin.

    def promotion(self) -> Promotion | None:
        if not self.promoted.total():
            return None
        (stored, stage), _ = self.promoted.most_common(1)[0]
        return Promotion(
            stored=stored, share=min(1, self.promoted.total() / self.dtypes.total()), stage=stage
        )

    def routing(self) -> Routing | None:
        total = sum(count for block, count in self.bytes.items() if block.kind == "experts")
        return Routing.of(self.experts_read, total)


class CostCounter:
    """Runs a step under signposts, and keeps shapes and expert indices but no activations."""

    def __init__(self, model: LanguageModel, blocks: Sequence[Block]) -> None:
        self._model, layout = model, model.layout
        self._attention = _attention_by_block(layout, blocks)
        self._state_bytes = _state_bytes_by_block(layout, blocks)
        self._block_nodes = {block.node for block in blocks}
        self._unevaluated = model.unevaluated
        leaves = [
            _WeightSite(node.module, node.path, OTHER, node=node)
            for node in list(model.tree.walk())[1:]
            if node.weights and callable(node.module)
        ]
        self._signposts = Signposts([CallSite(model, "", OTHER, "forward"), *blocks, *leaves], self._observe)
        self._calls: list[_ModuleCall] = []
        self._open: list[_ModuleCall] = []
        self._pass = _ForwardPass(0, 0, 0, True)
        self._promoted_at: str | None = None

    def run(self, step: Workload, depth: int, finish: Callable[[object], None]) -> tuple[Any, Costs]:
        self._calls, self._pass, self._promoted_at = [], _ForwardPass(0, 0, depth, True), None
        with self._signposts.installed():
            output = step()
        finish(output)
        costs = Costs()
        for call in self._calls:
            self._count(call, costs)
        # The layout lists every time that a block attends in a pass, so each block counts once in each.
        whole = {(c.block, c.forward_pass.depth): c for c in self._calls if c.node is c.block.node}
        for call in whole.values():
            self._count_cache(call, costs)
        return output, costs

    def _observe(
        self, site: CallSite, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        values = [*args, *kwargs.values()]
        arrays = [value for value in values if hasattr(value, "shape") and hasattr(value, "dtype")]
        if not isinstance(site, Block | _WeightSite):
            batch, length = arrays[0].shape
            depth = self._pass.depth + self._pass.length
            self._pass = _ForwardPass(batch, length, depth, kwargs.get("last", True))
            return run(*args, **kwargs)
        if not isinstance(site, Block) and not self._open:
            return run(*args, **kwargs)
        block = site if isinstance(site, Block) else self._open[-1].block
        integers = [array for array in arrays if "int" in str(array.dtype)]
        floats = [array for array in arrays if "float" in str(array.dtype)]
        if block.kind == "embedding" and integers:
            rows = math.prod(integers[0].shape)
        else:
            rows = math.prod(floats[0].shape[:-1]) if floats else self._pass.batch * self._pass.length
        call = _ModuleCall(
            site.node,
            block,
            self._pass,
            computed=self._pass.last or site.stage not in self._unevaluated,
            rows=rows,
            dtype=dtype_name(floats[0]) if floats else None,
            chosen=integers[0] if integers and block.kind == "experts" else None,
        )
        self._calls.append(call)
        for outer in self._open:
            outer.inner.add(site.node)
        self._open.append(call)
        try:
            output = run(*args, **kwargs)
        finally:
            self._open.pop()
        first = output[0] if isinstance(output, tuple | list) and output else output
        # Routers and rotary tables are kept in float32 on purpose, and are beside the activations' path.
        dtype = str(getattr(first, "dtype", ""))
        if block.kind != "router" and site.node.all_weights() and "float" in dtype:
            self._promoted_at = (self._promoted_at or site.stage) if dtype.endswith("float32") else None
            call.promoted_at = self._promoted_at
        return output

    def _count(self, call: _ModuleCall, costs: Costs) -> None:
        block = call.block
        if not call.computed:
            return
        weights = list(call.node.weights)
        if call.node is block.node and block.kind != OTHER:
            # A block may use a child's weight directly, without calling the child.
            uncalled = (node for node in self._descendants(call.node) if node not in call.inner)
            weights += [weight for node in uncalled for weight in node.weights]
        experts = len(set(call.chosen.reshape(-1).tolist())) if call.chosen is not None else None
        if block.part == "experts" and call.node is block.node:
            stacked = _stacked_experts(block)
            costs.experts_read += (experts or stacked) if stacked else 1
            costs.unrouted |= bool(stacked) and experts is None
        costs.bytes[block] += 0  # It ran, so it has a count, if only of nothing.
        for weight in weights:
            moved, flops = _weight_cost(weight, call, experts)
            costs.bytes[block] += moved
            costs.flops[block] += flops
            costs.used.add(weight.identity)
            if call.dtype:
                costs.dtypes[call.dtype] += flops
                if call.promoted_at and (stored := weight.scale_type or weight.type) in HALF_TYPES:
                    costs.promoted[stored, call.promoted_at] += flops

    def _count_cache(self, call: _ModuleCall, costs: Costs) -> None:
        block, step = call.block, call.forward_pass
        attentions, state_bytes = self._attention.get(block, ()), self._state_bytes.get(block, 0)
        if not (attentions or state_bytes):
            if block.kind == "attention" and block.layer is not None and call.node.all_weights():
                costs.cacheless.add(block.layer)
            return
        costs.bytes[block] += 2 * step.batch * state_bytes  # Read and written.
        for attention in attentions:
            moved, flops = _cache_cost(attention, step, call.computed, self._model.decodes_in_latent)
            costs.bytes[block] += step.batch * moved
            costs.flops[block] += step.batch * flops

    def _descendants(self, node: ModuleNode) -> list[ModuleNode]:
        """Its descendants, without those that are blocks of their own."""
        children = [child for child in node.children if child not in self._block_nodes]
        return [*children, *(lower for child in children for lower in self._descendants(child))]


def _stacked_experts(block: Block) -> int:
    """How many experts it holds in one tensor. 0 if each expert is a module."""
    return next((weight.shape[0] for weight in block.node.all_weights() if len(weight.shape) == 3), 0)


def _weight_cost(weight: Weight, call: _ModuleCall, experts: int | None) -> tuple[int, int]:
    kind = call.block.kind
    if kind == "embedding" and weight.multiplies:
        return call.rows * weight.size_bytes // weight.shape[0], 0
    if kind == "experts" and len(weight.shape) > 1 and _stacked_experts(call.block):
        count = weight.shape[0]
        assignments = call.rows if call.chosen is None else math.prod(call.chosen.shape)
        flops = 2 * assignments * weight.elements // count if weight.multiplies else 0
        return (experts or count) * weight.size_bytes // count, flops
    # The input of a convolution or a per-head matrix does not end in its feature axis.
    rows = call.rows if len(weight.shape) == 2 else call.forward_pass.batch * call.forward_pass.length
    return weight.size_bytes, 2 * rows * weight.elements if weight.multiplies and kind != "norm" else 0


def _attention_by_block(layout: Layout, blocks: Sequence[Block]) -> dict[Block, list[Attention]]:
    found = defaultdict(list)
    for attention in layout.attention():
        around = [block for block in blocks if f"{attention.path}.".startswith(f"{block.stage}.")]
        if around:
            found[max(around, key=lambda block: len(block.stage))].append(attention)
    return found


def _state_bytes_by_block(layout: Layout, blocks: Sequence[Block]) -> dict[Block, int]:
    found = {}
    for index, layer in enumerate(layout.layers):
        own = [block for block in blocks if block.layer == index and block.node.all_weights()]
        if own and layer.state_bytes:
            holder = min(own, key=lambda block: (block.kind in _STATELESS, block.kind == "attention"))
            found[holder] = layer.state_bytes
    return found


def _cache_cost(attention: Attention, step: _ForwardPass, computed: bool, in_latent: bool) -> tuple[int, int]:
    """Of one sequence. Each visible old position is read once, and each new one written once."""
    shape, indexer, end = attention.shape, attention.indexer, step.depth + step.length
    if not computed:
        written = attention.position_bytes if attention.cache_of is None else 0
        return step.length * (written + (indexer.position_bytes if indexer else 0)), 0
    window, width = attention.window or end, shape.key_size + shape.value_size
    if in_latent and step.length == 1 and attention.latent_rank and attention.latent_size:
        width = attention.latent_size + attention.latent_rank  # The latent is both key and value.
        # Only here are the chosen positions gathered. Elsewhere all are expanded, and the rest masked.
        window = min(window, (indexer and indexer.top_k) or window)
    if attention.chunk and step.length > 1:
        pairs = sum(position % attention.chunk + 1 for position in range(step.depth, end))
    else:
        pairs = sum(min(position + 1, window) for position in range(step.depth, end))
    moved = (min(step.depth, window - 1) + step.length) * attention.position_bytes
    flops = 2 * pairs * shape.heads * width
    if indexer:
        moved += end * indexer.position_bytes
        flops += 2 * sum(range(step.depth + 1, end + 1)) * indexer.width
    return moved, flops
