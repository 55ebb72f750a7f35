"""The index of a `reports/` folder: every job of the config, under its name, and what became of it."""

from pathlib import Path
from typing import Any, Literal

from kprof.records.machine import Ceiling, Probe, best_ceilings
from kprof.records.result import Result
from kprof.records.store import Record, Stored

INDEX = "run.json"


class Entry(Record):
    experiment: str
    job: str
    kind: str
    axes: dict[str, Any]
    status: Literal["ok", "skipped", "failed"]
    reason: str | None = None
    result: str | None = None  # Relative to `reports/`, as are the next two.
    log: str | None = None
    timeline: str | None = None


class Run(Stored):
    config: str
    config_text: str
    command: str
    entries: list[Entry]
    probes: list[Probe]
    probe_failures: dict[str, str] = {}  # Backend to reason.
    finished_at: str

    def ceilings(self, result: Result | None) -> dict[str, Ceiling]:
        """Those of the device that the result was measured on."""
        return best_ceilings(self.probes, result.device.id) if result and result.device else {}

    def results(self, folder: Path) -> dict[str, Result]:
        """Each job's result, by its label. A failed job has none."""
        return {entry.job: Result.read(folder / entry.result) for entry in self.entries if entry.result}
