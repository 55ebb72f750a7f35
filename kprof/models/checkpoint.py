"""Which files of a model are needed, and whether they are complete."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from kprof.errors import KprofError
from kprof.plan.sources import SPLIT, gguf_splits

_SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "hf_quant_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
)
_VOCABULARY = ("vocab.json", "vocab.txt", "merges.txt", "spiece.model", "tokenizer.model", "tiktoken.model")
# In order of preference. A repository often holds the same weights several times over.
_WEIGHTS = (
    "model.safetensors.index.json",
    "model.safetensors",
    "pytorch_model.bin.index.json",
    "pytorch_model.bin",
)
_ADAPTER = "adapter_config.json"
DENOISERS = ("unet/config.json", "transformer/config.json", "config.json")
SCHEDULERS = ("scheduler/scheduler_config.json", "scheduler_config.json")


class DamagedFile(KprofError):
    """A file of the model is cut off, or is not what its name says."""


class OtherFormat(KprofError):
    """The model's weights are GGUF where they should not be, or the reverse."""


@dataclass(frozen=True)
class SafeTensor:
    """A tensor of a safetensors file."""

    name: str
    path: Path
    offset: int
    size_bytes: int
    dtype: str
    stored_shape: tuple[int, ...]


def needed_files(model: str, names: Collection[str], path_of: Callable[[str], Path], code: bool) -> list[str]:
    """The config, the tokenizer and one copy of the weights. `path_of` is asked only for small JSON files."""
    if _ADAPTER in names and not any(name in names for name in _WEIGHTS):
        adapter = read_json(path_of(_ADAPTER))  # As PEFT writes it, or as mlx-lm does.
        base = adapter.get("base_model_name_or_path") or adapter.get("model")
        raise KprofError(
            f"model {model} is an adapter for {base or 'a model that it does not name'}, not a whole model. "
            f"Once merged, a LoRA adapter costs what its base does: write `model: {base or 'BASE'}`"
        )
    if (ggufs := _gguf_models(names)) and not any(name in names for name in _WEIGHTS):
        raise OtherFormat(
            f"model {model} holds only GGUF weights ({', '.join(ggufs)}). Name a safetensors model"
        )
    if "config.json" not in names:
        raise KprofError(f"model {model} has no config.json: name a transformers or MLX checkpoint")
    weights = _weight_files(model, _WEIGHTS, names, path_of)
    tokenizer = (
        ["tokenizer.json"] if "tokenizer.json" in names and not code else ["tokenizer.json", *_VOCABULARY]
    )
    extra = [name for name in names if code and "/" not in name and name.endswith((".py", ".tiktoken"))]
    return [name for name in (*_SMALL_FILES, *tokenizer, *extra, *weights) if name in names]


def denoiser_files(model: str, names: Collection[str], path_of: Callable[[str], Path]) -> list[str]:
    """Of a diffusers model or pipeline: the denoiser and the noise schedule, and no encoder or decoder."""
    config = next((name for name in DENOISERS if name in names), None)
    if not config:
        raise KprofError(f"model {model} has none of {', '.join(DENOISERS)}: name a diffusers model")
    stem = config.replace("config.json", "diffusion_pytorch_model")
    choices = [stem + ending for ending in (".safetensors.index.json", ".safetensors", ".bin")]
    schedule = [name for name in SCHEDULERS if name in names][:1]
    return [config, *schedule, *_weight_files(model, choices, names, path_of)]


def gguf_files(model: str, wanted: str, names: Collection[str]) -> list[str]:
    """Every split of the one GGUF model that `wanted` picks: by name, by glob, or by an ending (Q4_K_M)."""
    ggufs, word = _gguf_models(names), wanted.lower()

    def spellings(name: str) -> list[str]:
        whole = [each.lower() for each in (*gguf_splits(name), SPLIT.sub("", name))]
        return [*whole, *(each.rpartition("/")[2] for each in whole)]

    weights = [name for name in ggufs if "mmproj" not in name.lower()]  # Those are vision encoders.
    ending = re.compile(rf"(^|[-_.]){re.escape(word)}\.gguf$")
    found = (
        ([gguf_splits(wanted)[0]] if wanted in names else [])
        or [name for name in ggufs if word in spellings(name)]
        or [name for name in weights if any(fnmatch(s, word) or ending.search(s) for s in spellings(name))]
    )
    if not ggufs and not found:
        raise OtherFormat(
            f"model {model} holds no GGUF file. Make one with llama.cpp's convert_hf_to_gguf.py"
        )
    if len(found) != 1:
        raise KprofError(
            f"model {model} has {len(found) or 'no'} GGUF files that match '{wanted}': "
            f"set `file` to one of {', '.join(found or ggufs)}"
        )
    splits = gguf_splits(found[0])
    for absent in (name for name in splits if name not in names):
        raise DamagedFile(f"{absent} is missing, of {len(splits)} splits")
    return splits


def _gguf_models(names: Collection[str]) -> list[str]:
    """Each by its first split."""
    visible = (name for name in names if not name.rpartition("/")[2].startswith("."))
    return sorted({gguf_splits(name)[0] for name in visible if name.lower().endswith(".gguf")})


def _weight_files(
    model: str, choices: Sequence[str], names: Collection[str], path_of: Callable[[str], Path]
) -> list[str]:
    found = [name for name in choices if name in names]
    if not found:
        raise KprofError(
            f"model {model} has no weights (none of {', '.join(choices)}): "
            "finish downloading it and run again, or name another model"
        )
    weights = [found[0]]
    if found[0].endswith(".json"):
        listed = read_json(path_of(found[0])).get("weight_map", {})
        shards = sorted({str(Path(found[0]).parent / name) for name in listed.values()})
        absent = [shard for shard in shards if shard not in names]
        if (absent or not shards) and choices[1] in names:
            weights = [choices[1]]  # Converters copy the source's index beside their one file.
        elif absent or not shards:
            raise DamagedFile(
                f"{found[0]} lists " + (f"{absent[0]}, which is missing" if absent else "no weights")
            )
        else:
            weights += shards
    return weights


def read_safetensors(path: Path) -> list[SafeTensor]:
    """From the header alone. Also checks that every tensor ends within the file."""
    size, tensors = path.stat().st_size, []
    with path.open("rb") as file:
        base = 8 + int.from_bytes(file.read(8), "little")
        try:
            for name, entry in json.loads(file.read(base - 8) if base <= size else b"").items():
                if name != "__metadata__":
                    (start, end), shape = entry["data_offsets"], tuple(entry["shape"])
                    tensors.append(SafeTensor(name, path, base + start, end - start, entry["dtype"], shape))
        except (ValueError, AttributeError, LookupError, TypeError):
            raise DamagedFile(f"{path.name} is cut off, or is a Git LFS pointer, not the weights") from None
    check_length(path, max((tensor.offset + tensor.size_bytes for tensor in tensors), default=0))
    return tensors


def check_length(path: Path, expected_bytes: int) -> None:
    if (size := path.stat().st_size) < expected_bytes:
        raise DamagedFile(f"{path.name} is cut off at {size:,} of {expected_bytes:,} bytes")


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except ValueError as error:
        raise DamagedFile(f"{path.name} is not valid JSON ({error})") from None
    if not isinstance(data, dict):
        raise DamagedFile(f"{path.name} is not a JSON object")
    return data
