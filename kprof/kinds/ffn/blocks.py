"""A model's feed-forward blocks: their matrices, the stages that run them, and how a GGUF file names them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from kprof.errors import KprofError
from kprof.kinds.ffn.facts import ACTIVATION, FfnStage, as_ranges
from kprof.models.gguf_file import GgufTensor, read_model
from kprof.records.warning import ResultWarning

SUFFIXES = {"ffn": "", "experts": "_exps", "shared_expert": "_shexp"}  # Of a block's tensors in GGUF.
_TENSOR = re.compile(r"blk\.(\d+)\.ffn_(gate_up|gate|up|down)(|_exps|_shexp)\.weight")
_ONE_EXPERT = re.compile(r"blk\.\d+\.ffn_up\.0\.weight")
_OTHER_MATRIX = re.compile(r"blk\.\d+\.ffn_(?!gate_inp|norm).*\.weight")
_PROJECTIONS: tuple[str, ...] = ("gate_up", "gate", "up")  # Before the activation, in order.
_PARTS = ({"gate", "up", "down"}, {"gate_up", "down"}, {"up", "down"})
# GGUF does not store the activation. Others have SiLU if they have a gate, and GELU if not.
_ACTIVATIONS = {"gelu": ("gemma", "grok"), "relu": ("smallthinker",), "relu2": ("nemotron", "arcee", "plm")}


@dataclass(frozen=True)
class FfnBlock:
    layer: int
    kind: str  # A key of SUFFIXES.
    matrices: dict[str, GgufTensor]  # By part, in the order that they run.
    top_k: int | None = None

    @property
    def experts(self) -> int:
        return self.matrices["down"].shape[0] if self.top_k else 1

    @property
    def gated(self) -> bool:
        return "gate" in self.matrices or "gate_up" in self.matrices

    def experts_read(self, tokens: int) -> int:
        """How many different ones the tokens choose, on average, if each chooses evenly and by itself."""
        return round(self.experts * (1 - (1 - (self.top_k or 1) / self.experts) ** tokens))

    def stages(self, tokens: int) -> list[FfnStage]:
        read, rows = self.experts_read(tokens), tokens * (self.top_k or 1)
        stage = partial(FfnStage, layer=self.layer, block=self.kind)
        found = [
            stage(
                part=part,
                type=matrix.type,
                shape=list(matrix.shape),
                bytes=matrix.size_bytes // self.experts * read,
                flops=2 * rows * matrix.shape[-2] * matrix.shape[-1],
                experts_read=read if self.top_k else None,
            )
            for part, matrix in self.matrices.items()
        ]
        width = self.matrices["down"].shape[-1]
        moved_bytes = 4 * rows * width * (3 if self.gated else 2)
        activation = stage(part=ACTIVATION, type="F32", shape=[rows, width], bytes=moved_bytes)
        return [*found[:-1], activation, found[-1]]


@dataclass(frozen=True)
class FeedForward:
    model: str
    architecture: str
    blocks: list[FfnBlock]  # Of the whole model, in order.
    activation: str
    activation_source: str
    warnings: list[ResultWarning] = field(default_factory=list)

    @property
    def layers(self) -> list[int]:
        return sorted({block.layer for block in self.blocks})

    def picked(self, layers: Sequence[int] | None) -> list[FfnBlock]:
        for layer in (layer for layer in layers or () if layer not in self.layers):
            raise KprofError(
                f"model {self.model} has no feed-forward block in layer {layer}: "
                f"`layers` may name {as_ranges(self.layers)}"
            )
        return [block for block in self.blocks if not layers or block.layer in layers]


def checked_block(model: str, layer: int, kind: str, found: dict[str, GgufTensor], top_k: object) -> FfnBlock:
    """Refuses whatever ggml would abort on, or would silently compute wrongly."""
    for matrix in found.values():
        if matrix.type_error:
            raise KprofError(f"model {model}: {matrix.name} {matrix.type_error}")
    shapes = ", ".join(f"{matrix.name} is {' x '.join(map(str, matrix.shape))}" for matrix in found.values())
    invalid = f"model {model}: the matrices of layer {layer} make no feed-forward block ({shapes})"
    rank = 3 if kind == "experts" else 2
    if set(found) not in _PARTS or any(len(m.shape) != rank or 0 in m.shape for m in found.values()):
        raise KprofError(invalid)
    *experts, hidden, width = found["down"].shape
    if set(found) == {"up", "down"} and found["up"].shape[-2] == 2 * width:  # As Phi-3 and GLM name it.
        found = {"gate_up": found["up"], "down": found["down"]}
    projections = {part: found[part] for part in _PROJECTIONS if part in found}
    if any(m.shape != (*experts, width * (1 + (p == "gate_up")), hidden) for p, m in projections.items()):
        raise KprofError(invalid)
    if not experts:
        return FfnBlock(layer, kind, {**projections, "down": found["down"]})
    if not isinstance(top_k, int) or not 1 <= top_k <= experts[0]:
        given = "does not say how many" if top_k is None else f"says that {top_k}"
        raise KprofError(f"model {model} has {experts[0]} experts, and {given} of them run for a token")
    return FfnBlock(layer, kind, {**projections, "down": found["down"]}, top_k)


def left_out_warnings(names: Iterable[str]) -> list[ResultWarning]:
    if not (names := sorted(names)):
        return []
    message = f"kprof does not run feed-forward matrices such as {names[0]} ({len(names):,} in all)"
    next_step = "The totals leave out their time. Time the whole step with `kind: llm` to include it."
    return [ResultWarning("left_out", message, next_step)]


def read_gguf(model: str, paths: Sequence[Path]) -> FeedForward:
    header = read_model(paths)
    architecture = header.architecture
    count, drafts, top_k = map(header.stated, ("block_count", "nextn_predict_layers", "expert_used_count"))
    kinds = list(SUFFIXES)
    found: dict[tuple[int, int], dict[str, GgufTensor]] = {}
    for tensor in header.tensors:
        if _ONE_EXPERT.fullmatch(tensor.name):
            raise KprofError(
                f"model {model} has a tensor for each expert ({tensor.name}), as early Mixtral files do, "
                "and llama.cpp has dropped that layout: use a newer file, or convert the model again"
            )
        if match := _TENSOR.fullmatch(tensor.name):
            found.setdefault((int(match[1]), list(SUFFIXES.values()).index(match[3])), {})[match[2]] = tensor
    # The last layers of some models only draft further tokens, and a plain step does not run them.
    end = count - drafts if isinstance(count, int) and isinstance(drafts, int) else None
    blocks = [
        checked_block(model, layer, kinds[kind], matrices, _of_layer(top_k, layer))
        for (layer, kind), matrices in sorted(found.items())
        if end is None or layer < end
    ]
    if not blocks:
        raise KprofError(
            f"model {model} ({architecture}) has no tensors named like blk.0.ffn_up.weight or "
            "blk.0.ffn_up_exps.weight: name a language model that has feed-forward blocks, "
            "not an adapter or a vision encoder"
        )
    known = (name for name, families in _ACTIVATIONS.items() if architecture.startswith(families))
    others = (t.name for t in header.tensors if len(t.shape) > 1 and _OTHER_MATRIX.fullmatch(t.name))
    return FeedForward(
        model,
        architecture,
        blocks,
        next(known, "silu" if blocks[0].gated else "gelu"),
        "assumed from the architecture",
        left_out_warnings(name for name in others if not _TENSOR.fullmatch(name)),
    )


def _of_layer(value: object, layer: int) -> object:
    return value[layer] if isinstance(value, list) and layer < len(value) else value
