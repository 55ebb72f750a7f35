"""Gathers a run's results, logs and tables into `reports/`, a folder that stands on its own."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kprof.compare.comparison import COMPARISON_COLUMNS
from kprof.compare.verdicts import compare
from kprof.errors import KprofError
from kprof.records.machine import Probe
from kprof.records.result import Result, now
from kprof.records.run import COMPARISON, INDEX, Entry, Run, slug
from kprof.records.store import Corrupt, write_atomically
from kprof.records.tables import write_table, write_tables
from kprof.records.timeline import trace_events

FAILURE_MARK = "kprof: failed: "
_COMPARISON_TABLE = "tables/comparison.csv"
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass(frozen=True)
class Expected:
    """A job, and where its result should be. If a file is missing, the log beside it says why."""

    experiment: str
    job: str
    kind: str
    axes: dict[str, Any]
    path: Path


def aggregate(
    folder: Path,
    jobs: Sequence[Expected],
    probes: Mapping[str | None, Mapping[str, Path]],
    config: str,
    config_text: str,
    command: str,
    copied: Mapping[str, Path] | None = None,
    baseline: Path | None = None,
) -> list[str]:
    """`probes` go by machine and backend. Returns a message for each file that could not be read."""
    for name in ("results", "logs", "tuned", "timelines"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for path in (folder / COMPARISON, folder / _COMPARISON_TABLE):
        path.unlink(missing_ok=True)
    run = Run(
        config=config, config_text=config_text, command=command, entries=[], probes=[], finished_at=now()
    )
    gathered = _Gathered(folder, run)
    for job in jobs:
        gathered.add_job(job)
    for machine, paths in probes.items():
        for backend, path in paths.items():
            gathered.add_probe(machine, backend, path)
    for machine, other in (copied or {}).items():
        gathered.add_copy(machine, other)
    order = list(dict.fromkeys(entry.experiment for entry in run.entries))
    run.entries.sort(key=lambda entry: order.index(entry.experiment))
    views = run.views(folder, gathered.results)
    write_tables(folder, run, views)
    for view in views.values():
        for name, text in view.facts.report_files(view).items():
            write_atomically(folder / name, text)
    run.write(folder / INDEX)
    if baseline:
        gathered.add_comparison(baseline)
    return gathered.unreadable


@dataclass
class _Gathered:
    folder: Path
    run: Run
    results: dict[str, Result] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)

    def add_job(self, job: Expected) -> None:
        entry = Entry(experiment=job.experiment, job=job.job, kind=job.kind, axes=job.axes, status="failed")
        self.run.entries.append(entry)
        try:
            self._take_result(entry, job.path)
        except FileNotFoundError:
            log = _log_text(job.path)
            entry.reason = _failure(log)
            self._take_log(entry, log)
        except KprofError as error:
            entry.reason = set_aside(job.path, error) if isinstance(error, Corrupt) else str(error)
            self.unreadable.append(entry.reason)

    def add_probe(self, machine: str | None, backend: str, path: Path) -> None:
        if path.exists():
            self.run.probes.append(
                Probe.read(path).model_copy(update={"machine": machine, "inventory": None})
            )
        else:
            self.run.probe_failures[f"{backend} on {machine}" if machine else backend] = _failure(
                _log_text(path)
            )

    def add_copy(self, machine: str, source: Path) -> None:
        """Every job of another `reports/` folder, with the ceilings that were measured beside it."""

        def renamed(theirs: str | None) -> str:
            return f"{machine}/{theirs}" if theirs else machine

        try:
            other = Run.read(source / INDEX)
        except (KprofError, OSError) as error:
            self.run.probe_failures[machine] = str(error)
            self.unreadable.append(str(error))
            return
        self.run.probes += [
            probe.model_copy(update={"machine": renamed(probe.machine)}) for probe in other.probes
        ]
        for theirs in other.entries:
            name = renamed(theirs.machine)
            self.run.copied[name] = other.finished_at
            shown = (
                theirs.job[len(theirs.experiment) + 1 : -1]
                .removesuffix(f"machine={theirs.machine}")
                .rstrip(",")
            )
            entry = Entry(
                experiment=theirs.experiment,
                job=f"{theirs.experiment}[{shown}{',' * bool(shown)}machine={name}]",
                kind=theirs.kind,
                axes={**theirs.axes, "machine": name},
                status="failed",
                reason=theirs.reason,
            )
            self.run.entries.append(entry)
            try:
                if theirs.result:
                    self._take_result(entry, source / "results" / Path(theirs.result).name)
                elif theirs.log:
                    self._take_log(entry, _log_text(source / "logs" / Path(theirs.log).name))
            except (Corrupt, FileNotFoundError) as error:
                entry.reason = f"{error}: copy the whole `reports` folder again"
                self.unreadable.append(entry.reason)

    def add_comparison(self, baseline: Path) -> None:
        """Last, since it reads the folder as `kprof compare` would."""
        try:
            comparison = compare(baseline, self.folder)
        except (KprofError, OSError) as error:
            self.run.baseline_failure = str(error)
            self.run.write(self.folder / INDEX)
            self.unreadable.append(f"baseline: {error}")
        else:
            comparison.write(self.folder / COMPARISON)
            write_table(self.folder / _COMPARISON_TABLE, self.run, COMPARISON_COLUMNS, comparison.table())

    def _take_result(self, entry: Entry, path: Path) -> None:
        result = Result.read(path)
        stored = f"results/{slug(entry.job)}.json"
        write_atomically(self.folder / stored, path.read_text(encoding="utf-8"))
        self.results[entry.job] = result
        entry.status, entry.reason, entry.result = result.status, result.reason, stored
        if result.timeline:
            entry.timeline = f"timelines/{slug(entry.job)}.json"
            write_atomically(self.folder / entry.timeline, trace_events(entry.job, result.timeline))

    def _take_log(self, entry: Entry, log: str) -> None:
        entry.log = f"logs/{slug(entry.job)}.log"
        write_atomically(self.folder / entry.log, log)


def set_aside(result: Path, damage: Corrupt) -> str:
    """Returns what to tell the user, which the result's log then says too."""
    reason = f"{damage}; it was set aside, and the next run measures this job again"
    result.replace(result.with_suffix(".damaged"))
    write_atomically(result.with_suffix(".log"), f"{FAILURE_MARK}{reason}\n")
    return reason


def _log_text(output: Path) -> str:
    """The log as a terminal would have left it: each progress bar in its last state."""
    try:
        text = output.with_suffix(".log").read_bytes().decode(errors="replace")
    except FileNotFoundError:
        return ""
    return "\n".join(
        line.rstrip("\r").rpartition("\r")[2] for line in _TERMINAL_CODES.sub("", text).split("\n")
    )


def _failure(log: str) -> str:
    _, mark, reason = log.rpartition(FAILURE_MARK)
    return reason.strip() if mark else "it left no result: it was interrupted, or never started"
