"""The one shape of every measurement: timings hold raw samples, and spans say where the time went."""

from typing import Literal

from kprof.records.store import Record

Evidence = Literal["measured", "compiled", "modelled", "imported"]

OTHER = "other"
REMAINDER = "(remainder)"


class Notice(Record):
    """A reason to doubt a figure, and what to do about it."""

    code: str
    message: str
    next_step: str


class Timing(Record):
    """Samples of one phase, in the order taken. Timings of one `group` were interleaved, round by round."""

    phase: str
    samples_ms: list[float]
    evidence: Evidence = "measured"
    group: str = ""
    warmup: int = 0
    stopped_by: Literal["interval", "budget", "count"] = "count"
    steps_per_sample: int = 1  # Samples are per step: a run of several steps is divided by this.
    notices: list[Notice] = []
    tokens: int | None = None  # Per step, over the whole batch; likewise bytes and flops.
    bytes: int | None = None
    flops: int | None = None
    # How the spans were timed: inside the step, all blocks of a kind as one chain, or op by op.
    method: Literal["signposts", "chains", "ops"] | None = None
    instrumented_ms: list[float] = []  # The step with signposts on, paired with `samples_ms`.


class Span(Record):
    """Self time of one stage. The spans of a phase add up to its median."""

    phase: str
    stage: str
    layer_kind: str
    self_ms: float
    samples_ms: list[float] = []
    evidence: Evidence = "measured"
    layer: int | None = None
    part: str | None = None  # Inside a MoE block: moe (its own glue), router, experts, gate, up, down...
    bytes: int | None = None
    flops: int | None = None
