"""What a checkpoint's files hold, read from their headers alone."""

from collections import Counter
from pathlib import Path
from typing import Any

from kprof.models.checkpoint import safetensors_header

_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def stored_types(folder: Path) -> Counter[str]:
    """Bytes by type. Empty for a checkpoint that is not in safetensors."""
    tensors: dict[str, Any] = {}
    for path in sorted(folder.glob("model*.safetensors")):
        tensors |= safetensors_header(path)[0]
    found: Counter[str] = Counter()
    for tensor in tensors.values():
        start, end = tensor["data_offsets"]
        found[_TYPES.get(tensor["dtype"], tensor["dtype"])] += end - start
    return found


def commonest(types: Counter[str]) -> str | None:
    return next((name for name, _ in types.most_common(1)), None)
