"""A language model's weight matrices, and how tensor parallelism splits each. It needs no framework."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from kprof.measure.layer_kinds import BLOCKS, MOE_PARTS, match
from kprof.models.layers import Attention, Layout
from kprof.models.modules import ModuleNode, Weight

Role = Literal["attention", "linear", "experts", "router", "head", "embedding"]
_BLOCK = re.compile(r".*?\.\d+\.[^.]+")  # A layer's child.


@dataclass(frozen=True)
class Matrix:
    parent: str  # The path of the module that calls it. Engines fuse those that read its input.
    role: Role
    outputs: int  # Of experts: those of all of them together.
    inputs: int
    size_bytes: int  # As the checkpoint stores it.
    packed: bool = False
    tied: bool = False  # Another matrix holds its weights.
    split: Literal["outputs", "inputs"] | None = "outputs"  # Without one, every GPU has all of it.
    max_shards: int | None = None  # Keys and values are copied once there are more GPUs than heads.

    @property
    def elements(self) -> int:
        return self.outputs * self.inputs

    @property
    def block(self) -> str:
        """The GPUs add up their results once for each block."""
        return found[0] if (found := _BLOCK.match(self.parent)) else self.parent

    def shards(self, gpus: int) -> int:
        return min(gpus, self.max_shards or gpus) if self.split else 1


def read_matrices(tree: ModuleNode, layout: Layout, packed_bytes: Mapping[int, int]) -> list[Matrix]:
    """Those that text goes through. `packed_bytes` is by a weight's identity."""
    attention = {each.path: each for each in layout.attention()}
    seen: set[int] = set()

    def matrix(node: ModuleNode, parent: ModuleNode, weight: Weight, role: Role) -> Matrix:
        # GPT-2's Conv1D is a linear layer that is stored transposed.
        inputs = weight.shape[0 if type(node.module).__name__ == "Conv1D" else -1]
        size_bytes = packed_bytes.get(weight.identity, weight.size_bytes)
        tied = weight.identity in seen
        seen.add(weight.identity)
        packed = weight.identity in packed_bytes
        return Matrix(parent.path, role, weight.elements // inputs, inputs, size_bytes, packed, tied)

    def below(parent: ModuleNode, outer: Role) -> Iterator[Matrix]:
        called = []
        for node in parent.children:
            role = _role(node, outer, node.path in attention)
            for weight in node.weights:
                stacked = role == "experts" and len(weight.shape) == 3
                used = role == "experts" or layout.ran & {node.path, parent.path}
                if used and weight.multiplies and (stacked or len(weight.shape) == 2):
                    called.append(matrix(node, parent, weight, role))
            yield from below(node, role)
        yield from _split(called, layout.hidden_size, attention.get(parent.path))

    return list(below(tree, "linear"))


def count_norms(node: ModuleNode, layout: Layout, in_attention: bool = False) -> tuple[int, int]:
    """Those of the residual stream, and those inside attention."""
    kind = match(node.module, node.name, BLOCKS)
    if kind == "norm" and node.path in layout.ran:
        return (0, 1) if in_attention else (1, 0)
    counts = [count_norms(child, layout, in_attention or kind == "attention") for child in node.children]
    return sum(outer for outer, _ in counts), sum(inner for _, inner in counts)


def _role(node: ModuleNode, outer: Role, attends: bool) -> Role:
    block, part = (match(node.module, node.name, table) for table in (BLOCKS, MOE_PARTS))
    if outer != "linear":
        return outer
    if attends:
        return "attention"
    if part == "experts":
        return "experts"
    if part == "router":
        return "router"
    if block == "embedding":
        return "embedding"
    return "head" if block == "head" or node.name == "embed_out" else "linear"


def _split(called: list[Matrix], hidden_size: int | None, attention: Attention | None) -> Iterator[Matrix]:
    """As Megatron does: a block's first matrices by their outputs, and its last by its inputs."""
    last = next(
        (m for m in reversed(called) if m.role in ("attention", "linear") and m.outputs == hidden_size), None
    )
    for matrix in called:
        if matrix is last:
            yield replace(matrix, split="inputs")
        elif matrix.role == "router" or (matrix.role == "attention" and not attention):  # An indexer's.
            yield replace(matrix, split=None)
        elif attention:
            yield from _split_by_heads(matrix, attention, hidden_size)
        else:
            yield matrix


def _split_by_heads(matrix: Matrix, attention: Attention, hidden_size: int | None) -> Iterator[Matrix]:
    shape = attention.shape
    queries, keys = shape.heads * shape.key_size, shape.kv_heads * shape.key_size
    values = shape.kv_heads * shape.value_size
    if attention.latent_rank:
        compresses = matrix.inputs == hidden_size and matrix.outputs != queries
        yield replace(matrix, split=None) if compresses else matrix
    elif matrix.outputs in (keys, values):
        yield replace(matrix, max_shards=shape.kv_heads)
    elif matrix.outputs == queries + keys + values:
        query_bytes = matrix.size_bytes * queries // matrix.outputs
        yield replace(matrix, outputs=queries, size_bytes=query_bytes)
        rest_bytes = matrix.size_bytes - query_bytes
        yield replace(matrix, outputs=keys + values, size_bytes=rest_bytes, max_shards=shape.kv_heads)
    else:
        yield matrix
