"""Tells an op's stage, layer and layer kind from the annotations and modules around its launch."""

import re
from typing import NamedTuple

from kprof.measure.labels import KIND_PREFIX, STAGE_PREFIX
from kprof.measure.layer_kinds import BLOCKS, MOE_PARTS, Patterns
from kprof.traces.signpost_names import SECTIONS
from kprof.traces.steps import is_numbered_step
from kprof.traces.trace import OpLabel, printable

MODULE = "nn.Module: "
_SERVERS: Patterns = (("head", r"LogitsProcessor|Sampler$", r"sample|sampler|logits"),)
_SERVERS_MOE: Patterns = (
    ("experts", r"FusedMoE$|EPMoE$", r""),
    ("router", r"^TopK$|Linear$", r""),
    *MOE_PARTS,
)
_LAYER_NUMBER = re.compile(r"(?:^|[._ /])(?:layers?|blocks?|h)[._ ]?(\d{1,6})\b", re.IGNORECASE)
_NO_STAGE = re.compile(r"## Call CompiledFxGraph|(nccl|gloo):|Torch-Compiled Region")


class Scope(NamedTuple):
    """What holds within an annotation."""

    label: OpLabel = OpLabel()
    path: str | None = None  # What the names of stages within it extend.
    block: str | None = None  # The class of the outermost module that has a layer kind.
    module: str | None = None  # The class of the innermost one.
    signposted: bool = False  # Signposts are the user's own labels, so modules then add nothing.


def enter(scope: Scope, name: str) -> Scope:
    """The innermost annotation wins. An `m:` stage is a whole path, which a plain one inside it extends."""
    label = scope.label
    if name.startswith(KIND_PREFIX):
        return scope._replace(label=label._replace(layer_kind=name[2:].strip() or None), signposted=True)
    if name.startswith(STAGE_PREFIX):
        path = name[2:].strip() or None
        return scope._replace(label=label._replace(stage=path), path=path, signposted=True)
    if name.startswith(MODULE):
        return scope if scope.signposted else _enter_module(scope, name.removeprefix(MODULE))
    if name in SECTIONS or _NO_STAGE.match(name) or is_numbered_step(name):
        return scope
    stage = printable(f"{scope.path}.{name}") if scope.path else name
    if scope.signposted or scope.block:
        return scope._replace(label=label._replace(stage=stage))
    last = re.split(r"[./ ]", name.lower())[-1]
    kind = _kind((*BLOCKS, *_SERVERS), last) or ("norm" if last.endswith("norm") else None)
    if number := _LAYER_NUMBER.search(name):
        return scope._replace(label=OpLabel(stage, kind or label.layer_kind, int(number[1])))
    if label.layer is not None and not scope.path and kind:
        stage = f"layers.{label.layer}.{name}"
    return scope._replace(label=OpLabel(stage, kind or label.layer_kind, label.layer))


def _enter_module(scope: Scope, instance: str) -> Scope:
    """The profiler names a module by its class, and numbers those of a class as they are first called."""
    label, (name, _, number) = scope.label, instance.rpartition("_")
    if not number.isdecimal():
        name, number = instance, "0"
    if name in ("GraphModule", "OptimizedModule"):
        return scope
    if scope.block:
        part = _kind(_SERVERS_MOE, name, by_class=True) if label.layer_kind == "ffn" else None
        # A linear module is the router only directly within a block of experts.
        if part == "router" and name.endswith("Linear") and not re.search("moe", scope.module or "", re.I):
            part = None
        # A server may run the router and the shared experts within its module of experts.
        if label.layer_kind == "experts" and (scope.module or "").endswith("MoE"):
            part = (
                "router" if name.endswith(("Linear", "Gate")) else "shared_expert" if "MLP" in name else None
            )
        if part:
            label = label._replace(stage=f"{label.stage}.{name}", layer_kind=part)
        return scope._replace(label=label, module=name)
    kind = _kind((*_SERVERS, *BLOCKS), name, by_class=True)
    if kind == "attention" and re.search("Block|Layer|Stack|Model|coder", name):
        kind = None
    if "Linear" in name and re.search("For\\w+(LM|Generation)$", scope.module or ""):
        kind = "head"
    if not kind and re.search(r"(Layer|Block)(\dD)?$", name):
        path = printable(f"{scope.path}.{name}.{number}") if scope.path else f"{name}.{number}"
        return Scope(
            OpLabel(path, None, int(number[:6]) if label.layer is None else label.layer), path, None, name
        )
    stage = printable(f"{scope.path}.{name}") if scope.path else instance
    plain = "linear" if "Linear" in name else "conv" if "Conv" in name else None
    return Scope(OpLabel(stage, kind or plain, label.layer), scope.path, name if kind else None, name)


def _kind(table: Patterns, name: str, by_class: bool = False) -> str | None:
    for kind, classes, names in table:
        if (classes and re.search(classes, name)) if by_class else (names and re.fullmatch(names, name)):
            return kind
    return None
