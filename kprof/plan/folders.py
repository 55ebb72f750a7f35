"""kprof's folders, the names that it gives files there, and what of a user's folder a job can depend on."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

from kprof.records.run import CHANGED, LEDGER

RESULTS = Path("results")
REPORTS = Path("reports")
PROBES = RESULTS / "machine"
RUN_FILES = RESULTS / ".run"  # What one run needs, and no later one.
_LEAST_FREE_BYTES = 64 * 1024
_STORED_NAME = re.compile(r"([\w.]+-)?[0-9a-f]{16}\.(json|jsonl|log|done|pending|damaged|gguf)")
_NO_INPUTS = re.compile(r"__pycache__|\.(git|hg|snakemake|venv|hypothesis|ipynb_checkpoints|\w+_cache)")
# Children and compute nodes inherit it, so that all of them see a folder alike.
_UNWATCHED = "KPROF_UNWATCHED"


def stored_files() -> list[Path]:
    """Those of `results/` that kprof wrote. A user may keep others there."""
    return sorted(
        path for path in RESULTS.glob("*/*") if _STORED_NAME.fullmatch(path.name) and path.is_file()
    )


def disk_problem() -> str | None:
    for folder in filter(Path.is_dir, (Path(), RESULTS, REPORTS)):
        try:
            with tempfile.TemporaryFile(dir=folder) as file:
                file.write(os.urandom(_LEAST_FREE_BYTES))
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
    unwatched = set(os.environ.get(_UNWATCHED, "").split("\n"))
    results, seen = RESULTS.resolve(), {path.resolve() for path in (REPORTS, RUN_FILES, RESULTS / CHANGED)}
    seen = seen - {root.resolve()}
    for folder, folders, names in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        if real in seen or (Path(folder) != root and {LEDGER, "pyvenv.cfg"} & set(names)):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _NO_INPUTS.fullmatch(name))
        for name in names:
            stored = results in (real, real.parent) and (name[0] == "." or _STORED_NAME.fullmatch(name))
            if not stored and str(real / name) not in unwatched:
                yield Path(folder, name)
