"""Imports a trace as a measurement."""

from pathlib import Path

from kprof.kinds.trace.facts import TraceFacts
from kprof.kinds.trace.settings import TraceSettings
from kprof.plan.task import Task
from kprof.records.result import Measurement
from kprof.traces.formats import read_trace
from kprof.traces.measurement import imported_measurement


def import_trace(task: Task[TraceSettings]) -> Measurement:
    settings = task.settings
    return import_file(Path(settings.file), settings.start, settings.end)


def import_file(path: Path, start: str | None = None, end: str | None = None) -> Measurement:
    found, summary = imported_measurement(read_trace(path, start, end))
    found.facts = TraceFacts(**vars(summary))
    return found
