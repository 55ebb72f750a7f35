"""Finds the feed-forward matrices of a safetensors model, and plans the type that each will have."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kprof.errors import KprofError
from kprof.kinds.ffn.blocks import SUFFIXES, FeedForward, FfnBlock, checked_block, left_out_warnings
from kprof.models.checkpoint import SafeTensor, read_json, read_safetensors
from kprof.models.gguf_file import QUANT_SIZES, GgufTensor
from kprof.models.sizes import read_sizes
from kprof.records.warning import ResultWarning

_IN_LAYER = re.compile(r"(.*?)\b(?:layers|h|blocks)\.(\d+)\.(.*?)(?:\.weight)?")
_OTHER_TOWERS = re.compile("vis(ion|ual)|audio|encoder|mtp|projector")
_IN_FFN = re.compile(r"mlp|ffn|feed_forward|moe|experts|^fc[12]$|mixer\.(up|down)_proj")
_NO_MATMUL = re.compile(r"router|(\.|_)gate(\.wg)?$|bias$")
_PARTS = {
    **dict.fromkeys(("gate_proj", "w1"), "gate"),
    **dict.fromkeys(("up_proj", "w3", "c_fc", "fc1", "fc_in", "dense_h_to_4h"), "up"),
    **dict.fromkeys(("gate_up_proj", "input_linear"), "up"),  # Both halves, which the shape shows.
    **dict.fromkeys(("down_proj", "w2", "c_proj", "fc2", "fc_out", "dense_4h_to_h", "output_linear"), "down"),
}
_DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_ACTIVATION_KEYS = ("mlp_hidden_act", "hidden_activation", "hidden_act", "activation_function")
# llama.cpp's choice where a row is no multiple of 256. If that does not fit either, it takes F16.
_FALLBACKS = {
    **{"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"},
    **dict.fromkeys(("Q2_K", "Q3_K", "TQ1_0", "TQ2_0"), "Q4_0"),
    **dict.fromkeys(("IQ4_XS", "IQ3_S", "IQ3_XXS"), "IQ4_NL"),
}


@dataclass(frozen=True)
class SourceMatrix(SafeTensor):
    """The part of a tensor that is one matrix."""

    transposed: bool = False
    rows: tuple[int | None, int | None, int | None] = (None, None, None)  # Start, stop and step.

    @property
    def shape(self) -> tuple[int, ...]:
        *experts, rows, length = self.stored_shape
        rows, length = (length, rows) if self.transposed else (rows, length)
        return (*experts, len(range(rows)[slice(*self.rows)]), length)

    def pieces(self, weights: int) -> Iterator[NDArray[Any]]:
        """Its rows in order, about this many weights at a time, as they are stored."""
        data = np.memmap(self.path, _DTYPES[self.dtype], "r", self.offset, self.stored_shape)
        step = max(1, weights // self.shape[-1])
        for matrix in data.reshape(-1, *self.stored_shape[-2:]):
            rows = (matrix.T if self.transposed else matrix)[slice(*self.rows)]
            yield from (rows[start : start + step] for start in range(0, len(rows), step))


@dataclass(frozen=True)
class QuantisePlan:
    model: FeedForward
    sources: dict[str, list[SourceMatrix]]  # By planned matrix: one tensor, or one for each expert.


def as_float32(piece: NDArray[Any]) -> NDArray[np.float32]:
    if piece.dtype == np.uint16:  # bfloat16, which numpy lacks, is the upper half of a float32.
        return (piece.astype(np.uint32) << 16).view(np.float32)
    return piece.astype(np.float32)


def fitting_type(wanted: str, row_length: int) -> str:
    choices = (wanted, _FALLBACKS.get(wanted, "F16"), "F16")
    return next(name for name in choices if row_length % QUANT_SIZES[name][0] == 0)


def plan_weights(model: str, files: Sequence[Path], types: Mapping[str, str]) -> QuantisePlan:
    """Reads only the config and the files' headers."""
    config = read_json(next(path for path in files if path.name == "config.json"))
    sizes, shards = read_sizes(config), [path for path in files if path.suffix == ".safetensors"]
    if not shards:
        raise KprofError(f"model {model} has no safetensors weights: save it again with save_pretrained")
    if config.get("quantization_config") or config.get("quantization"):
        raise KprofError(f"model {model} is already quantised: name the original, or a GGUF file of it")
    found, unknown = _group_tensors(model, shards, sizes.layers)
    if not found:
        raise KprofError(
            f"model {model} ({sizes.model_type}) has no feed-forward matrices under a name that kprof "
            "knows: convert it with llama.cpp, and name the GGUF file"
        )
    blocks: list[FfnBlock] = []
    sources: dict[str, list[SourceMatrix]] = {}
    for (layer, kind), parts in found.items():
        matrices = {}
        for part, tensors in _in_ggml_layout(parts, sizes.hidden_size, sizes.model_type).items():
            shape = tensors[0].shape
            if any(tensor.shape != shape for tensor in tensors):
                raise KprofError(f"model {model}: the experts of layer {layer} differ in size")
            shape = (len(tensors), *shape) if kind == "experts" and len(shape) == 2 else shape
            name = f"blk.{layer}.ffn_{part}{SUFFIXES[kind]}.weight"
            matrices[part] = GgufTensor(name, fitting_type(types[part], shape[-1]), shape)
            sources[name] = tensors
        blocks.append(checked_block(model, layer, kind, matrices, sizes.top_k))
    warnings = [*_fallback_warnings(blocks, types), *left_out_warnings(unknown)]
    planned = FeedForward(model, sizes.model_type, blocks, *_activation(config, blocks), warnings)
    return QuantisePlan(planned, sources)


