"""Digests of everything that a result depends on: values, source code and installed libraries."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from kprof.errors import KprofError
from kprof.plan.editables import editable_digests
from kprof.plan.environment import canonical, installed

PACKAGE = Path(__file__).resolve().parent.parent
_REGISTRY = PACKAGE / "kinds" / "__init__.py"  # Adding a kind changes no other kind's results.
_IMPORT = re.compile(r"^ *(?:from ((?:kprof\b|\.)[\w.]*) )?import (\([^)]*|.*)", re.MULTILINE)


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def source_digest(modules: Iterable[str], data: Iterable[str] = ()) -> str:
    """Covers these kprof modules, all of kprof that they import, and the package files matching `data`.

    A module that is reached by name through a table is not followed, so that an edit to one backend or
    kernel leaves the others' results alone. Name it in `modules`. A name, an import or a glob that leads
    nowhere is an error: the code that it stood for would otherwise change unseen.
    """
    return _source_digest(tuple(modules), tuple(data))


@cache
def _source_digest(modules: tuple[str, ...], data: tuple[str, ...]) -> str:
    files = import_closure(modules)
    for pattern in data:
        if not (matches := {path for path in PACKAGE.glob(pattern) if path.is_file()}):
            raise KprofError(f"no file of kprof matches '{pattern}', which a fingerprint must cover")
        files |= matches
    return digest({str(path.relative_to(PACKAGE)): _file_digest(path) for path in files})


def edited_source(modules: Iterable[str]) -> list[str]:
    """The files behind these modules that have changed since this process first took their digest."""
    files = import_closure(modules)
    return sorted(str(path) for path in files if _file_digest.__wrapped__(path) != _file_digest(path))


def import_closure(modules: Iterable[str]) -> set[Path]:
    """Each may be written `module:function`."""
    pending, found = _resolved(modules, "a fingerprint names"), set()
    while pending:
        if (path := pending.pop()) not in found and path != _REGISTRY:
            found.add(path)
            pending += _imports(path)
    return found


def versions(distributions: Collection[str], fresh: bool = False) -> dict[str, str]:
    """The versions of those that are installed, and Python's. An editable install's includes its content."""
    found = {name: version for name in distributions if (version := installed_version(name))}
    edited = editable_digests(distributions, fresh)
    found |= {name: f"{installed_version(name)} (editable, {content})" for name, content in edited.items()}
    return {"python": installed().python, **found}


def installed_version(distribution: str) -> str | None:
    return installed().versions.get(canonical(distribution))


def _resolved(modules: Iterable[str], user: str) -> list[Path]:
    """The files of those that are kprof's."""
    files = {name: _module_file(name) for name in modules if name.startswith(f"{PACKAGE.name}.")}
    for name in (name for name, path in files.items() if not path):
        raise KprofError(f"{user} {name}, which does not exist")
    return list(filter(None, files.values()))


@cache
def _module_file(module: str) -> Path | None:
    base = PACKAGE.joinpath(*module.partition(":")[0].split(".")[1:])
    return next((path for path in (base.with_suffix(".py"), base / "__init__.py") if path.is_file()), None)


@cache
def _imports(path: Path) -> list[Path]:
    """By pattern: parsing the whole package would take a large part of a rerun's time."""
    files, package = [], ".".join(path.parent.relative_to(PACKAGE.parent).parts)
    for written, listed in _IMPORT.findall(re.sub(r"#.*", "", path.read_text(encoding="utf-8"))):
        module, words = written and resolve_name(written, package), re.findall(r"[\w.]+", listed)
        files += _resolved([module] if module else words, f"{path} imports")
        # What is imported from a package may be a module of it, or any other name.
        files += filter(None, (_module_file(f"{module}.{word}") for word in words if module))
    return files


@cache
def _file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
