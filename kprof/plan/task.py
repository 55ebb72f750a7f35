"""Everything that a runner is given for one stage of one job."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from kprof.plan.settings import Settings
from kprof.records.machine import DeviceInfo
from kprof.records.manifest import Manifest

S_co = TypeVar("S_co", bound=Settings, covariant=True)


@dataclass(frozen=True)
class Task(Generic[S_co]):
    kind: str
    settings: S_co
    runner: str
    fingerprint: str
    output: Path
    versions: dict[str, str]
    threads: int
    device: DeviceInfo | None = None
    manifests: tuple[Manifest, ...] = ()  # In the order of `settings.sources()`.
    previous: Path | None = None  # The result of the stage before.
    skip: str | None = None
    upstream: tuple[Path, ...] = ()  # The results of the jobs that it builds on.

    @property
    def log(self) -> Path:
        return self.output.with_suffix(".log")
