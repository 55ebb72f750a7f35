"""What is installed: in this Python, or in another machine's as its probe listed it. Imports none of it."""

import importlib.util
import json
import platform
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from kprof.records.machine import Inventory


class _Here:
    """An Inventory of this Python, each part read when it is first asked for."""

    python = platform.python_version()

    @cached_property
    def _folders(self) -> dict[str, Path]:
        found = (info for entry in reversed(sys.path) for info in Path(entry).glob("*.*-info"))
        return {canonical(info.stem.partition("-")[0]): info for info in found}

    @cached_property
    def versions(self) -> dict[str, str]:
        """From the folders' names where they say it: parsing all the metadata would slow every rerun."""
        return {
            name: (info.suffix == ".dist-info" and info.stem.partition("-")[2])
            or metadata.PathDistribution(info).version
            or "unknown"
            for name, info in self._folders.items()
        }

    @cached_property
    def editables(self) -> dict[str, list[str]]:
        """kprof is left out: the fingerprints follow its source module by module."""
        names = (name for name in self._folders if self.origin(name).get("dir_info", {}).get("editable"))
        return {name: _source_paths(self._folders[name], name) for name in names if name != "kprof"}

    @cached_property
    def providers(self) -> dict[str, list[str]]:
        found = {module: list(names) for module, names in metadata.packages_distributions().items()}
        return found | {Path(path).stem: [name] for name, paths in self.editables.items() for path in paths}

    @cached_property
    def requires(self) -> dict[str, list[str]]:
        stated = {
            name: metadata.PathDistribution(info).requires or [] for name, info in self._folders.items()
        }
        return {
            name: [canonical(re.split(r"[^\w.-]", line)[0]) for line in lines if "extra ==" not in line]
            for name, lines in stated.items()
        }

    def origin(self, name: str) -> dict[str, Any]:
        """Where pip took a distribution from, if not from an index."""
        try:
            return dict(json.loads((self._folders[name] / "direct_url.json").read_bytes()))
        except (KeyError, OSError, ValueError):
            return {}


_HERE = _Here()
_OTHER: ContextVar[Inventory | None] = ContextVar("inventory", default=None)


def installed() -> Inventory | _Here:
    return _OTHER.get() or _HERE


@contextmanager
def installed_as(inventory: Inventory | None) -> Iterator[None]:
    """Inside, questions about what is installed are about that Python. None is this one."""
    token = _OTHER.set(inventory)
    try:
        yield
    finally:
        _OTHER.reset(token)


def take_inventory() -> Inventory:
    return Inventory(**{name: getattr(_HERE, name) for name in Inventory.model_fields})


def canonical(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()


def install_hint(extra: str) -> str:
    """The command that adds an extra to kprof, from wherever this kprof was installed."""
    origin = _HERE.origin("kprof")
    if not origin or origin.get("dir_info", {}).get("editable"):
        return f"run `pip install -c constraints.txt -e '.[{extra}]'` in kprof's folder"
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # An older pip refuses such a URL without a host.
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"run `pip install {shlex.quote(f'kprof[{extra}] @ {url}')}`"


def _source_paths(info: Path, name: str) -> list[str]:
    """The packages and modules of an editable install. Each build tool leaves another trace of them."""
    distribution = metadata.PathDistribution(info)
    modules = {*(distribution.read_text("top_level.txt") or "").split(), name.replace("-", "_")}
    for file in (file for file in distribution.files or [] if file.suffix == ".pth"):
        lines = [line for line in file.read_text().splitlines() if line.startswith("/")]
        for folder in map(Path, lines):
            modules |= {path.parent.name for path in folder.glob("*/__init__.py")}
            modules |= {path.stem for path in folder.glob("*.py")}
    specs = (
        importlib.util.find_spec(m) for m in modules - {"setup", "conftest", "tests"} if m.isidentifier()
    )
    places = (spec.submodule_search_locations or [spec.origin or ""] for spec in specs if spec)
    return sorted(place for some in places for place in some if place and Path(place).exists())
