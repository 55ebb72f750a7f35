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
from kprof.traces.measurement import imported_measurement, timings_without_steps
from kprof.traces.op_classes import Rules
from kprof.traces.script import script_trace
from kprof.traces.summary import STEP_PHASES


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
    trace = read_trace(path, start, end, capture, rules)
    found, summary = imported_measurement(trace)
    estimates, warnings = estimate_phases(summary, targets)
    has_steps = any(phase.phase in STEP_PHASES for phase in summary.phases)
    without_steps = timings_without_steps(trace) if has_steps or len(trace.ranks) > 1 else []
    found.facts = TraceFacts(**vars(summary), estimates=estimates, timings_without_steps=without_steps)
    found.warnings += warnings
    return found
