"""What a language-model job stores beside its timings and spans."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from kprof.estimates.beside import StepBeside
from kprof.models.sizes import ModelSizes
from kprof.records.facts import Columns, Facts, Row
from kprof.records.machine import Ceiling
from kprof.records.rates import Rate, grouped_rates, rate
from kprof.records.result import Result
from kprof.records.run import JobView
from kprof.records.store import Record
from kprof.records.timing import Timing

HOST_WAIT = "host_wait"  # As a layer kind: the time in which a GPU runs nothing.


class Routing(Record):
    """The experts that one step really chose, summed over its MoE layers."""

    bytes_per_expert: int  # In one layer; the mean, where layers differ.
    experts_read: int  # An expert that several tokens of a forward pass chose is read once.
    expert_bytes: int

    @classmethod
    def of(cls, experts_read: int, expert_bytes: int) -> Self | None:
        """None for a step that read no expert."""
        if not experts_read:
            return None
        each = expert_bytes // experts_read
        return cls(bytes_per_expert=each, experts_read=experts_read, expert_bytes=expert_bytes)


class Paging(Record):
    """While one phase was warmed up and sampled."""

    major_faults: int  # Times that this process waited for a page from the disk.
    swapped_bytes: int | None  # Into swap and out of it, on the whole machine.


class Promotion(Record):
    """Weights of 16 bits that a decode step multiplied in float32, though nobody asked for that."""

    stored: str
    share: float  # Of the FLOPs on weights.
    stage: str | None  # Where float32 starts. None if the loader widened the weights themselves.


class HostTime(Record):
    """Of one step: the time in which no kernel ran, or the CPU time of the thread that submits the work."""

    phase: str
    method: Literal["idle", "thread"]
    host_ms: float


class NextToken(Record):
    """A decode step's output against that of another step."""

    same_tokens: bool = True
    logit_difference: float | None = None  # The largest. None if that is not finite.


class Deployment(NextToken):
    """Of a compiled or captured decode step. What does not apply to its mode is None.

    Its output is set against the eager step's, on the same weights and cache.
    """

    compile_ms: float | None = None  # The first call, with its one step.
    from_compile_cache: bool = False
    graph_breaks: int | None = None
    recompiles: int | None = None  # While it was warmed up and sampled.
    capture_ms: float | None = None


class NewDepth(Record):
    """The median decode step over some cache depths: when they first came up, and when they came again."""

    depths: int
    new_ms: float
    seen_ms: float


class LlmFacts(Record, Facts):
    architecture: ModelSizes
    parameters: int | None
    weight_bytes: int
    weight_types: dict[str, int]  # Storage type to bytes.
    implementation: dict[str, str] = {}  # Choices that the backend made, such as the attention kernel.
    load_ms: float
    load_peak_bytes: int | None
    peak_bytes: int | None
    peak_method: str
    routing: dict[str, Routing] = {}  # By phase.
    paging: dict[str, Paging] = {}  # By phase.
    promotion: Promotion | None = None
    host_time: HostTime | None = None
    deployment: Deployment | None = None
    against_unquantised: NextToken | None = None  # The timed step, against eager before `quantize` on torch.
    new_depth: NewDepth | None = None
    estimates: dict[str, StepBeside] = {}  # By phase, on a GPU whose rates are known.

    columns: ClassVar[Columns] = {
        "jobs": "load_ms peak_bytes weight_bytes",
        "timings": "bytes_per_expert expert_bytes_per_token moe_gb_per_s",
    }

    def job_cells(self, job: JobView) -> Row:
        compiled = self.deployment.model_dump(include={"compile_ms", "recompiles"}) if self.deployment else {}
        return self.model_dump(include={"load_ms", "peak_bytes", "peak_method", "weight_bytes"}) | compiled

    def timing_cells(self, job: JobView["LlmFacts"], timing: Timing) -> Row:
        moe = moe_rates(job.result, timing, job.ceilings)
        return {
            "bytes_per_expert": moe and moe.routing.bytes_per_expert,
            "expert_bytes_per_token": moe and moe.expert_bytes_per_token,
            "moe_gb_per_s": moe and moe.block and moe.block.gb_per_s,
        }

    def implementation_choices(self) -> Mapping[str, str]:
        return self.implementation


@dataclass(frozen=True)
class MoeRates:
    routing: Routing
    expert_bytes_per_token: float
    block: Rate | None  # All bytes of the MoE blocks, over their time. None without a breakdown.
    over_step: Rate  # The experts' bytes, over the whole step's time.


def part_rate(
    result: Result, phase: str, parts: Container[str], ceilings: Mapping[str, Ceiling]
) -> Rate | None:
    """Of these parts of the MoE blocks together."""
    return grouped_rates(result, phase, lambda span: span.part in parts, ceilings).get(True)


def moe_rates(result: Result[LlmFacts], timing: Timing, ceilings: Mapping[str, Ceiling]) -> MoeRates | None:
    routing = result.facts.routing.get(timing.phase)
    if not routing or not timing.tokens:
        return None
    return MoeRates(
        routing,
        routing.expert_bytes / timing.tokens,
        grouped_rates(result, timing.phase, lambda span: "moe" if span.part else None, ceilings).get("moe"),
        rate(timing.median_ms, routing.expert_bytes, None, result.dtype, ceilings),
    )
