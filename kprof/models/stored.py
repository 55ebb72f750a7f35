"""What a checkpoint's files hold, read from their headers alone."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def stored_types(folder: Path) -> Counter[str]:
    """Bytes by type. Empty for a checkpoint that is not in safetensors."""
    tensors: dict[str, Any] = {}
    for path in sorted(folder.glob("model*.safetensors")):
        with path.open("rb") as file:
            tensors |= json.loads(file.read(int.from_bytes(file.read(8), "little")))
    tensors.pop("__metadata__", None)
    found: Counter[str] = Counter()
    for tensor in tensors.values():
        start, end = tensor["data_offsets"]
        found[_TYPES.get(tensor["dtype"], tensor["dtype"])] += end - start
    return found


def commonest(types: Counter[str]) -> str | None:
    return next((name for name, _ in types.most_common(1)), None)