def _group_tensors(
    model: str, shards: Sequence[Path], layers: int | None
) -> tuple[dict[tuple[int, str], dict[str, list[SourceMatrix]]], list[str]]:
    """By layer and kind of block, then by part, with experts in order. And the names that fit nowhere."""
    by_key: dict[tuple[int, str, str, int], SourceMatrix] = {}
    unknown = []
    for tensor in (SourceMatrix(**vars(stored)) for shard in shards for stored in read_safetensors(shard)):
        match = _IN_LAYER.fullmatch(tensor.name)
        if not match or _OTHER_TOWERS.search(match[1]) or len(tensor.stored_shape) < 2:
            continue
        layer, rest = int(match[2]), match[3]
        if layer >= (layers or math.inf) or not _IN_FFN.search(rest) or _NO_MATMUL.search(rest):
            continue
        if not (part := _PARTS.get(rest.rpartition(".")[2])):
            unknown.append(tensor.name)
            continue
        if tensor.dtype not in _DTYPES:
            raise KprofError(
                f"model {model}: {tensor.name} is {tensor.dtype}, and kprof quantises only "
                f"{', '.join(_DTYPES)}: name the unquantised model, or a GGUF file of it"
            )
        if tensor.size_bytes != math.prod(tensor.stored_shape) * np.dtype(_DTYPES[tensor.dtype]).itemsize:
            raise KprofError(f"model {model}: the size of {tensor.name} does not match its shape")
        expert = re.search(r"experts\.(\d+)\.", rest)
        routed = "experts" if expert or len(tensor.stored_shape) == 3 else "ffn"
        key = layer, "shared_expert" if "share" in rest else routed, part, int(expert[1]) if expert else 0
        if (other := by_key.setdefault(key, tensor)) is not tensor:
            raise KprofError(
                f"model {model} has both {other.name} and {tensor.name} as a {part} matrix: "
                "convert it with llama.cpp, and name the GGUF file"
            )
    found: dict[tuple[int, str], dict[str, list[SourceMatrix]]] = {}
    for (layer, kind, part, _), tensor in sorted(by_key.items()):
        found.setdefault((layer, kind), {}).setdefault(part, []).append(tensor)
    return found, unknown


def _in_ggml_layout(
    parts: dict[str, list[SourceMatrix]], hidden: int | None, family: str
) -> dict[str, list[SourceMatrix]]:
    """With a row for each output, and with gate and up apart so that each can have its own type."""
    if "up" not in parts or "down" not in parts:
        return parts
    up, down = parts["up"][0].shape, parts["down"][0].shape
    if up[-2] == down[-1] == hidden and not up[-1] == down[-2] == hidden:  # As GPT-2 and Llama 4 store them.
        parts = {part: [replace(t, transposed=True) for t in tensors] for part, tensors in parts.items()}
    width = parts["down"][0].shape[-1]
    if "gate" in parts or parts["up"][0].shape[-2] != 2 * width:
        return parts
    halves = ((0, None, 2), (1, None, 2)) if family == "gpt_oss" else ((0, width, 1), (width, None, 1))
    gates, ups = ([replace(tensor, rows=rows) for tensor in parts["up"]] for rows in halves)
    return {"gate": gates, "up": ups, "down": parts["down"]}


def _activation(config: dict[str, Any], blocks: Sequence[FfnBlock]) -> tuple[str, str]:
    text = {**config, **(config.get("text_config") or {})}
    name = next((text[key] for key in _ACTIVATION_KEYS if isinstance(text.get(key), str)), "")
    if "gelu" in name or name in ("silu", "swish", "relu", "relu2"):
        return "gelu" if "gelu" in name else name.replace("swish", "silu"), "from config.json"
    return "silu" if blocks[0].gated else "gelu", f"in place of {name}" if name else "assumed"


def _fallback_warnings(blocks: Sequence[FfnBlock], types: Mapping[str, str]) -> Iterator[ResultWarning]:
    changed: dict[tuple[str, str, int], dict[str, None]] = {}
    for part, matrix in (item for block in blocks for item in block.matrices.items()):
        if matrix.type != types[part]:
            changed.setdefault((types[part], matrix.type, matrix.shape[-1]), {})[part] = None
    for (wanted, used, length), parts in changed.items():
        yield ResultWarning(
            code="fallback_type",
            message=f"{' and '.join(parts)} {'are' if len(parts) > 1 else 'is'} {used}, not {wanted}, "
            f"which needs rows of a multiple of {QUANT_SIZES[wanted][0]} and these have {length:,}",
            next_step="llama.cpp falls back in the same way. Set `weight_types` to time another type.",
        )
