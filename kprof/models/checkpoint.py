"""Which files of a model are needed, and whether they are whole."""

import json
import re
from collections.abc import Callable, Collection, Sequence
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
)
_VOCABULARY = ("vocab.json", "vocab.txt", "merges.txt", "spiece.model", "tokenizer.model", "tiktoken.model")
# In order of preference. A repository often holds the same weights several times over.
_WEIGHTS = (
    "model.safetensors.index.json",
    "model.safetensors",
    "pytorch_model.bin.index.json",
    "pytorch_model.bin",
)
DENOISERS = ("unet/config.json", "transformer/config.json", "config.json")
SCHEDULERS = ("scheduler/scheduler_config.json", "scheduler_config.json")


class Damaged(KprofError):
    """A file of the model is cut off, or is not what its name says."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name, self.problem = name, problem

    def __str__(self) -> str:
        return f"{self.name} {self.problem}"


def needed_files(model: str, names: Collection[str], path_of: Callable[[str], Path], code: bool) -> list[str]:
    """The config, the tokenizer and one copy of the weights. `path_of` is asked only for a shard index."""
    if (held := _gguf_models(names)) and not any(name in names for name in _WEIGHTS):
        raise KprofError(
            f"model {model} holds only GGUF weights, which `kind: ffn` reads: "
            f"there, set `file` to one of {', '.join(held)}"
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
    held, word = _gguf_models(names), wanted.lower()

    def spellings(name: str) -> list[str]:
        whole = [each.lower() for each in (*gguf_splits(name), SPLIT.sub("", name))]
        return [*whole, *(each.rpartition("/")[2] for each in whole)]

    weights = [name for name in held if "mmproj" not in name.lower()]  # Those are vision encoders.
    ending = re.compile(rf"(^|[-_.]){re.escape(word)}\.gguf$")
    found = (
        ([gguf_splits(wanted)[0]] if wanted in names else [])
        or [name for name in held if word in spellings(name)]
        or [name for name in weights if any(fnmatch(s, word) or ending.search(s) for s in spellings(name))]
    )
    if not held and not found:
        raise KprofError(f"model {model} holds no GGUF file: leave out `file`, and kprof quantises it")
    if len(found) != 1:
        raise KprofError(
            f"model {model} has {len(found) or 'no'} GGUF files that match '{wanted}': "
            f"set `file` to one of {', '.join(found or held)}"
        )
    splits = gguf_splits(found[0])
    for absent in (name for name in splits if name not in names):
        raise Damaged(absent, f"is missing, of {len(splits)} splits")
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
            raise Damaged(found[0], f"lists {absent[0]}, which is missing" if absent else "lists no weights")
        else:
            weights += shards
    return weights


def check_whole(path: Path) -> None:
    if path.suffix == ".json":
        read_json(path)
    elif path.suffix == ".safetensors":
        safetensors_header(path)


def safetensors_header(path: Path) -> tuple[dict[str, Any], int]:
    """Each tensor's entry, and the place in the file that their offsets count from."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        try:
            header = json.loads(file.read(start - 8) if start <= size else b"")
            tensors = {name: entry for name, entry in header.items() if name != "__metadata__"}
            whole = start + max((entry["data_offsets"][1] for entry in tensors.values()), default=0)
        except (ValueError, AttributeError, LookupError, TypeError):
            raise Damaged(path.name, "is cut off, or is a Git LFS pointer, not the weights") from None
    if size < whole:
        raise Damaged(path.name, f"is cut off at {size:,} of {whole:,} bytes")
    return tensors, start


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except ValueError as error:
        raise Damaged(path.name, f"is not valid JSON ({error})") from None
    if not isinstance(data, dict):
        raise Damaged(path.name, "is not a JSON object")
    return data


def remote_code_error(model: str) -> KprofError:
    return KprofError(
        f"model {model} needs to run Python code of its own. Read that code, and if you trust it, "
        "set `trust_remote_code: true` in the experiment"
    )
