"""Estimates a trace's shapes: with good kernels on its own GPU, and on other GPUs."""

from collections.abc import Sequence
from dataclasses import dataclass

from kprof.errors import KprofError
from kprof.estimates.beside import Beside, Projection, project, shapes_beside
from kprof.hardware.sheets import SHEETS
from kprof.records.warning import ResultWarning
from kprof.traces.summary import STEP_PHASES, TraceSummary


@dataclass(frozen=True)
class PhaseEstimate:
    """Of the ops whose shapes are known, in the phase's median run."""

    phase: str
    device_ms: float  # Of all its ops.
    classes: list[Beside]  # Empty if its GPU is not known.
    targets: dict[str, list[Projection]]
    evidence: str = "modelled"


def estimate_phases(
    summary: TraceSummary, targets: Sequence[str] = ()
) -> tuple[list[PhaseEstimate], list[ResultWarning]]:
    """Of the main phase, which comes first, and of each other kind of step."""
    own, main = SHEETS.get(summary.roof.target) if summary.roof else None, summary.main_phase
    steps = (phase for phase in summary.phases if phase is not main and phase.phase in STEP_PHASES)
    found, refusals = [], []
    for phase in (phase for phase in (main, *steps) if phase.by_shape and phase.device_us):
        projected = {}
        for target in targets:
            try:
                projected[target] = project(phase.by_shape, own, SHEETS[target])
            except KprofError as error:
                refusals.append((str(error), "Choose another `target`."))
        projected = {target: classes for target, classes in projected.items() if classes}
        classes = shapes_beside(phase.by_shape, own) if own else []
        if classes or projected:
            found.append(PhaseEstimate(phase.phase, (phase.device_us or 0) / 1e3, classes, projected))
    if targets and not refusals and not any(each.targets for each in found):
        next_step = "Record the trace with `record_shapes=True`, and for graphs set `capture`."
        refusals.append(("no op has shapes that kprof can estimate, so nothing is projected", next_step))
    return found, [ResultWarning("not_projected", message, step) for message, step in dict.fromkeys(refusals)]
