"""The content of editable installs, whose version says nothing about their code."""

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from kprof.plan.code_content import CODE_SUFFIXES, code_content
from kprof.plan.environment import canonical, installed

_CODE = {*CODE_SUFFIXES, ".json"}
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
            content = code_content(path)
            hashed.update(bytes(path.relative_to(root.parent)) + hashlib.sha256(content).digest())
            if path.suffix == ".py":
                imports |= {name.decode() for name in _IMPORT.findall(content)}
    return hashed.hexdigest()[:12], imports
