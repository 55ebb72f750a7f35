"""Gathers a run's results, logs and tables into `reports/`, a folder that stands on its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from kprof.compare.comparison import COMPARISON_COLUMNS
from kprof.compare.verdicts import compare
from kprof.errors import KprofError
from kprof.pipeline.failures import FAILURE_MARK, failure, log_text
from kprof.records.ledger import Ledger
from kprof.records.machine import Probe
from kprof.records.result import Result, now
from kprof.records.run import COMPARISON, COMPARISON_TABLE, INDEX, Entry, Run, slug
from kprof.records.store import Corrupt, write_atomically
from kprof.records.tables import table_text, table_texts
from kprof.records.timeline import trace_events
from kprof.records.variants import VariantOutcome, VariantSummary

_NO_REASON = "it left no result: it was interrupted, or never started"


@dataclass(frozen=True)
class ExpectedVariant:
    name: str
    label: str
    changes: dict[str, Any]
    path: Path


@dataclass(frozen=True)
class Expected:
    """A job, and where its result should be. If a file is missing, the log beside it says why."""

    experiment: str
    job: str
    kind: str
    axes: dict[str, Any]
    path: Path
    variants: list[ExpectedVariant] = field(default_factory=list)


def aggregate(
    folder: Path,
    jobs: Sequence[Expected],
    probes: Mapping[str | None, Mapping[Path, str]],
    config: str,
    config_text: str,
    command: str,
    copied: Mapping[str, Path] | None = None,
    baseline: Path | None = None,
) -> list[str]:
    """`probes` are each machine's, with their backends. Returns what went wrong with any file."""
    run = Run(
        config=config, config_text=config_text, command=command, entries=[], probes=[], finished_at=now()
    )
    gathered = _Gathered(Ledger(folder), run)
    for job in jobs:
        gathered.add_job(job)
    for machine, paths in probes.items():
        for path, backend in paths.items():
            gathered.add_probe(machine, backend, path)
    for machine, other in (copied or {}).items():
        gathered.add_copy(machine, other)
    order = list(dict.fromkeys(entry.experiment for entry in run.entries))
    run.entries.sort(key=lambda entry: order.index(entry.experiment))
    views = run.views(folder, gathered.results)
    for name, text in table_texts(run, views):
        gathered.write(name, text)
    for view in views.values():
        for name, text in view.facts.report_files(view).items():
            try:
                gathered.write(name, text)
            except KprofError as error:  # Its name was not known before the job ran.
                gathered.unreadable.append(str(error))
                view.entry.reason = str(error)
    gathered.write(INDEX, run.text())
    if baseline:
        gathered.add_comparison(baseline)
    gathered.ledger.settle(gathered.written)
    return gathered.unreadable


class JobFiles(NamedTuple):
    result: str
    log: str
    timeline: str


def job_files(label: str) -> JobFiles:
    """Those that a job may have in `reports/`."""
    name = slug(label)
    return JobFiles(f"results/{name}.json", f"logs/{name}.log", f"timelines/{name}.json")


