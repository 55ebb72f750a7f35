"""Counts the bytes and FLOPs of each stage from a step's nodes, by the rules that torch and MLX follow.

Bytes are the least that must cross the memory bus: the weights and the cache, each in its real type.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from kprof.backends.llama_cpp import MATMUL_TYPES, QUANTISED
from kprof.kinds.llm.facts import Routing
from kprof.kinds.llm.llama_cpp.graph import Mask, Node, Tensor, holds_positions
from kprof.kinds.llm.llama_cpp.stages import Stage

_DTYPES = {name: dtype for dtype, names in MATMUL_TYPES.items() for name in names}


@dataclass
class GraphCosts:
    bytes: Counter[Stage] = field(default_factory=Counter)
    flops: Counter[Stage] = field(default_factory=Counter)
    dtypes: Counter[str] = field(default_factory=Counter)  # Each matmul ceiling, to the FLOPs under it.
    experts_read: int = 0
    caches: dict[str, str] = field(default_factory=dict)  # Each tensor of the cache, to its type.
    counted_caches: set[str] = field(default_factory=set)

    @property
    def recurrent(self) -> bool:
        return any(not holds_positions(name) for name in self.caches)

    def routing(self) -> Routing | None:
        total = sum(count for stage, count in self.bytes.items() if stage.kind == "experts")
        return Routing.of(self.experts_read, total)


def count_costs(nodes: Sequence[Node], stages: Sequence[Stage]) -> GraphCosts:
    costs = GraphCosts()
    # Without flash attention, a matmul on the keys and a softmax with the mask lead to that on the values.
    scored: Tensor | None = None
    mask: Mask | None = None
    for node, stage in zip(nodes, stages, strict=True):
        if not node.output.elements:  # The head is empty in a pass that asks for no logits.
            continue
        costs.caches |= {tensor.cache: tensor.type for tensor in node.inputs if tensor.cache}
        for tensor in (tensor for tensor in node.inputs if tensor.weight):
            moved, flops = _weight_cost(node, tensor)
            costs.bytes[stage] += moved
            costs.flops[stage] += flops
            costs.dtypes[_DTYPES.get(tensor.type, QUANTISED)] += flops
        if node.op == "MUL_MAT_ID" and stage.part == "down":
            costs.experts_read += node.experts or 0
        if node.op == "CPY" and (state := node.inputs[1].cache) and not holds_positions(state):
            costs.bytes[stage] += 2 * node.output.size_bytes  # It is read, and written.
            costs.counted_caches.add(state)
        if node.op == "FLASH_ATTN_EXT" and node.mask:
            query, keys, values = node.inputs[:3]
            _attend(costs, stage, node.mask, keys, values, query.shape[2] * (keys.shape[0] + values.shape[0]))
        elif node.op == "SOFT_MAX" and scored:
            mask = node.mask
        elif node.op == "MUL_MAT" and (read := node.inputs[0]).cache:
            if scored and mask:
                width = node.output.shape[2] * (scored.shape[0] + read.shape[1])
                _attend(costs, stage, mask, scored, read, width)
            scored, mask = None if mask else read, None
    return costs


def _weight_cost(node: Node, weight: Tensor) -> tuple[int, int]:
    if node.op == "GET_ROWS":
        return weight.size_bytes * node.output.elements // weight.elements, 0
    multiplies = node.op in ("MUL_MAT", "MUL_MAT_ID", "SSM_CONV")
    flops = 2 * weight.shape[0] * node.output.elements if multiplies else 0
    if node.experts:
        return node.experts * weight.size_bytes // weight.shape[2 if multiplies else 1], flops
    return weight.size_bytes, flops


def _attend(costs: GraphCosts, stage: Stage, mask: Mask, keys: Tensor, values: Tensor, width: int) -> None:
    """Each visible position is read or written once. A latent cache holds the values within the keys."""
    stored = [keys] if keys.cache and keys.cache == values.cache else [keys, values]
    cells = keys.shape[1] * keys.shape[3]  # The view spans unused ones too.
    costs.bytes[stage] += sum(tensor.size_bytes for tensor in stored) * mask.positions // cells
    costs.flops[stage] += 2 * mask.pairs * width
    costs.counted_caches |= {tensor.cache for tensor in stored if tensor.cache}
