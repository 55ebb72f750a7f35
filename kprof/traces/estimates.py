"""Estimates a trace's shapes: with good kernels on its own GPU, and on other GPUs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kprof.errors import KprofError
from kprof.estimates import ops
from kprof.estimates.beside import OWN_GROUPS, Beside, by_group
from kprof.estimates.ops import KernelWork
from kprof.estimates.parts import KernelCall, kernel_parts
from kprof.hardware.sheets import SHEETS, Sheet
from kprof.records.warning import ResultWarning
from kprof.traces.summary import STEP_PHASES, ShapeTotal, TraceSummary

_DECODE_FLOPS_PER_BYTE = 64  # Above this, attention has several queries for each sequence.


@dataclass(frozen=True)
class Projection:
    """The ops of one class whose shapes are known, on another GPU."""

    name: str
    measured_ms: float
    projected_ms: float | None  # If they stay as far from good kernels. None if the trace's GPU is not known.
    estimate_ms: float  # With good kernels.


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
                projected[target] = _project(phase.by_shape, own, SHEETS[target])
            except KprofError as error:
                refusals.append((str(error), "Choose another `target`."))
        projected = {target: classes for target, classes in projected.items() if classes}
        here = _project(phase.by_shape, own, own) if own else []
        classes = [Beside(each.name, each.measured_ms, each.estimate_ms) for each in here]
        if classes or projected:
            found.append(PhaseEstimate(phase.phase, (phase.device_us or 0) / 1e3, classes, projected))
    if targets and not refusals and not any(each.targets for each in found):
        next_step = "Record the trace with `record_shapes=True`, and for graphs set `capture`."
        refusals.append(("no op has shapes that kprof can estimate, so nothing is projected", next_step))
    return found, [ResultWarning("not_projected", message, step) for message, step in dict.fromkeys(refusals)]


def _project(shapes: Iterable[ShapeTotal], own: Sheet | None, target: Sheet) -> list[Projection]:
    known = [(shape, work) for shape in shapes if (work := _work(shape))]
    known = [(shape, work) for shape, work in known if not own or work.dtype in own.flops_per_s]
    if lacking := sorted({work.dtype for _, work in known} - target.flops_per_s.keys()):
        raise KprofError(f"the {target.title} cannot multiply in {' or '.join(lacking)}, as this trace does")
    measured = by_group((shape.op_class, shape.time_us / 1e3) for shape, _ in known)
    there = [(shape, _ms(shape, work, target), own and _ms(shape, work, own)) for shape, work in known]
    estimated = by_group((shape.op_class, ms) for shape, ms, _ in there)
    projected = by_group(
        (shape.op_class, shape.time_us / 1e3 * ms / here) for shape, ms, here in there if here
    )
    return [Projection(name, ms, projected.get(name), estimated[name]) for name, ms in measured.items()]


def _ms(shape: ShapeTotal, work: KernelWork, sheet: Sheet) -> float:
    return kernel_parts([KernelCall(shape.op_class, work, shape.count)], sheet)[shape.op_class].ms


def _work(shape: ShapeTotal) -> KernelWork | None:
    """Of one call."""
    if not (shape.count and shape.bytes and shape.time_us):
        return None
    size, flops = shape.bytes / shape.count, shape.flops / shape.count
    if shape.op_class not in OWN_GROUPS:
        return ops.streaming(size)
    if not shape.dtype:
        return None
    match shape.op_class, *shape.dims:
        case "attention", int(queries), int(heads), int(width), _:
            kernel = "decode attention" if flops < _DECODE_FLOPS_PER_BYTE * size else "prefill attention"
            outputs = queries * heads * width
            return KernelWork(kernel, size, flops, shape.dtype, outputs, ops.loop_steps(flops / 4 / outputs))
        case "moe", _, _, _, int(inputs), int(width):
            return KernelWork(
                "moe", size, flops, shape.dtype, steps=ops.loop_steps(inputs) + ops.loop_steps(width)
            )
        case "gemm" | "moe", _, _, _, int(inputs):  # Among experts, one grouped matmul.
            kernel = "quantised gemm" if ops.Operands(shape.dtype).rounds_activations else "gemm"
            return KernelWork(kernel, size, flops, shape.dtype, steps=ops.loop_steps(inputs))
    return None  # There are no recorded times of convolutions.
