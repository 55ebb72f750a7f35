"""Brings the working folder into a state in which Snakemake sees what is stale, and nothing can be lost."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from kprof.errors import KprofError
from kprof.pipeline import probe_cache
from kprof.pipeline.aggregate import job_files
from kprof.pipeline.graph import Graph, read_probe
from kprof.pipeline.markers import marker, report_markers, sync_markers
from kprof.plan.config import Config
from kprof.plan.folders import PROBES, REPORTS, RESULTS, RUN_FILES, disk_problem
from kprof.plan.layout import manifest_path
from kprof.records.answer import ANSWER
from kprof.records.ledger import Ledger, overview_files
from kprof.records.manifest import Manifest
from kprof.records.run import PAGE, STAMPS, SUMMARY
from kprof.records.store import PARTIAL_FILES, Corrupt


class Busy(KprofError):
    """Another run has the folder."""


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Keeps a second run out of this folder. The kernel lets go when this process ends, even killed."""
    RESULTS.mkdir(exist_ok=True)
    with (RESULTS / ".lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Busy(f"another run is working in {Path.cwd()}: wait for it, or stop it") from None
        except OSError:
            pass  # Some network file systems have no locks.
        yield


def require_writable(graph: Graph) -> None:
    """Before Snakemake meets a full or read-only disk, which it reports with a traceback for each line."""
    if problem := disk_problem():
        with contextlib.suppress(KprofError, OSError):
            if not Path(graph.stamp("render")).exists():
                problem += f". {REPORTS}/ is not up to date"
                withdraw_report()
        raise KprofError(problem)


def reconcile(graph: Graph) -> None:
    """While the Snakefile is read, and so before Snakemake decides what to run."""
    for path in (path for path in (RESULTS, REPORTS) if not path.is_dir() and os.path.lexists(path)):
        raise KprofError(f"{path} is in the way, and is no folder: move it, or run in another folder")
    with contextlib.suppress(Busy), locked():
        _drop_damaged_checkpoints(graph)
        asked_again = RUN_FILES.exists() and not PROBES.exists()  # The user deleted it.
        for path in (path for path, (_, site) in graph.probes.items() if not site.key):
            if not asked_again:
                probe_cache.restore(path)
                continue
            with contextlib.suppress(OSError):
                probe_cache.cached(path).unlink()
        reachable = (
            (p, site) for p, (_, site) in graph.probes.items() if graph.cluster or not site.scheduled
        )
        sync_markers(
            {path for path, site in reachable if path.exists() and probe_cache.due(read_probe(path), site)}
        )
        if (REPORTS / STAMPS).is_dir() and not (ledger := Ledger(REPORTS)).intact():
            ledger.save()
            _drop_stamps("*")


def nothing_stale(config: Config) -> bool:
    """True only where Snakemake would find nothing to do. Starting it to ask takes seconds."""
    if disk_problem():
        return False
    graph = Graph(config)
    reconcile(graph)
    inputs = [*map(marker, graph.probes), *map(manifest_path, graph.sources.values())]
    for job in config.jobs:
        if not (tasks := graph.known_tasks(job)):
            return False
        inputs += report_markers(task.output for task in tasks)
    try:
        tables_ns, page_ns = (Path(graph.stamp(rule)).stat().st_mtime_ns for rule in ("aggregate", "render"))
        return max(path.stat().st_mtime_ns for path in inputs) <= tables_ns <= page_ns
    except FileNotFoundError:
        return False


def prepare(graph: Graph, page_only: bool) -> None:
    """Once Snakemake has found work, and before its first job."""
    withdraw_report(page_only)
    Ledger(REPORTS).require_free(
        [*overview_files(), *(name for job in graph.config.jobs for name in job_files(job.label))]
    )
    for folder in (RUN_FILES, PROBES):
        folder.mkdir(exist_ok=True)
    for partial in REPORTS.rglob(PARTIAL_FILES):
        partial.unlink()


def withdraw_report(page_only: bool = False) -> None:
    """Removes what speaks for the whole run, so that it cannot pass for current. The jobs' results stay."""
    ledger = Ledger(REPORTS)
    _drop_stamps("render-*" if page_only else "*")
    ledger.remove([PAGE, SUMMARY, ANSWER] if page_only else overview_files())
    ledger.save()


def _drop_stamps(pattern: str) -> None:
    for stamp in (REPORTS / STAMPS).glob(pattern):
        stamp.unlink()


def _drop_damaged_checkpoints(graph: Graph) -> None:
    """They hold nothing that cannot be found out again, and would otherwise stop every run."""
    manifests = [(Manifest.read, manifest_path(source)) for source in graph.sources.values()]
    for read, path in (*((read_probe, path) for path in graph.probes), *manifests):
        try:
            read(path)
        except FileNotFoundError:
            pass
        except Corrupt:
            path.unlink()
