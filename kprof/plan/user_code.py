"""A user's `file.py:object`: what it depends on, found without running it, and how it is loaded."""

import ast
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from kprof.errors import KprofError, nearest
from kprof.plan.environment import canonical, installed
from kprof.plan.fingerprint import installed_version
from kprof.plan.opened import note_opens
from kprof.plan.python_path import CONFIGURED_PATH, path_entries


@dataclass(frozen=True)
class UserObject:
    file: Path
    name: str

    @classmethod
    def parse(cls, reference: str) -> Self:
        """Raises ValueError unless the reference is well formed and its file is there."""
        file, _, name = reference.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise ValueError(f"expected file.py:object, not '{reference}'")
        if not Path(file).is_file():
            raise ValueError(f"there is no file {file}")
        return cls(Path(file), name)

    def files(self) -> list[Path]:
        """The file, and the modules beside it that it imports, at any depth."""
        return _closure(self.file)[0]

    def libraries(self) -> list[str]:
        """The installed distributions that those files import."""
        return sorted({name for module in _closure(self.file)[1] for name in _distributions(module)})

    def load(self) -> object:
        """Runs the file as `python file.py` would find its imports, but not as `__main__`."""
        note_opens(self.files())
        root, module_name = _import_root(self.file)
        if "." not in module_name and module_name in {*sys.modules, *sys.stdlib_module_names}:
            module_name = (
                f"_user_{module_name}"  # A `kprof.py` or a `random.py` must not replace its namesake.
            )
        # Another checkout that the config puts on the path comes before the one that holds this file.
        first = path_entries(os.environ, CONFIGURED_PATH)
        sys.path[:0] = dict.fromkeys([*first, str(self.file.parent.resolve()), str(root.resolve())])
        # Bytecode is reused if the size and the second match, which a quick edit can leave as they were.
        sys.dont_write_bytecode = True
        spec = importlib.util.spec_from_file_location(module_name, self.file.resolve())
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except (Exception, SystemExit) as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == spec.origin]
            line = f", line {frames[-1].lineno}" if frames else ""
            raise KprofError(f"{self.file}{line}: {type(error).__name__}: {error}") from error
        if not hasattr(module, self.name):
            public = [name for name in vars(module) if not name.startswith("_")]
            raise KprofError(f"{self.file} defines no '{self.name}'. {nearest(self.name, public)}")
        return getattr(module, self.name)


def _import_root(file: Path) -> tuple[Path, str]:
    """The folder above the file's package, if it is in one, and the file's module name from there."""
    folder, parts = file.parent, [file.stem]
    while (folder / "__init__.py").is_file() and folder.resolve().name.isidentifier():
        folder, parts = folder / "..", [folder.resolve().name, *parts]
    return folder, ".".join(parts)


@cache
def _closure(file: Path) -> tuple[list[Path], list[str]]:
    roots = [file.parent, _import_root(file)[0]]
    pending, found, foreign = [file], dict[Path, Path](), set()
    while pending:
        path = pending.pop()
        if found.setdefault(path.resolve(), path) is not path:
            continue
        for level, parts in _imports(path):
            bases = [path.parent.joinpath(*[".."] * (level - 1))] if level else roots
            local = [module for base in bases for module in _modules_along(base, parts)]
            pending += [module for module in local if module.resolve() not in found]
            if not local and not level and parts[0] not in {*sys.stdlib_module_names, "kprof"}:
                foreign.add(parts[0])
    return sorted(found.values()), sorted(foreign)


def _imports(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each import's leading dots and dotted name."""
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return  # Loading it reports that, and mending it changes the file.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = node.module.split(".") if node.module else []
            yield from ((node.level, [*package, alias.name]) for alias in node.names)


def _modules_along(base: Path, parts: list[str]) -> Iterator[Path]:
    """Importing `a.b` runs `a` too."""
    for part in parts:
        yield from (path for path in (base / f"{part}.py", base / part / "__init__.py") if path.is_file())
        base /= part


def _distributions(module: str) -> list[str]:
    # Listing the providers is slow, so it is left to a module that is not named as its distribution is.
    names = [module] if installed_version(module) else installed().providers.get(module, [])
    return [canonical(name) for name in names]
