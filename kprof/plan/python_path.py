"""The code on a job's `PYTHONPATH`, such as another checkout, which a result depends on like its source."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from kprof.plan.code_content import CODE_SUFFIXES, code_content
from kprof.plan.folders import files_below

# Tells a job's processes which entries the config set, and not the shell.
CONFIGURED_PATH = "KPROF_PYTHONPATH"


def path_entries(variables: Mapping[str, str], name: str = "PYTHONPATH") -> list[str]:
    return [entry for entry in variables.get(name, "").split(os.pathsep) if entry]


def code_files(entry: str) -> list[Path]:
    """Not data files: the folder may be the one that a run works in."""
    root = Path(entry)
    if not root.is_dir():
        return [root] if root.is_file() else []  # An archive.
    return [path for path in files_below(root) if path.suffix in CODE_SUFFIXES and path.is_file()]


@cache  # A file that changes in the middle of a run must not move that run's paths.
def code_digest(entry: str) -> str:
    hashed = hashlib.sha256()
    for path in code_files(entry):
        hashed.update(bytes(path.relative_to(entry)) + hashlib.sha256(code_content(path)).digest())
    return hashed.hexdigest()[:16]


def edited_entries(entries: Iterable[str]) -> list[str]:
    """Those whose code has changed since this process first took their digest."""
    return [entry for entry in entries if code_digest.__wrapped__(entry) != code_digest(entry)]