@dataclass
class _Gathered:
    ledger: Ledger
    run: Run
    results: dict[str, Result] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    written: set[str] = field(default_factory=set)

    def write(self, name: str, text: str) -> None:
        self.ledger.write(name, text)
        self.written.add(name)

    def add_job(self, job: Expected) -> None:
        entry = Entry(experiment=job.experiment, job=job.job, kind=job.kind, axes=job.axes, status="failed")
        self.run.entries.append(entry)
        log = log_text(job.path)
        try:
            result = Result.read(job.path)
        except FileNotFoundError:
            entry.reason = failure(log) or _NO_REASON
            self._take_log(entry, log)
        except KprofError as error:
            entry.reason = set_aside(job.path, error) if isinstance(error, Corrupt) else str(error)
            self.unreadable.append(entry.reason)
        else:
            self._take_result(entry, result, job.path)
            if reason := failure(log):
                moment = result.finished_at[:16].replace("T", " ")
                entry.reason = f"these figures are from {moment} UTC, since measuring again failed: {reason}"
                self._take_log(entry, log)
        entry.variants = [self._variant(entry, variant) for variant in job.variants]

    def _variant(self, base: Entry, variant: ExpectedVariant) -> VariantOutcome:
        """An earlier result does not stand in for a measurement that failed: it might pass a check."""
        outcome = VariantOutcome(name=variant.name, changes=variant.changes, status="failed")
        if base.status == "failed":
            return outcome.model_copy(update={"reason": "its base failed"})
        log, files = log_text(variant.path), job_files(variant.label)
        try:
            result = None if failure(log) else Result.read(variant.path)
        except FileNotFoundError:
            result = None
        except KprofError as error:
            outcome.reason = set_aside(variant.path, error) if isinstance(error, Corrupt) else str(error)
            self.unreadable.append(outcome.reason)
            return outcome
        if not result:
            self.write(files.log, log)
            return outcome.model_copy(update={"reason": failure(log) or _NO_REASON, "log": files.log})
        self.write(files.result, variant.path.read_text(encoding="utf-8"))
        if result.variant:
            outcome = outcome.model_copy(
                update={k: getattr(result.variant, k) for k in VariantSummary.model_fields}
            )
        outcome.status, outcome.reason, outcome.result = result.status, result.reason, files.result
        outcome.warnings = [*outcome.warnings, *result.warnings]
        return outcome

    def add_probe(self, machine: str | None, backend: str, path: Path) -> None:
        """A backend's probes, each with the ceilings of one device or thread count, become one."""
        if not path.exists():
            name = f"{backend} on {machine}" if machine else backend
            self.run.probe_failures[name] = failure(log_text(path)) or _NO_REASON
            return
        new = Probe.read(path).model_copy(update={"machine": machine, "inventory": None})
        for old in self.run.probes:
            if (old.machine, old.backend, old.hardware) == (machine, backend, new.hardware):
                old.ceilings += new.ceilings
                old.devices += [device for device in new.devices if device not in old.devices]
                old.warnings += [warning for warning in new.warnings if warning not in old.warnings]
                old.unused_gpu, old.beaten = old.unused_gpu or new.unused_gpu, old.beaten or new.beaten
                return
        self.run.probes.append(new)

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
                variants=[each.model_copy(update={"result": None, "log": None}) for each in theirs.variants],
            )
            self.run.entries.append(entry)
            try:
                if theirs.result:
                    path = source / "results" / Path(theirs.result).name
                    self._take_result(entry, Result.read(path), path)
                    entry.reason = theirs.reason
                if theirs.log:
                    self._take_log(entry, log_text(source / "logs" / Path(theirs.log).name))
            except (Corrupt, FileNotFoundError) as error:
                entry.reason = f"{error}: copy the whole `reports` folder again"
                self.unreadable.append(entry.reason)

    def add_comparison(self, baseline: Path) -> None:
        """Last, since it reads the folder as `kprof compare` would."""
        try:
            comparison = compare(baseline, self.ledger.folder)
        except (KprofError, OSError) as error:
            self.run.baseline_failure = str(error)
            self.write(INDEX, self.run.text())
            self.unreadable.append(f"baseline: {error}")
        else:
            self.write(COMPARISON, comparison.text())
            self.write(COMPARISON_TABLE, table_text(self.run, COMPARISON_COLUMNS, comparison.table()))

    def _take_result(self, entry: Entry, result: Result, path: Path) -> None:
        files = job_files(entry.job)
        self.write(files.result, path.read_text(encoding="utf-8"))
        self.results[entry.job] = result
        entry.status, entry.reason, entry.result = result.status, result.reason, files.result
        if result.timeline:
            entry.timeline = files.timeline
            self.write(files.timeline, trace_events(entry.job, result.timeline))

    def _take_log(self, entry: Entry, log: str) -> None:
        entry.log = job_files(entry.job).log
        self.write(entry.log, log)


def set_aside(result: Path, damage: Corrupt) -> str:
    """Returns what to tell the user, which the result's log then says too."""
    reason = f"{damage}; it was set aside, and the next run measures this job again"
    result.replace(result.with_suffix(".damaged"))
    write_atomically(result.with_suffix(".log"), f"{FAILURE_MARK}{reason}\n")
    return reason
