"""The content of editable installs, whose version says nothing about their code."""

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from kprof.plan.environment import canonical, installed

_CODE = {".py", ".so", ".dylib", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".metal", ".json"}
_HASHED_BYTES = 4 * 2**20  # A larger file is a built library, and goes by its size and time.
_IMPORT = re.compile(rb"^[ \t]*(?:import|from)[ \t]+(\w+)", re.MULTILINE)


def editable_digests(distributions: Iterable[str], fresh: bool = False) -> dict[str, str]:
    """Of each editable install among these, or that they require, or that such an install imports."""
    environment = installed()
    if not environment.editables:
        return {}
    owners = {Path(path).stem: name for name, paths in environment.editables.items() for path in paths}
    pending, seen, found = [canonical(name) for name in distributions], set(), {}
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        pending += environment.requires.get(name, [])
        if name in environment.editables:
            found[name], imports = (_read.__wrapped__ if fresh else _read)(*environment.editables[name])
            pending += [owners[module] for module in imports if module in owners]
    return found


@cache
def _read(*roots: str) -> tuple[str, set[str]]:
    """The digest of the code under these paths, and the modules that it imports."""
    hashed, imports = hashlib.sha256(), set[str]()
    for root in map(Path, roots):
        for path in sorted([root, *root.rglob("*")]):
            if path.suffix not in _CODE or not path.is_file():
                continue
            stat = path.stat()
            large = stat.st_size > _HASHED_BYTES
            content = f"{stat.st_size} {stat.st_mtime_ns}".encode() if large else path.read_bytes()
            hashed.update(bytes(path.relative_to(root.parent)) + hashlib.sha256(content).digest())
            if path.suffix == ".py":
                imports |= {name.decode() for name in _IMPORT.findall(content)}
    return hashed.hexdigest()[:12], imports
