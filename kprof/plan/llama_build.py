"""Finds a build of llama.cpp on disk: its library, the files with its kernels, and its headers."""

import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from kprof.errors import KprofError
from kprof.plan.environment import install_hint
from kprof.plan.host import read_or_empty

SUFFIX = ".dylib" if sys.platform == "darwin" else ".so"
LIBRARY = f"libllama{SUFFIX}"
_PROGRAMS = ("llama-bench", "llama-server", "llama-cli")
_BELOW = ("", "bin", "lib", "lib64", "build/bin")
_SYSTEM = ("/usr/local", "/opt/homebrew", "/usr")
_adopted: list[Path | None] = []


def library_in(folder: Path) -> Path | None:
    """`folder` holds it, or is a checkout, a build folder or an install prefix."""
    return next((path for below in _BELOW if (path := folder / below / LIBRARY).is_file()), None)


def find_library() -> Path | None:
    """The user's own build if there is one with headers, and otherwise that of llama-cpp-python."""
    if _adopted:
        return _adopted[0]
    found = list(filter(None, map(library_in, _folders())))
    return next(filter(_header_folders, found), next(iter(found), None))


def adopt_library(path: str | None) -> None:
    """A compute node must come to the login node's plan, whatever its own PATH and Python lead to."""
    _adopted[:] = [Path(path) if path and Path(path).is_file() else None]


def no_build_reason() -> str:
    return (
        "no llama.cpp was found: set `libllama` to a build with shared libraries, or put its llama-bench "
        f"on PATH. Or {install_hint('llama-cpp')}, which compiles one in several minutes"
    )


def library_files(library: Path) -> list[Path]:
    """The kernels are in ggml's libraries, so a rebuild may change only those."""
    folders = [library.parent]
    if library.resolve().parent != library.parent.resolve():
        folders.append(library.resolve().parent)
    beside = [path for one in folders for below in ("", "ggml/**/") for path in one.glob(f"{below}libggml*")]
    shared = sorted(path for path in beside if {".so", ".dylib"} & {*path.suffixes} and path.is_file())
    # Of libggml.so, libggml.so.1 and so on, the first is the one that kprof loads.
    return list({path.name.partition(".")[0]: path for path in (*reversed(shared), library)}.values())


def include_folders(library: Path) -> list[Path]:
    if folders := _header_folders(library):
        return folders
    raise KprofError(
        f"{library} has no llama.h and ggml.h with it, and kprof compiles its callback against them. Copy "
        f"include/*.h and ggml/include/*.h from the source of the same release into {library.parent}/include"
    )


def _folders() -> Iterator[Path]:
    for program in map(Path, filter(None, map(shutil.which, _PROGRAMS))):
        for folder in (program.absolute().parent, program.resolve().parent):
            yield from (folder, folder.parent)
    for variable in ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"):
        yield from map(Path, filter(None, os.environ.get(variable, "").split(os.pathsep)))
    yield from map(Path, _SYSTEM)
    if (package := importlib.util.find_spec("llama_cpp")) and package.origin:
        yield Path(package.origin).parent


def _header_folders(library: Path) -> list[Path]:
    """Only places that belong to this build: another version's structs have another layout."""
    for folder in (library.absolute().parent, library.resolve().parent):
        cmake_cache = read_or_empty(folder.parent / "CMakeCache.txt")
        roots = [*map(Path, re.findall(r"^llama\.cpp_SOURCE_DIR:STATIC=(.+)$", cmake_cache, re.M)), folder]
        if folder.name in ("bin", "lib", "lib64") or folder.parent.name == "lib":
            # An install prefix; then a checkout above build/bin, or the folder that pip installs into.
            roots += folder.parents[:2]
        for root in roots:
            found = [root / "include", root / "ggml/include"]
            if (found[0] / "llama.h").is_file() and any((one / "ggml.h").is_file() for one in found):
                return found
    return []
