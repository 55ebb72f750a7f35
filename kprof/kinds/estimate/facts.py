"""What an estimate stores: each deployment of the model, with its steps and its curves."""

from collections.abc import Iterator
from typing import Any, ClassVar

from kprof.records.facts import Columns, Facts, Row
from kprof.records.run import JobView
from kprof.records.store import Record

PARTS = [
    "gemm",
    "attention",
    "moe",
    "conv",
    "norm",
    "elementwise",
    "communication",
    "other",
    "gaps",
    "host",
    "correction",
]
_COLUMNS = (
    "target context batch tensor_parallel weights cache phase ms low_ms high_ms evidence "
    "parameters weight_bytes cache_bytes gpu_bytes fits max_batch:int max_context:int "
    "weight_type:str cache_type:str tokens_per_s tokens_per_gpu_per_s roofline_ms "
    f"{' '.join(f'{part}_ms' for part in PARTS)} bounds:str without_data:str reason"
)


class Step(Record):
    phase: str
    context: int
    batch: int
    ms: float  # If it does not fit: with memory enough.
    low_ms: float
    high_ms: float
    roofline_ms: float
    parts_ms: dict[str, float]
    bounds: dict[str, str]
    without_data: list[str]
    cache_bytes: int  # Of the whole batch, counted once.
    gpu_bytes: int  # One GPU's share of the weights and the cache.
    fits: bool
    max_batch: int  # At this context.
    max_context: int  # At this batch.

    @property
    def tokens_per_s(self) -> float:
        return 1e3 * self.batch * (self.context if self.phase == "prefill" else 1) / self.ms


class Choice(Record):
    """A deployment as it was asked for."""

    target: str
    tensor_parallel: int
    weights: str
    cache: str


class Estimated(Choice):
    title: str  # Of the GPU.
    weight_type: str
    cache_type: str
    weight_bytes: int
    usable_bytes: int  # Of one GPU.
    notes: list[str] = []
    steps: list[Step]
    # A decode step's ms by context and batch, up to the largest that fits.
    curves: dict[int, dict[int, float]]

    @property
    def label(self) -> str:
        gpus = f"{self.tensor_parallel} \N{MULTIPLICATION SIGN} " if self.tensor_parallel > 1 else ""
        cache = ", fp8 cache" if self.cache_type == "fp8" else ""
        return f"{gpus}{self.title}, {self.weight_type}{cache}"

    def label_in(self, phase: str) -> str:
        """A measured point corrects its own phase alone."""
        corrected = any(step.phase == phase and "correction" in step.parts_ms for step in self.steps)
        return f"{self.label}, corrected" if corrected else self.label


class Refused(Choice):
    reason: str


class EstimateFacts(Record, Facts):
    model: str
    parameters: int
    estimated: list[Estimated]
    refused: list[Refused] = []

    columns: ClassVar[Columns] = {"estimates": _COLUMNS}

    def table_rows(self, job: JobView[Any], table: str) -> Iterator[Row]:
        return self.rows()

    def rows(self) -> Iterator[Row]:
        for each in self.estimated:
            shared = each.model_dump(
                include={*Choice.model_fields, "weight_type", "cache_type", "weight_bytes"}
            )
            for step in each.steps:
                yield {
                    **shared,
                    **step.model_dump(exclude={"parts_ms"}),
                    **{f"{part}_ms": step.parts_ms.get(part) for part in PARTS},
                    "evidence": "modelled",
                    "parameters": self.parameters,
                    "tokens_per_s": step.tokens_per_s,
                    "tokens_per_gpu_per_s": step.tokens_per_s / each.tensor_parallel,
                    "bounds": "; ".join(f"{part}: {bound}" for part, bound in step.bounds.items()),
                    "without_data": "; ".join(step.without_data),
                    "reason": None if step.fits else "it does not fit: its times are with memory enough",
                }
