"""Gathers a run's results, logs and tables into `reports/`, a folder that stands on its own."""

import hashlib
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kprof.errors import KprofError
from kprof.records.machine import Probe
from kprof.records.result import Result, now
from kprof.records.run import INDEX, Entry, Run
from kprof.records.store import Corrupt, write_atomically
from kprof.records.tables import write_tables
from kprof.records.timeline import trace_events

FAILURE_MARK = "kprof: failed: "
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
    probes: Mapping[str, Path],
    config: str,
    config_text: str,
    command: str,
) -> list[str]:
    """Returns a message for each result that could not be read."""
    for name in ("results", "logs", "tuned", "timelines"):
        shutil.rmtree(folder / name, ignore_errors=True)
    entries, results, unreadable = [], {}, []
    for job in jobs:
        entry = Entry(experiment=job.experiment, job=job.job, kind=job.kind, axes=job.axes, status="failed")
        entries.append(entry)
        try:
            result = results[job.job] = Result.read(job.path)
        except FileNotFoundError:
            log = _log_text(job.path)
            entry.reason, entry.log = _failure(log), f"logs/{slug(job.job)}.log"
            write_atomically(folder / entry.log, log)
        except KprofError as error:
            entry.reason = str(error)
            if isinstance(error, Corrupt):
                entry.reason += "; it was set aside, and the next run measures this job again"
                job.path.replace(job.path.with_suffix(".damaged"))
                write_atomically(job.path.with_suffix(".log"), f"{FAILURE_MARK}{entry.reason}\n")
            unreadable.append(entry.reason)
        else:
            entry.status, entry.reason, entry.result = (
                result.status,
                result.reason,
                f"results/{slug(job.job)}.json",
            )
            write_atomically(folder / entry.result, job.path.read_text(encoding="utf-8"))
            if result.timeline:
                entry.timeline = f"timelines/{slug(job.job)}.json"
                write_atomically(folder / entry.timeline, trace_events(job.job, result.timeline))
    run = Run(
        config=config,
        config_text=config_text,
        command=command,
        entries=entries,
        probes=[Probe.read(path) for path in probes.values() if path.exists()],
        probe_failures={
            name: _failure(_log_text(path)) for name, path in probes.items() if not path.exists()
        },
        finished_at=now(),
    )
    write_tables(folder, run, results)
    run.write(folder / INDEX)
    return unreadable


def slug(label: str) -> str:
    """A label as a file name or an anchor. The hash parts labels that differ only in punctuation."""
    words = re.sub(r"[^a-z0-9]+", "-", label.lower())[:80].strip("-") or "job"
    return f"{words}-{hashlib.sha256(label.encode(errors='replace')).hexdigest()[:6]}"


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
