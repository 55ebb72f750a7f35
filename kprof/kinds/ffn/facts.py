"""What a feed-forward job stores beside its timings and spans."""

import pkgutil
from collections.abc import Iterator, Sequence
from typing import ClassVar

from kprof.records.facts import Columns, Facts, Row
from kprof.records.machine import GgmlBuild
from kprof.records.run import JobView
from kprof.records.store import Record

# Phases.
GRAPH = "ffn"  # The timed layers in order, as one graph.
WHOLE_MODEL = "whole_model"  # Modelled from that graph, if that left layers out.
GATE_GGML = "gate_ggml"
GATE_BLAS = "gate_blas"
GATE_ACCELERATOR = "gate_accelerator"

ACTIVATION = "activation"
_ROWS = "kprof.kinds.ffn.table:ffn_rows"
_COLUMNS = (
    "scope layer block stage implementation type layout shape experts_read bytes median_ms p90_ms p99_ms "
    "gb_per_s bandwidth_share tokens_per_s evidence error "
    "speedup speedup_low speedup_high saved_per_layer_ms saved_per_token_ms reason"
)


class FfnStage(Record):
    """One kernel of one layer. Its times are in the span that has its `path`."""

    layer: int
    block: str  # ffn, experts or shared_expert.
    part: str  # gate, up, gate_up, activation or down.
    type: str
    shape: list[int]  # Of the weights: experts if any, rows, row length. Of an activation: its output.
    bytes: int  # The weights that one call reads. Of an activation: what it reads and writes.
    flops: int | None = None
    experts_read: int | None = None
    layout: str | None = None  # Of the weights: `mapped`, or the ggml buffer that repacked them.
    error: float | None = None  # Relative, against gguf.dequantize and numpy.

    @property
    def path(self) -> str:
        return f"blk.{self.layer}.{self.block}.{self.part}"

    @property
    def weight_bytes(self) -> int:
        return 0 if self.part == ACTIVATION else self.bytes

    @property
    def work(self) -> tuple[object, ...]:
        """Equal for stages that make the same call on other weights."""
        return self.block, self.part, self.type, tuple(self.shape), self.experts_read


class GateRun(Record):
    """One way to run the gate: the phase that timed it, or the reason that there is none."""

    phase: str
    name: str
    bytes: int | None = None  # The weights of one layer.
    error: float | None = None
    reason: str | None = None


class GateFacts(Record):
    block: str
    part: str  # `up` in a block with no gate, and `gate_up` where the two are one matrix.
    layers: list[int]  # Those in one sample.
    model_layers: int  # Those of the model that have such a block.
    runs: list[GateRun]


class FfnFacts(Record, Facts):
    architecture: str
    files: list[str] = []  # Of a GGUF source. Empty if kprof quantised the weights.
    tokens: int
    model_layers: int  # Those that have a feed-forward block.
    activation: str
    activation_source: str
    top_k: int | None = None
    cycled_bytes: int  # The weights that successive samples go through: every expert of the timed layers.
    in_cache: bool  # Whether a good part of them may stay in the processor's cache.
    tolerance: float
    ggml: GgmlBuild
    stages: list[FfnStage]
    gate: GateFacts

    @property
    def layers(self) -> list[int]:
        """Those that were timed."""
        return sorted({stage.layer for stage in self.stages})

    columns: ClassVar[Columns] = {"ffn": _COLUMNS}
    writers: ClassVar[tuple[str, ...]] = (_ROWS,)

    def table_rows(self, job: JobView["FfnFacts"], table: str) -> Iterator[Row]:
        yield from pkgutil.resolve_name(_ROWS)(job.result, job.ceilings)


def as_ranges(numbers: Sequence[int]) -> str:
    starts = [n for n in numbers if n - 1 not in numbers]
    ends = [n for n in numbers if n + 1 not in numbers]
    return ", ".join(f"{a} to {b}" if b > a else str(a) for a, b in zip(starts, ends, strict=True))
