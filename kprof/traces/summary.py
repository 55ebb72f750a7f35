"""The totals of a trace, and of each of its phases.

These are dataclasses, which pydantic stores as well, so that `kprof trace` has no models to build.
"""

from dataclasses import dataclass, field

EAGER, REPLAY, REST = "eager", "replay", "rest"
STEP_PHASES = PREFILL, DECODE, MIXED, STEP = "prefill", "decode", "mixed", "step"
MATRIX_CLASSES = ("gemm", "attention", "moe", "conv")  # The others are bound by bandwidth alone.
SYNTHETIC = "synthetic"  # A device's name starts with this if no device ran the trace.
LOW_CORE_SHARE = 0.25


@dataclass(frozen=True)
class Total:
    """The ops of one name, stage or layer kind."""

    name: str
    count: int
    time_us: float | None


@dataclass(frozen=True)
class ClassTotal(Total):
    """The ops of one class. Its work is modelled, and is that of the ops whose shapes are known."""

    flops: int | None = None
    bytes: int | None = None
    counted_us: float = 0  # The time of those ops.
    saving_us: float | None = None  # If they all ran at the roof.


@dataclass(frozen=True)
class ShapeTotal:
    """The calls of an operator at one shape. Time, FLOPs and bytes are those of all calls together."""

    name: str
    op_class: str
    dims: list[int]
    dtype: str | None
    kernel: str  # The one with the most time.
    count: int
    time_us: float
    flops: int
    bytes: int
    ideal_us: float | None  # At the data sheet's rates.
    bound: str | None  # Which of them it is: bandwidth or compute.

    @property
    def roof_share(self) -> float | None:
        """None above the roof too: its data came from a cache, or it did less work than its shapes say."""
        return self.ideal_us / self.time_us if self.ideal_us and self.ideal_us <= self.time_us else None

    @property
    def saving_us(self) -> float | None:
        return None if self.ideal_us is None else max(0, self.time_us - self.ideal_us)


@dataclass(frozen=True)
class Roof:
    """A GPU's data sheet."""

    target: str
    title: str
    bytes_per_s: float
    flops_per_s: dict[str, float]


@dataclass(frozen=True)
class Rank:
    """Its times are unions, as streams overlap."""

    name: str
    device_ops: int
    compute_us: float
    communication_us: float
    exposed_us: float  # Communication beside which no other kernel ran.
    wait_us: float | None  # The part of its communication in which it waited for a later rank.


@dataclass(frozen=True)
class Gap:
    """The device's wait before one op."""

    op: str
    position: int
    gap_us: float


@dataclass(frozen=True)
class PhaseSummary:
    """Of the phase's median run. Each list holds the largest entries, largest first."""

    phase: str
    runs: int
    device_ops: int
    timed_ops: int
    labelled_ops: int
    labels_from: str | None  # The phase whose labels passed to this one by position.
    device_us: float | None
    gap_us: float | None
    by_op: list[Total]
    by_stage: list[Total]
    by_kind: list[Total]
    gaps: list[Gap]
    low_core: list[Total]
    low_core_us: float | None
    conversions: list[Total]
    conversion_us: float
    by_class: list[ClassTotal] = field(default_factory=list)
    by_shape: list[ShapeTotal] = field(default_factory=list)  # Ranked by the time that could be saved.
    other: list[Total] = field(default_factory=list)  # The kernels of no known class.
    p10_us: float | None = None  # Of the runs' device times, likewise p90.
    p90_us: float | None = None
    idle_us: float | None = None  # Of steps: the median, with the wait before each step's first op.


@dataclass(frozen=True)
class TraceSummary:
    """Of the whole selected range, over all phases and runs."""

    source_format: str
    device: str | None
    devices: int
    cores: int | None  # What low core use is judged against: the device's, or the most that an op used.
    device_ops: int
    timed_ops: int
    coverage: float
    device_us: float | None
    gap_us: float | None
    busy_us: float | None  # Where ops can overlap: the time in which at least one kernel or copy ran.
    host_ops: int
    host_us: float | None
    captured_ops: int  # Recorded for a replay. They did not run, and are in no other figure.
    replays: int
    by_op: list[Total]
    copies: list[Total]
    host: list[Total]
    signposts: list[str]  # The first that are neither stages nor layer kinds.
    phases: list[PhaseSummary]
    by_class: list[ClassTotal] = field(default_factory=list)
    roof: Roof | None = None
    no_roofline: str | None = None  # Why there is none, or why much of the time has none.
    host_only: bool = False  # It has no kernels, and its ops are operators on the host.
    idle: list[Total] = field(default_factory=list)  # The gaps, by what the host was doing.
    ranks: list[Rank] = field(default_factory=list)
    slowest_rank: str | None = None
    overlap_us: float | None = None  # By how much the times of kernels and copies exceed the busy time.
    launch_coverage: float | None = None  # The share of launches that have kernels.

    @property
    def synthetic(self) -> bool:
        return (self.device or "").startswith(SYNTHETIC)

    @property
    def copy_us(self) -> float:
        return sum(total.time_us or 0 for total in self.copies)

    @property
    def main_phase(self) -> PhaseSummary:
        """The kind of step with the most time. Else the replay, as that is served, unless it takes little."""

        def total_us(phase: PhaseSummary) -> float:
            return (phase.device_us or 0) * phase.runs

        timed = [phase for phase in self.phases if phase.device_us]
        if steps := [phase for phase in timed if phase.phase in STEP_PHASES]:
            return max(steps, key=total_us)
        replays = [phase for phase in timed if phase.phase.startswith(REPLAY)]
        small = sum(map(total_us, replays)) < 0.1 * (self.device_us or 0)
        if small and not any(phase.labels_from for phase in replays):
            replays = []
        return max(replays or [phase for phase in timed if phase.phase != REST] or self.phases, key=total_us)
