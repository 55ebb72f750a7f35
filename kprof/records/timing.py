"""The one shape of every measurement: timings hold raw samples, and spans say where the time went."""

import statistics
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Annotated, Literal

from pydantic import Field

from kprof.records.stats import Estimate, Summary, estimate_across, summarise_across
from kprof.records.store import Record, Warnings

Evidence = Literal["measured", "compiled", "modelled", "imported"]
# How spans were timed: inside the step, all blocks of a kind as one chain, op by op, or from a profile of the
# step, whose kernels go under their blocks or under their op classes.
Method = Literal["signposts", "chains", "ops", "kernels", "op_classes"]
StoppedBy = Literal["interval", "budget", "count"]

OTHER = "other"
REMAINDER = "(remainder)"


class Timing(Record):
    """Samples of one phase, in the order taken. Timings of one `group` were interleaved, round by round."""

    phase: str
    samples_ms: list[float]
    evidence: Evidence = "measured"
    group: str = ""
    warmup: int = 0
    stopped_by: StoppedBy = "count"
    steps_per_sample: int = 1  # Samples are per step: a run of several steps is divided by this.
    warnings: Warnings = []
    tokens: int | None = None  # Per step, over the whole batch; likewise bytes and flops.
    bytes: int | None = None
    flops: int | None = None
    method: Method | None = None
    instrumented_ms: list[float] = []  # The step with signposts on, paired with `samples_ms`.
    process_samples: list[int] = []  # With `repeats`: how many of the samples each process took, in turn.
    # For each process: the median time of a fixed loop, run between rounds.
    calibration_us: Annotated[list[float], Field(alias="yardstick_us")] = []

    @property
    def median_ms(self) -> float:
        return statistics.median(self.samples_ms)

    @property
    def processes(self) -> int:
        return len(self.process_samples) or 1

    def by_process(self) -> list[Sequence[float]]:
        return self._split(self.samples_ms)

    def summary(self) -> Summary:
        """Its interval covers the spread between processes, if there were several."""
        return summarise_across(self.by_process())

    def over(self, other: "Timing") -> Estimate:
        """The ratio to a timing of the same group, round by round, over the rounds that both took part in."""
        return _paired(self.by_process(), other.by_process())

    def instrumented_ratio(self) -> Estimate | None:
        """The step with signposts on, over the plain step."""
        return _paired(self._split(self.instrumented_ms), self.by_process()) if self.instrumented_ms else None

    def _split(self, values: Sequence[float]) -> list[Sequence[float]]:
        ends = accumulate(self.process_samples or [len(values)], initial=0)
        return [values[start:end] for start, end in pairwise(ends)]


class Span(Record):
    """Self time of one stage. The spans of a phase add up to its median."""

    phase: str
    stage: str
    layer_kind: str
    self_ms: float
    samples_ms: list[float] = []
    evidence: Evidence = "measured"
    layer: int | None = None
    part: str | None = None  # Inside a MoE block: moe (outside its parts), router, experts, gate, up, down...
    bytes: int | None = None
    flops: int | None = None
    process_ms: list[float] = []  # With `repeats`: its self time in each process.


def _paired(numerators: Sequence[Sequence[float]], denominators: Sequence[Sequence[float]]) -> Estimate:
    processes = zip(numerators, denominators, strict=True)
    return estimate_across([[a / b for a, b in zip(*pair, strict=False)] for pair in processes])
