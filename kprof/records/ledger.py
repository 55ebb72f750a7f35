"""Which files of a `reports/` folder kprof wrote. It replaces or deletes no others."""

import contextlib
import hashlib
import json
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from kprof.errors import KprofError
from kprof.records.answer import ANSWER
from kprof.records.run import CHANGED, COMPARISON, COMPARISON_TABLE, INDEX, LEDGER, PAGE, STAMPS, SUMMARY, Run
from kprof.records.store import encode, unwritable, write_bytes_atomically
from kprof.records.tables import table_files
from kprof.redaction import printable

_END = "end"


def overview_files() -> list[str]:
    """Those that speak for the whole run. The index is last."""
    return [PAGE, SUMMARY, ANSWER, COMPARISON, COMPARISON_TABLE, *table_files(), INDEX]


class Ledger:
    """Its file has a line with the digest of each write. The line goes first, so a kill loses none."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / LEDGER
        self._digests: dict[str, list[str]] = {}  # Of each version that may be on disk, the newest last.
        self._listed = self._path.is_file()
        lines = self._path.read_bytes().splitlines() if self._listed else []
        for line in lines:
            with contextlib.suppress(ValueError, TypeError):
                name, digest = json.loads(line)
                if _is_inside(name):
                    self._digests.setdefault(name, []).append(digest)
        # A damaged ledger, or a stamp, shows that the folder is kprof's, and not which files are.
        self._damaged = _END.encode() not in lines if self._listed else (folder / STAMPS).is_dir()
        if (self._damaged or not self._listed) and (names := _indexed_files(folder)):
            written = max(path.stat().st_mtime for path in (folder / INDEX, *folder.glob(f"{STAMPS}/*")))
            for name in names:  # One that is newer than the run's end has been edited since.
                digest = self._digest(name) if (folder / name).stat().st_mtime <= written else "unknown"
                self._digests.setdefault(name, [digest])
            self._damaged = self._listed

    def intact(self) -> bool:
        """Whether every file is as it was last written."""
        whole = self._listed and not self._damaged
        return whole and all(self._digest(name) == digests[-1] for name, digests in self._digests.items())

    def require_free(self, names: Iterable[str]) -> None:
        for name in names:
            path = self.folder / name
            blocked = (above for above in path.parents if not above.is_dir() and _exists(above))
            foreign = _exists(path) and not (path.is_file() and (name in self._digests or self._damaged))
            if found := path if foreign else next(blocked, None):
                raise KprofError(
                    f"{found} is in the way, and kprof did not write it: move it, or run in another folder"
                )

    def write(self, name: str, text: str) -> None:
        self.require_free([name])
        self._keep_if_changed(name)
        content = encode(printable(text))
        self._digests.setdefault(name, []).append(hashlib.sha256(content).hexdigest())
        if not self._listed:
            self.save()
        with unwritable(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(f"\n{json.dumps([name, self._digests[name][-1]])}")
        write_bytes_atomically(self.folder / name, content)

    def remove(self, names: Iterable[str]) -> None:
        """Those that are kprof's. It needs no free space until `save`."""
        for name in (name for name in names if name in self._digests or self._damaged):
            self._keep_if_changed(name)
            if (self.folder / name).is_file():
                (self.folder / name).unlink()
            self._digests.pop(name, None)

    def names(self) -> list[str]:
        return list(self._digests)

    def save(self) -> None:
        lines = [json.dumps([name, digest]) for name, digests in self._digests.items() for digest in digests]
        write_bytes_atomically(self._path, "\n".join(lines if self._damaged else [*lines, _END]).encode())
        self._listed = True

    def settle(self, current: Iterable[str]) -> None:
        """Removes all of kprof's files but these, which have just been written."""
        self._damaged = False
        outdated = self._digests.keys() - set(current)
        self.remove(outdated)
        for above in (above for name in outdated for above in Path(name).parents[:-1]):
            with contextlib.suppress(OSError):  # Unless it is empty.
                (self.folder / above).rmdir()
        self._digests = {name: digests[-1:] for name, digests in self._digests.items()}
        self.save()

    def _keep_if_changed(self, name: str) -> None:
        """Damage cannot be told from somebody's edit."""
        path, digest = self.folder / name, self._digest(name)
        if digest and digest not in self._digests.get(name, []) and path.stat().st_size:
            kept = self.folder.parent / "results" / CHANGED / f"{digest[:8]}-{path.name}"
            with unwritable(kept):
                kept.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, kept)
            print(f"kprof: {path} had been changed. That version is kept as {kept}", file=sys.stderr)

    def _digest(self, name: str) -> str:
        if not (self.folder / name).is_file():
            return ""
        with (self.folder / name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def _is_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def _exists(path: Path) -> bool:
    return path.is_symlink() or path.exists()


def _indexed_files(folder: Path) -> list[str]:
    """Of a folder with no ledger, such as an earlier kprof's: the files that its index accounts for."""
    try:
        run = Run.read(folder / INDEX)
    except (KprofError, OSError):
        return []
    names = overview_files()
    if not (folder / COMPARISON).exists():
        names.remove(COMPARISON_TABLE)
    names += [name for entry in run.entries for name in (entry.result, entry.log, entry.timeline) if name]
    with contextlib.suppress(KprofError, OSError):
        views = run.views(folder, run.results(folder)).values()
        names += [name for view in views for name in view.facts.report_files(view)]
    return [name for name in names if _is_inside(name) and (folder / name).is_file()]
