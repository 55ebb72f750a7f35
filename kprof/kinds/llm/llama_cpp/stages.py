"""Gives each node of a step its stage and layer kind, from the weights and the cache that it uses.

The names of GGUF tensors are the same in all architectures and releases. Those of nodes are not.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kprof.kinds.llm.llama_cpp.graph import VIEWS, Node, holds_positions
from kprof.records.timing import OTHER


class Stage(NamedTuple):
    name: str
    kind: str
    layer: int | None = None
    part: str | None = None


# A tensor's name within its layer, to its block's name, kind and part. The first match wins.
_BLOCKS = (
    (r"(attn_(q|k|v|kv)(_\w+)?|attn_sub)_norm|indexer.*", "attention", "attention", None),
    (r"ssm_.*|time_mix_.*|shortconv.*", "recurrent", "recurrent", None),
    (r"ffn_sub_norm", "ffn", "ffn", None),
    (r".*norm.*", None, "norm", None),
    (r"ffn_.*_shexp", "shared_expert", "shared_expert", "shared_expert"),
    (r"ffn_gate_inp|exp_probs_b|ffn_router.*", "router", "router", "router"),
    (r"ffn_gate_exps", "experts.gate", "experts", "gate"),
    (r"ffn_up_exps", "experts.up", "experts", "up"),
    (r"ffn_down_exps", "experts.down", "experts", "down"),
    (r"ffn_.*exps", "experts", "experts", "experts"),
    (r"ffn.*|channel_mix_.*", "ffn", "ffn", None),
    (r"attn_.*", "attention", "attention", None),
)
_NORMS = {"NORM", "RMS_NORM"}


def stages(nodes: Sequence[Node]) -> list[Stage]:
    """A node with neither weights nor cache stays with the block before it, as a residual addition does."""
    own = [_own_stage(node) for node in nodes]
    # Linear attention keeps its projections under the names of attention.
    attending = {stage.layer for node, stage in zip(nodes, own, strict=True) if stage and _attends(node)}
    recurrent = {stage.layer for stage in own if stage and stage.kind == "recurrent"} - attending
    own = [
        _in_layer(stage.layer, "recurrent", "recurrent")
        if stage and stage.kind == "attention" and stage.layer in recurrent
        else stage
        for stage in own
    ]
    following: list[Stage | None] = [None]
    for stage in reversed(own):
        following.append(stage or following[-1])
    following.reverse()

    found: list[Stage] = []
    current = following[0] or Stage("graph", OTHER)
    for index, (node, stage) in enumerate(zip(nodes, own, strict=True)):
        if stage:
            current = stage
        elif node.op in _NORMS or (current.kind == "norm" and node.op not in VIEWS):
            current = following[index] or current  # A norm's weight comes after it, and ends its stage.
        elif current.part in ("gate", "up") and node.op not in VIEWS:
            current = _in_layer(current.layer, "experts", "experts", "experts")
        elif current.part == "down" and node.op not in VIEWS:
            current = _in_layer(current.layer, "moe", "ffn", "moe")
        found.append(current)
    return found


def _attends(node: Node) -> bool:
    return any(tensor.cache and holds_positions(tensor.cache) for tensor in node.inputs)


def _own_stage(node: Node) -> Stage | None:
    for tensor in node.inputs:
        if tensor.cache:
            kind = "attention" if holds_positions(tensor.cache) else "recurrent"
            # A layer that shares an earlier one's keys reads them within its own attention.
            shared = kind == "attention" and node.op != "SET_ROWS"
            return None if shared else _in_layer(int(tensor.cache.rpartition("_l")[2]), kind, kind)
        if tensor.weight and not tensor.weight.startswith("rope_"):  # All layers share those.
            return _weight_stage(re.sub(r"\.(weight|bias|scale)$", "", tensor.weight), node.op)
    return None


def _weight_stage(name: str, op: str) -> Stage:
    if numbered := re.fullmatch(r"blk\.(\d+)\.(.+)", name):
        layer, name = int(numbered[1]), numbered[2]
        for pattern, block, kind, part in _BLOCKS:
            if re.fullmatch(pattern, name):
                return _in_layer(layer, block or name, kind, part)
        return _in_layer(layer, name, "linear" if op == "MUL_MAT" else OTHER)
    if "norm" in name:
        return Stage(name, "norm")
    if op == "GET_ROWS":
        return Stage(name, "embedding")
    if name in ("output", "token_embd"):  # A tied head multiplies by the embedding.
        return Stage("output", "head")
    return Stage(name, "linear" if op == "MUL_MAT" else OTHER)


def _in_layer(layer: int | None, block: str, kind: str, part: str | None = None) -> Stage:
    return Stage(f"blk.{layer}.{block}", kind, layer, part)
