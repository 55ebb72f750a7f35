"""Finds the files that a user's code reads and that no fingerprint covers."""

import contextlib
import importlib.util
import os
import re
import site
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from kprof.plan.environment import installed
from kprof.plan.fingerprint import PACKAGE
from kprof.plan.folders import stored_files

_LIST = "KPROF_OPENED"  # The file that collects the paths. A job's own workers inherit it.
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr", "/run", "/lib", "/opt/rocm", "/System", "/Library")
_COMPILER_CACHES = re.compile(r"/(\.triton|torchinductor_[^/]*|[^/]*\.(dist|egg)-info|[^/]*-packages)/")
# Libraries open these from native code, which raises no audit event.
_NATIVE = re.compile(r"""["']([^"'\n]{1,500}\.(?:safetensors|gguf|np[yz]|onnx|h5|parquet|pt|bin|so))["']""")


@contextlib.contextmanager
def watching_opens(watched: Iterable[Path]) -> Iterator[list[str]]:
    """Afterwards, the list holds what the code behind `note_opens` read, beside the `watched` files."""
    unwatched: list[str] = []
    started = time.time()
    with tempfile.NamedTemporaryFile(prefix="kprof-opened-") as listing:
        os.environ[_LIST] = listing.name
        try:
            yield unwatched
        finally:
            del os.environ[_LIST]
        opened = {Path(os.fsdecode(name)).resolve() for name in listing.read().split(b"\0") if name}
    if opened:
        opened -= {path.resolve() for path in (*watched, *stored_files())}
        inputs = (path for path in opened if path.is_file() and path.stat().st_mtime < started)
        unwatched += sorted(map(os.path.relpath, filter(_is_the_users, inputs)))


def note_opens(sources: Iterable[Path]) -> None:
    """Call it before running these files of a user's."""
    if listing := os.environ.get(_LIST):
        descriptor = _start_audit(listing)
        for source in sources:
            for name in _NATIVE.findall(source.read_text(errors="replace")):
                for folder in (Path.cwd(), source.parent.resolve()):
                    os.write(descriptor, os.fsencode(folder / name) + b"\0")


@cache
def _start_audit(listing: str) -> int:
    descriptor, seen = os.open(listing, os.O_WRONLY | os.O_APPEND), set[str]()

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_WRONLY:
            # An error here would be raised from the user's own call.
            with contextlib.suppress(OSError, ValueError, TypeError):
                name = str(Path(os.fsdecode(arguments[0])).absolute())
                name = importlib.util.source_from_cache(name) if name.endswith(".pyc") else name
                if name not in seen:
                    seen.add(name)
                    os.write(descriptor, os.fsencode(name) + b"\0")

    sys.addaudithook(audit)
    return descriptor


def _is_the_users(path: Path) -> bool:
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), str(PACKAGE)]
    libraries += [value for name, value in os.environ.items() if name.endswith("CACHE_DIR") and value]
    libraries += [place for places in installed().editables.values() for place in places]
    if _COMPILER_CACHES.search(str(path)) or any(path.is_relative_to(Path(p).resolve()) for p in libraries):
        return False
    return path.is_relative_to(Path.cwd()) or not any(map(path.is_relative_to, _SYSTEM))
