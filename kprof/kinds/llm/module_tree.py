"""Finds the blocks of a language model in its module tree, the same way for every backend."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from kprof.measure.layer_kinds import BLOCKS, MOE_PARTS, Patterns, match, plain_kind
from kprof.measure.signposts import CallSite
from kprof.models.modules import ModuleNode
from kprof.records.timing import OTHER

# With names that, in a language model, can mean only one thing.
_BLOCKS = (
    *BLOCKS,
    ("ffn", r"", r"fc1|fc2"),
    ("head", r"", r"embed_out|output|output_layer|proj_out|output_projection"),
)
_EXPERT_PARTS = {"gate_proj": "gate", "up_proj": "up", "down_proj": "down", "fc1": "up", "fc2": "down"}
_NO_OPS = re.compile("Dropout|DropPath|Identity")
MOE = "moe"


@dataclass(frozen=True, eq=False, kw_only=True)
class Block(CallSite):
    """A site that gets a row in the breakdown."""

    node: ModuleNode


def find_blocks(root: ModuleNode) -> list[Block]:
    return [block for child in root.children for block in _blocks(child, None)]


def _block(
    node: ModuleNode, kind: str, layer: int | None, part: str | None = None, parent: Block | None = None
) -> Block:
    return Block(node.module, node.path, kind, in_tree=True, node=node, layer=layer, part=part, parent=parent)


def _blocks(node: ModuleNode, layer: int | None) -> Iterator[Block]:
    is_layer = layer is None and node.name.isdigit() and bool(node.children)
    holds_layers = layer is None and any(n.name.isdigit() and n.children for n in node.walk())
    kind = None if holds_layers else _match(node, _BLOCKS)
    if is_layer:
        layer = int(node.name)
        yield _block(node, OTHER, layer)
    if kind == "ffn" and any(_match(child, MOE_PARTS) == "experts" for child in node.children):
        yield from _moe_blocks(node, layer)
    elif layer is not None and not is_layer and (part := _match(node, MOE_PARTS)):
        # Some models keep the router, the experts or the shared expert beside the FFN, not inside one.
        yield from _moe_part(node, part, layer, None)
    elif kind:
        yield _block(node, kind, layer)
        if kind == "embedding" and hasattr(node.module, "as_linear"):  # A tied head on MLX.
            yield Block(node.module, f"{node.path}.as_linear", "head", "as_linear", node=node)
    elif holds_layers or not callable(node.module) or _holds_blocks(node):
        for child in node.children:
            yield from _blocks(child, layer)
    elif node.all_weights() or (layer is not None and not _NO_OPS.search(type(node.module).__name__)):
        yield _block(node, plain_kind(node.module), layer)


def _holds_blocks(node: ModuleNode) -> bool:
    inner = list(node.walk())[1:]
    return any(_match(child, _BLOCKS) in ("attention", "ffn", "embedding") for child in inner)


def _moe_blocks(node: ModuleNode, layer: int | None) -> Iterator[Block]:
    whole = _block(node, "ffn", layer, MOE)
    yield whole
    for child in node.children:
        if part := _match(child, MOE_PARTS):
            yield from _moe_part(child, part, layer, whole)


def _moe_part(node: ModuleNode, part: str, layer: int | None, parent: Block | None) -> Iterator[Block]:
    listed = part == "experts" and node.children and all(child.name.isdigit() for child in node.children)
    for one in node.children if listed else [node]:
        block = _block(one, part, layer, part, parent)
        yield block
        for child in one.children if part == "experts" and not listed else []:
            if child.name in _EXPERT_PARTS:
                yield _block(child, part, layer, _EXPERT_PARTS[child.name], block)


def _match(node: ModuleNode, table: Patterns) -> str | None:
    return match(node.module, node.name, table)
