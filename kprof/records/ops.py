"""The ops of a trace or a replay: the rows of the `ops` table."""

from typing import Literal

from kprof.records.store import Record
from kprof.records.timing import Evidence

OP_COLUMNS = (
    "phase position op stage layer_kind count time_ms shapes dtype evidence "
    "role gap_ms kernel grid memory layout cores math_fidelity ideal_ms ideal_share op_class flops bytes"
)


class Op(Record):
    phase: str
    position: int | None = None
    op: str
    stage: str | None = None
    layer_kind: str | None = None
    count: int = 1
    time_ms: float | None = None
    shapes: str | None = None
    dtype: str | None = None
    evidence: Evidence
    role: Literal["device", "copy", "host"] = "device"  # Only device ops are part of a phase's time.
    gap_ms: float | None = None  # The device's wait before it.
    kernel: str | None = None  # On a GPU, where `op` is the operator that launched it.
    grid: str | None = None
    memory: str | None = None
    layout: str | None = None
    cores: int | None = None
    math_fidelity: str | None = None
    ideal_ms: float | None = None  # From the performance model of the profiler that wrote the trace.
    ideal_share: float | None = None  # `ideal_ms` over `time_ms`.
    op_class: str | None = None
    # Modelled from its shapes. Where an operator's call has several kernels, the first has them.
    flops: int | None = None
    bytes: int | None = None
