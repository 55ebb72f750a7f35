"""Tells layer kinds from names, and labels a whole torch or MLX module without importing either."""

import re
from collections.abc import Iterator
from typing import Any

from kprof.measure.labels import OUTSIDE
from kprof.measure.signposts import CallSite

# Each kind, with a pattern for the class name and one for the attribute name. The first match wins.
Patterns = tuple[tuple[str, str, str], ...]
BLOCKS: Patterns = (
    ("norm", r"Norm", r""),
    ("attention", r"Rotary", r""),  # MLX applies positions inside attention, so this keeps the two alike.
    ("embedding", r"Embedding$", r""),
    ("attention", r"Attention|Attn", r"self_attn|attn|attention|self_attention"),
    # At the end of the name only: a family's prefix may hold "Moe" too.
    (
        "ffn",
        r"(MLP|Mlp|FeedForward|FFN|MoE|Moe|MOE)(Block|Layer|Network)?$",
        r"mlp|ffn|feed_forward|moe|block_sparse_moe",
    ),
    ("head", r"LMHead", r"lm_head|head"),
)
# Those of encoders, and of vision and speech models.
_MODULE_BLOCKS: Patterns = (
    *BLOCKS,
    ("embedding", r"Embeddings$", r""),
    ("ffn", r"Dense(Gated)?ActDense$", r""),
    ("head", r"(MLM|Classification)Head$", r"classifier|qa_outputs"),
)
# Beside an attention block, these are an FFN that has no module of its own.
_FFN_PIECES = re.compile("fc1|fc2|activation(_fn)?|intermediate|(ffn_)?output")
# BERT keeps a layer's norms inside its other blocks.
_LAYER_NORM = re.compile("LayerNorm|layer_norm")
MOE_PARTS: Patterns = (
    ("shared_expert", r"", r"shared_experts?(_gate)?|shared_mlp"),
    ("experts", r"Experts$|Switch(GLU|MLP)$", r"experts|switch_mlp"),
    ("router", r"Router|Gating$|Gate$", r"router|gate"),
)


def match(module: object, name: str, table: Patterns) -> str | None:
    for kind, classes, names in table:
        if (classes and re.search(classes, type(module).__name__)) or (names and re.fullmatch(names, name)):
            return kind
    return None


def plain_kind(module: object) -> str:
    """Of a module outside every known block."""
    name = type(module).__name__
    return "linear" if "Linear" in name else "conv" if "Conv" in name else name


def is_module(value: object) -> bool:
    return callable(getattr(type(value), "named_modules", None))


def children(module: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(type(module), "named_children"):
        yield from module.named_children()
        return
    # An MLX module is a dict, and keeps its children in plain lists and dicts.
    for name, value in module.items() if isinstance(module, dict) else enumerate(module):
        if is_module(value):
            yield str(name), value
        elif isinstance(value, dict | list):
            yield from ((f"{name}.{below}", child) for below, child in children(value))


def module_sites(root: object) -> list[CallSite]:
    """Every module below the root as a stage. Inside a labelled block, they inherit its kind."""
    if not is_module(root):
        return []
    sites = [site for name, child in children(root) for site in subtree_sites(child, name)]
    # torch's own attention uses its child's weights, and never calls it.
    if not sites or type(root).__name__ == "MultiheadAttention":
        return [CallSite(root, "model", match(root, "", BLOCKS) or plain_kind(root))]
    return sites


def subtree_sites(
    module: object, path: str, inside: str | None = None, moe: bool = False, beside_attention: bool = False
) -> Iterator[CallSite]:
    name, below = path.rpartition(".")[2], list(children(module))
    kind = match(module, name, MOE_PARTS) if moe else None if inside else _block_kind(module, name)
    if inside in ("attention", "ffn", "embedding") and _LAYER_NORM.fullmatch(name):
        kind = "norm"
    elif not inside and not kind and beside_attention and _FFN_PIECES.fullmatch(name):
        kind = "ffn"
    elif not inside and path == "proj_out":  # Deeper in a model, that name is any block's last projection.
        kind = "head"
    if below and kind is None and inside is None:
        own = OUTSIDE
    else:
        own = kind or ("" if inside else plain_kind(module))
    yield CallSite(module, path, own, in_tree=True)
    holds_experts = kind == "ffn" and any(match(child, n, MOE_PARTS) == "experts" for n, child in below)
    attends = any(match(child, n, BLOCKS) == "attention" for n, child in below)
    for child_name, child in below:
        yield from subtree_sites(child, f"{path}.{child_name}", kind or inside, holds_experts, attends)


def _block_kind(module: object, name: str) -> str | None:
    """None for a container that is only named after a block within it, like `AttnDownBlock2D`."""
    kind = match(module, name, _MODULE_BLOCKS)
    # A name such as `GroupNormConvLayer` or `ConvNormAct` is a convolution's.
    if kind is None or (kind == "norm" and re.search("Conv(?![a-z])", type(module).__name__)):
        return None
    inner = set(_inner_kinds(module)) & {"attention", "ffn"}
    grouping = kind == "attention" and re.search("Block|Layer|Stack|Model|coder", type(module).__name__)
    return None if inner - {kind} or (inner and grouping) else kind


def _inner_kinds(module: object) -> Iterator[str | None]:
    for name, child in children(module):
        yield match(child, name.rpartition(".")[2], _MODULE_BLOCKS)
        yield from _inner_kinds(child)
