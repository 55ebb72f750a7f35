"""Measured times, beside what good kernels would take: of a model's step, or of a trace's shapes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from kprof.errors import KprofError
from kprof.estimates import ops
from kprof.estimates.ops import Work
from kprof.estimates.parts import GAPS, HOST, Call, kernel_parts
from kprof.hardware.sheets import Sheet

if TYPE_CHECKING:
    from kprof.estimates.model import Estimate

IDLE = "idle"
# Fusion moves time among norms, activations and copies, so they are compared together.
SMALL_KERNELS = "small kernels"
_OWN_GROUPS = ("gemm", "attention", "moe", "conv", "communication")
_DECODE_FLOPS_PER_BYTE = 64  # Above this, attention has several queries for each sequence.


@dataclass(frozen=True)
class Beside:
    """One op class. A figure that is not known is None."""

    name: str
    measured_ms: float | None
    estimate_ms: float | None

    @property
    def ratio(self) -> float | None:
        return self.measured_ms / self.estimate_ms if self.measured_ms and self.estimate_ms else None


@dataclass(frozen=True)
class StepBeside:
    target: str
    title: str
    ms: float
    low_ms: float
    high_ms: float
    classes: list[Beside]


@dataclass(frozen=True)
class Projection:
    """The ops of one class whose shapes are known, on another GPU."""

    name: str
    measured_ms: float
    projected_ms: float | None  # If they stay as far from good kernels. None if the trace's GPU is not known.
    estimate_ms: float  # With good kernels.


class Shape(Protocol):
    """The calls of an operator at one shape, with their totals."""

    @property
    def op_class(self) -> str: ...
    @property
    def dims(self) -> Sequence[int]: ...
    @property
    def dtype(self) -> str | None: ...
    @property
    def count(self) -> int: ...
    @property
    def time_us(self) -> float: ...
    @property
    def flops(self) -> int: ...
    @property
    def bytes(self) -> int: ...


def step_beside(found: "Estimate", sheet: Sheet, measured_ms: Mapping[str, float]) -> StepBeside:
    """`measured_ms` is by op class, with `IDLE`. It may be empty."""
    measured = _by_group(measured_ms.items())
    estimated = _by_group((name, part.ms) for name, part in found.parts.items())
    classes = [Beside(name, measured.get(name), estimated.get(name)) for name in {**estimated, **measured}]
    return StepBeside(sheet.name, sheet.title, found.ms, found.low_ms, found.high_ms, classes)


def shapes_beside(shapes: Iterable[Shape], sheet: Sheet) -> list[Beside]:
    """On the GPU that they ran on."""
    known = [(shape, ms) for shape in shapes if (ms := _good_ms(shape, sheet))]
    measured = _by_group((shape.op_class, shape.time_us / 1e3) for shape, _ in known)
    estimated = _by_group((shape.op_class, ms) for shape, ms in known)
    return [Beside(name, ms, estimated[name]) for name, ms in measured.items()]


def project(shapes: Iterable[Shape], own: Sheet | None, target: Sheet) -> list[Projection]:
    known = [(shape, work) for shape in shapes if (work := _work(shape))]
    known = [(shape, work) for shape, work in known if not own or work.dtype in own.flops_per_s]
    if lacking := sorted({work.dtype for _, work in known} - target.flops_per_s.keys()):
        raise KprofError(f"the {target.title} cannot multiply in {' or '.join(lacking)}, as this trace does")
    measured = _by_group((shape.op_class, shape.time_us / 1e3) for shape, _ in known)
    there = [(shape, _ms(shape, work, target), own and _ms(shape, work, own)) for shape, work in known]
    estimated = _by_group((shape.op_class, ms) for shape, ms, _ in there)
    projected = _by_group(
        (shape.op_class, shape.time_us / 1e3 * ms / here) for shape, ms, here in there if here
    )
    return [Projection(name, ms, projected.get(name), estimated[name]) for name, ms in measured.items()]


def _by_group(times_ms: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Largest first."""
    totals: dict[str, float] = defaultdict(float)
    for name, ms in times_ms:
        totals[IDLE if name in (IDLE, GAPS, HOST) else name if name in _OWN_GROUPS else SMALL_KERNELS] += ms
    return dict(sorted(totals.items(), key=lambda total: -total[1]))


def _good_ms(shape: Shape, sheet: Sheet) -> float | None:
    work = _work(shape)
    return _ms(shape, work, sheet) if work and work.dtype in sheet.flops_per_s else None


def _ms(shape: Shape, work: Work, sheet: Sheet) -> float:
    return kernel_parts([Call(shape.op_class, work, shape.count)], sheet)[shape.op_class].ms


def _work(shape: Shape) -> Work | None:
    """Of one call."""
    if not (shape.count and shape.bytes and shape.time_us):
        return None
    size, flops = shape.bytes / shape.count, shape.flops / shape.count
    if shape.op_class not in _OWN_GROUPS:
        return ops.streaming(size)
    if not shape.dtype:
        return None
    match shape.op_class, *shape.dims:
        case "attention", int(queries), int(heads), int(width), _:
            kernel = "decode attention" if flops < _DECODE_FLOPS_PER_BYTE * size else "prefill attention"
            outputs = queries * heads * width
            return Work(kernel, size, flops, shape.dtype, outputs, ops.loop_steps(flops / 4 / outputs))
        case "moe", _, _, _, int(inputs), int(width):
            return Work("moe", size, flops, shape.dtype, steps=ops.loop_steps(inputs) + ops.loop_steps(width))
        case "gemm" | "moe", _, _, _, int(inputs):  # Among experts, one grouped matmul.
            kernel = "quantised gemm" if ops.Operands(shape.dtype).rounds_activations else "gemm"
            return Work(kernel, size, flops, shape.dtype, steps=ops.loop_steps(inputs))
    return None  # There are no recorded times of convolutions.
