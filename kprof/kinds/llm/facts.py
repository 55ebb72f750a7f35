"""What a language-model job stores beside its timings and spans."""

from typing import Literal

from kprof.models.sizes import Architecture
from kprof.records.store import Record


class Routing(Record):
    """The experts that one step really chose, summed over its MoE layers."""

    bytes_per_expert: int  # In one layer; the mean, where layers differ.
    experts_read: int  # An expert that several tokens of a forward pass chose is read once.
    expert_bytes: int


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


class LlmFacts(Record):
    architecture: Architecture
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
