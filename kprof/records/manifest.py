"""What is stored about a job's input: which files it consists of, and which version of them."""

from kprof.records.store import Stored


class Manifest(Stored):
    location: str  # A hub id, or a path.
    commit: str | None = None  # Of a hub repository.
    sha256: str | None = None  # Of local files: their names and content.
    files: dict[str, int]  # Name to size in bytes.

    @property
    def version(self) -> str:
        return self.commit or f"sha256:{self.sha256}"
