"""kprof's folders, the names that it gives files there, and what of a user's folder a job can depend on."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import psutil

from kprof.plan.backends import BACKENDS
from kprof.records.run import CHANGED, LEDGER
from kprof.records.store import PARTIAL_FILES

RESULTS = Path("results")
REPORTS = Path("reports")
PROBES = RESULTS / "machine"
RUN_FILES = RESULTS / ".run"  # What one run needs, and no later one.
REMEASURE = RUN_FILES / "remeasure"  # Its time tells a task on any node which samples are too old.
_MIN_FREE_BYTES = 64 * 1024
JOURNALS = "sweeps"
_FOLDERS = (
    "sources",
    "machine",
    "profile",
    "quantise",
    "prune",
    "execute",
    "import_trace",
    "estimate_steps",
    "skip",
    JOURNALS,
)
_STORED_NAME = re.compile(
    rf"(({'|'.join(map(re.escape, BACKENDS))})-)?[0-9a-f]{{16}}\.(json|jsonl|log|done|pending|damaged|gguf)"
)
_NO_INPUTS = re.compile(r"__pycache__|\.(git|hg|snakemake|venv|hypothesis|ipynb_checkpoints|\w+_cache)")
# Children and compute nodes inherit it, so that all of them see a folder alike.
_UNWATCHED = "KPROF_UNWATCHED"


def stored_files() -> list[Path]:
    """Those of `results/` that kprof wrote. A user may keep others there."""
    found = (path for folder in _FOLDERS for path in (RESULTS / folder).glob("*"))
    return sorted(path for path in found if _is_kprofs(path.name) and path.is_file())


def _is_kprofs(name: str) -> bool:
    return bool(_STORED_NAME.fullmatch(name)) or fnmatch(name, PARTIAL_FILES)


def disk_problem() -> str | None:
    for folder in filter(Path.is_dir, (Path(), RESULTS, REPORTS)):
        try:
            with tempfile.TemporaryFile(dir=folder) as file:
                file.write(os.urandom(_MIN_FREE_BYTES))
        except OSError as error:
            return f"{folder.resolve()} cannot be written: {error.strerror}"
    return None


def unwatch_own_files(config: Path) -> None:
    """Leaves the config, and any file that takes this run's output, out of the folders that hold them."""
    files = [str(config.resolve())]
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            piped = os.getpgid(process.pid) == os.getpgrp() and process.name() == "tee"
            if piped or process.pid == os.getpid():
                files += [file.path for file in process.open_files() if piped or file.fd in (1, 2)]
    os.environ[_UNWATCHED] = "\n".join(files)


def files_below(root: Path) -> Iterator[Path]:
    """Through links, and without what kprof or another tool writes there."""
    unwatched = {*os.environ.get(_UNWATCHED, "").split("\n"), str(RESULTS.resolve() / ".lock")}
    stores = {(RESULTS / folder).resolve() for folder in _FOLDERS}
    outputs = {path.resolve() for path in (REPORTS, RUN_FILES, RESULTS / CHANGED)}

    def walk(folder: Path, above: set[Path]) -> Iterator[Path]:
        real = folder.resolve()
        for path in sorted(folder.iterdir()):
            if not path.is_dir():
                if str(real / path.name) not in unwatched and not (real in stores and _is_kprofs(path.name)):
                    yield path
            elif not (
                _NO_INPUTS.fullmatch(path.name)
                or path.resolve() in {*outputs, *above, real}
                or not os.access(path, os.R_OK | os.X_OK)
                or any((path / name).exists() for name in (LEDGER, "pyvenv.cfg"))
            ):
                yield from walk(path, {*above, real})

    return walk(root, set())
