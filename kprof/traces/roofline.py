"""Adds ops up by class and by shape, and sets their work against the data sheet of the trace's GPU."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from kprof.hardware.sheets import Sheet, sheet_of
from kprof.traces.kernel_names import short_name
from kprof.traces.summary import MATRIX_CLASSES, SYNTHETIC, ClassTotal, Roof, ShapeTotal
from kprof.traces.trace import OpInfo, Trace, Work

MAX_SHAPES = 200
_MUCH = 0.1  # Of the device time.
_SHAPE_OPTIONS = {
    "pytorch": "profile with `record_shapes=True` (in vLLM, `torch_profiler_record_shapes`)",
    "nsight": "take a trace with torch's profiler and `record_shapes=True`",
}


def data_sheet(trace: Trace) -> Sheet | None:
    if len(trace.gpus) != 1:
        return None
    name, memory_bytes, sms = trace.gpus[0]
    return sheet_of(name.removeprefix(SYNTHETIC), memory_bytes, sms)


def roof(sheet: Sheet) -> Roof:
    return Roof(sheet.name, sheet.title, sheet.bytes_per_s, dict(sheet.flops_per_s))


def why_no_roofline(trace: Trace, sheet: Sheet | None, device_us: float) -> Iterator[str]:
    """A sentence for each reason why there is none, or none for much of the time."""
    if trace.source_format not in _SHAPE_OPTIONS:
        yield "kprof has no data sheet of a Tenstorrent device. `ops.csv` has the file's own ideal times."
        return
    in_graphs_us, shapeless_us, unmodelled_us = 0.0, 0.0, defaultdict[str, float](float)
    for op, info in enumerate(trace.info.at(trace.selected), trace.selected.start):
        us = trace.duration_us[op]
        if info.role == "device" and us > 0 and not info.work:
            if not info.shapes:
                shapeless_us += us
                in_graphs_us += us if trace.context[op].launch else 0
            elif info.op_class in MATRIX_CLASSES:
                unmodelled_us[info.op] += us
    if in_graphs_us > _MUCH * device_us:
        yield (
            f"{in_graphs_us / device_us:.0%} of the time is in graphs, whose kernels have no shapes: profile "
            "their capture with `record_shapes=True`, and name that trace with `--capture` or `capture:`."
        )
    elif shapeless_us > (1 - _MUCH) * device_us or (unmodelled_us and trace.source_format == "nsight"):
        yield f"For FLOPs and bytes, {_SHAPE_OPTIONS[trace.source_format]}."
    if names := [name for name, us in unmodelled_us.items() if us > _MUCH / 2 * device_us]:
        yield f"No FLOPs for {', '.join(names[:3])}: the recorded shapes do not give them."
        if any(name.startswith("vllm::unified_attention") for name in names):
            yield "Attention needs vLLM's `detailed_trace_annotation`, and layers without a sliding window."
    if trace.host_only:
        yield "A roofline needs a GPU's kernels."
    elif len(trace.gpus) > 1:
        yield "Its GPUs are of different models, so there is no one data sheet."
    elif not sheet:
        yield (
            f"kprof has no data sheet of {trace.device}."
            if trace.device
            else "The trace does not name its GPU."
        )


@dataclass(slots=True)
class _Sum:
    count: int = 0
    time_us: float = 0
    timed: int = 0
    calls: int = 0  # That carry their work, and have a time.
    kernels: dict[str, float] = field(default_factory=lambda: defaultdict(float))


class WorkTotals:
    """Of any set of device ops."""

    def __init__(self, sheet: Sheet | None) -> None:
        self._sheet = sheet
        self._sums: dict[tuple[str, Work | None], _Sum] = defaultdict(_Sum)

    def add(self, info: OpInfo, us: float) -> None:
        own = self._sums[info.op_class, info.work]
        own.count += 1
        if us >= 0:
            own.time_us += us
            own.timed += 1
            own.calls += info.carries_work
            own.kernels[info.kernel or info.op] += us

    def by_class(self) -> list[ClassTotal]:
        """Largest first. As their times do, the FLOPs and bytes cover only ops that have a time."""
        groups: dict[str, list[tuple[Work | None, _Sum]]] = defaultdict(list)
        for (name, work), own in self._sums.items():
            groups[name].append((work, own))
        totals = []
        for name, members in groups.items():
            shapes = [self._shape(work, own) for work, own in members if work and own.calls]
            rated = [shape for shape in shapes if shape.ideal_us is not None]
            timed = any(own.timed for _, own in members)
            total = ClassTotal(
                name,
                sum(own.count for _, own in members),
                round(sum(own.time_us for _, own in members), 5) if timed else None,
                flops=sum(shape.flops for shape in shapes) if shapes else None,
                bytes=sum(shape.bytes for shape in shapes) if shapes else None,
                counted_us=round(sum(shape.time_us for shape in shapes), 5),
                saving_us=round(sum(shape.saving_us or 0 for shape in rated), 5) if rated else None,
            )
            totals.append(total)
        return sorted(totals, key=lambda total: -(total.time_us or 0))

    def by_shape(self) -> list[ShapeTotal]:
        """Those with the most time, ranked by the time that could be saved."""
        shapes = [self._shape(work, own) for (_, work), own in self._sums.items() if work and own.calls]
        largest = sorted(shapes, key=lambda shape: -shape.time_us)[:MAX_SHAPES]
        return sorted(largest, key=lambda shape: -(shape.saving_us or 0))

    def _shape(self, work: Work, own: _Sum) -> ShapeTotal:
        kernel = max(own.kernels, key=own.kernels.__getitem__)
        flops, moved, dtype = work.flops * own.calls, work.bytes * own.calls, work.dtype
        if dtype == "float32" and work.op_class in MATRIX_CLASSES and _uses_tf32(kernel):
            dtype = "tf32"
        ideal_us = bound = None
        if self._sheet and own.time_us and moved:
            memory_us = moved / self._sheet.bytes_per_s * 1e6
            if work.op_class not in MATRIX_CLASSES:
                ideal_us, bound = memory_us, "bandwidth"
            elif peak := self._sheet.flops_per_s.get(dtype or ""):
                ideal_us, bound = max((memory_us, "bandwidth"), (flops / peak * 1e6, "compute"))
        return ShapeTotal(
            name=work.name,
            op_class=work.op_class,
            dims=list(work.dims),
            dtype=dtype,
            kernel=short_name(kernel),
            count=own.calls,
            time_us=round(own.time_us, 5),
            flops=flops,
            bytes=moved,
            ideal_us=ideal_us and round(ideal_us, 5),
            bound=bound,
        )


def _uses_tf32(kernel: str) -> bool:
    """Only the kernel's name says that float32 ran on tensor cores."""
    return any(
        mark in kernel
        for mark in ("tf32", "tensorop_s1688", "nvjet_sss", "_xf32", "_S_MX_", "fmha_cutlassF_f32")
    )
