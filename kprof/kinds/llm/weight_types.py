"""The types of a checkpoint's weights, read from the files' headers alone."""

from collections import Counter
from pathlib import Path

from kprof.models.checkpoint import read_safetensors

_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def stored_types(folder: Path) -> Counter[str]:
    """Bytes by type. Empty for a checkpoint that is not in safetensors."""
    paths = sorted(folder.glob("model*.safetensors"))
    found: Counter[str] = Counter()
    for tensor in {tensor.name: tensor for path in paths for tensor in read_safetensors(path)}.values():
        found[_TYPES.get(tensor.dtype, tensor.dtype)] += tensor.size_bytes
    return found


def commonest(types: Counter[str]) -> str | None:
    return max(types, key=types.__getitem__, default=None)
