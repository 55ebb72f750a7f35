"""The index of a `reports/` folder: every job of the config, under its name, and what became of it."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal

from kprof.records.machine import Ceiling, Probe, best_ceilings
from kprof.records.result import F_co, Result
from kprof.records.store import Record, Stored
from kprof.records.variants import VariantOutcome

INDEX = "run.json"
COMPARISON = "comparison.json"
COMPARISON_TABLE = "tables/comparison.csv"
PAGE = "report.html"
SUMMARY = "summary.txt"
LEDGER = ".written"
STAMPS = ".stamps"
CHANGED = ".changed"  # The folder of `results/` for files of `reports/` that someone else changed.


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
    variants: list[VariantOutcome] = []

    @property
    def machine(self) -> str | None:
        return self.axes.get("machine")


class Run(Stored):
    config: str
    config_text: str
    command: str
    entries: list[Entry]
    probes: list[Probe]
    probe_failures: dict[str, str] = {}  # What was probed, to the reason.
    copied: dict[str, str] = {}  # A machine whose results were copied in, to when its own run finished.
    baseline_failure: str | None = None  # Why the baseline could not be read.
    finished_at: str

    def machines(self) -> dict[str | None, list[Probe]]:
        """The probes of each machine. The one of the jobs that name none is under None."""
        names = dict.fromkeys(probe.machine for probe in self.probes)
        return {name: [probe for probe in self.probes if probe.machine == name] for name in names}

    def ceilings(self, result: Result, machine: str | None = None) -> dict[str, Ceiling]:
        return ceilings_for(result, self.machines().get(machine, []))

    def results(self, folder: Path) -> dict[str, Result]:
        """Each job's result, by its label. A failed job has none."""
        return {entry.job: Result.read(folder / entry.result) for entry in self.entries if entry.result}

    def views(self, folder: Path, results: Mapping[str, Result]) -> "dict[str, JobView]":
        """Of each job that has a result, by its label."""
        stored = [(entry, results[entry.job]) for entry in self.entries if entry.job in results]
        finished = [(entry, result) for entry, result in stored if entry.status == "ok"]
        return {
            entry.job: JobView(entry, result, self.ceilings(result, entry.machine), folder, finished)
            for entry, result in stored
        }


def ceilings_for(result: Result, probes: Sequence[Probe]) -> dict[str, Ceiling]:
    """From one machine's probes: those of the result's device, and on a CPU of its thread count."""
    if not result.device:
        return {}
    # In a mixed partition, another backend's probe may have landed on another kind of node.
    own = next((probe.hardware for probe in probes if probe.backend == result.backend), None)
    alike = (probe for probe in probes if own in (None, probe.hardware))
    return best_ceilings(alike, result.device.id, min(result.threads, result.host.threads))


def slug(label: str) -> str:
    """A label as a file name or an anchor. The hash parts labels that differ only in punctuation."""
    words = re.sub(r"[^a-z0-9]+", "-", label.lower())[:80].strip("-") or "job"
    return f"{words}-{hashlib.sha256(label.encode(errors='replace')).hexdigest()[:6]}"


@dataclass(frozen=True)
class JobView(Generic[F_co]):
    """A job that finished."""

    entry: Entry
    result: Result[F_co]
    ceilings: Mapping[str, Ceiling]
    folder: Path
    finished: Sequence[tuple[Entry, Result[Any]]] = ()  # Every such job of the run, itself included.

    @property
    def facts(self) -> F_co:
        return self.result.facts

    @property
    def siblings(self) -> list[tuple[Entry, Result[F_co]]]:
        """Those of its own experiment."""
        own = (self.entry.experiment, self.entry.kind)
        return [(entry, result) for entry, result in self.finished if (entry.experiment, entry.kind) == own]

    def anchor(self, part: str = "") -> str:
        return slug(self.entry.job) + (f"-{part}" if part else "")
