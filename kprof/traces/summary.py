"""The totals of a trace, and of each of its phases.

These are dataclasses, which pydantic stores as well, so that `kprof trace` has no models to build.
"""

from dataclasses import dataclass

EAGER, REPLAY, REST = "eager", "replay", "rest"
LOW_CORE_SHARE = 0.25


@dataclass(frozen=True)
class Total:
    """The ops of one name, stage or layer kind."""

    name: str
    count: int
    time_us: float | None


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

    @property
    def synthetic(self) -> bool:
        return self.device == "synthetic"

    @property
    def main_phase(self) -> PhaseSummary:
        """The replay with the most time, since that is what is served, unless replays take little time."""

        def total_us(phase: PhaseSummary) -> float:
            return (phase.device_us or 0) * phase.runs

        timed = [phase for phase in self.phases if phase.device_us]
        replays = [phase for phase in timed if phase.phase.startswith(REPLAY)]
        small = sum(map(total_us, replays)) < 0.1 * (self.device_us or 0)
        if small and not any(phase.labels_from for phase in replays):
            replays = []
        return max(replays or [phase for phase in timed if phase.phase != REST] or self.phases, key=total_us)
