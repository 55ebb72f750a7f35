"""Everything that a runner is given for one task: a job's share of one rule."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from kprof.plan.python_path import CONFIGURED_PATH, path_entries
from kprof.plan.settings import Settings
from kprof.plan.variables import THREAD_VARIABLES
from kprof.plan.variants import VariantCheck
from kprof.records.machine import DeviceInfo
from kprof.records.manifest import Manifest

TIMING_RULES = ("profile", "execute")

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
    previous: Path | None = None  # The result of the task before.
    skip: str | None = None
    upstream: tuple[Path, ...] = ()  # The results of the jobs that it builds on.
    hardware: tuple[str, ...] = ()  # The processors, GPUs and drivers that its node must have.
    shared_node: bool = False
    remeasure_ns: int = 0  # When fresh samples were asked for. Older ones do not count.
    site: str | None = None  # A digest of its machine and environment. Nodes that are alike share it.
    scheduled: bool = False  # Whether its tasks may each get a node of their own.
    variant: "VariantTask | None" = None  # If it compares a variant with its base.

    def environment(self) -> dict[str, str]:
        """The variables of its process. A variant's task starts both sides, and neither may inherit any."""
        if self.variant:
            return {}
        configured = os.pathsep.join(str(Path(entry).absolute()) for entry in path_entries(self.settings.env))
        return thread_variables(self.threads) | self.settings.env | {CONFIGURED_PATH: configured}

    @property
    def rule(self) -> str:
        return self.output.parent.name

    @property
    def timed(self) -> bool:
        """Whether it needs the job's device, and the machine to itself."""
        return self.rule in TIMING_RULES

    @property
    def log(self) -> Path:
        return self.output.with_suffix(".log")


@dataclass(frozen=True)
class VariantTask:
    base: Task[Settings]
    own: Task[Settings]  # The one that would time the variant as a job. Only its inputs are used.
    steps_module: str
    check: VariantCheck


def thread_variables(count: int) -> dict[str, str]:
    return dict.fromkeys(THREAD_VARIABLES, str(count))
