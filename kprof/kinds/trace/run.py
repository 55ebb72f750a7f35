"""Imports a trace as a measurement, after recording it if it is a script's."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from kprof.kinds.trace.facts import TraceFacts
from kprof.kinds.trace.settings import TraceSettings
from kprof.plan.task import Task
from kprof.records.result import Measurement
from kprof.traces.estimates import estimate_phases
from kprof.traces.formats import read_trace
from kprof.traces.measurement import imported_measurement
from kprof.traces.op_classes import Rules
from kprof.traces.script import script_trace


def import_trace(task: Task[TraceSettings]) -> Measurement:
    settings = task.settings
    capture = Path(settings.capture) if settings.capture else None
    script = script_trace(Path(settings.script), settings.args) if settings.script else None
    with script or nullcontext(Path(str(settings.file))) as file:
        return import_file(file, settings.start, settings.end, capture, settings.rules(), settings.target)


def import_file(
    path: Path,
    start: str | None = None,
    end: str | None = None,
    capture: Path | None = None,
    rules: Rules = (),
    targets: Sequence[str] = (),
) -> Measurement:
    found, summary = imported_measurement(read_trace(path, start, end, capture, rules))
    estimates, warnings = estimate_phases(summary, targets)
    found.facts = TraceFacts(**vars(summary), estimates=estimates)
    found.warnings += warnings
    return found
