"""What a job that is run eagerly and then replayed stores beside its timings, spans and ops."""

from collections.abc import Sequence

from kprof.records.stats import Estimate
from kprof.records.store import Record
from kprof.records.timing import Timing

EAGER, REPLAY = "eager", "replay"


class Agreement(Record):
    """The replay's output against eager's."""

    identical: bool  # Bit for bit.
    max_abs_difference: float | None = None  # None if shapes, or which values are finite, differ.
    max_relative_difference: float | None = None  # Of the largest eager value.


class ReplayFacts(Record):
    method: str  # What a replay is on this device.
    failure: str | None = None  # Why it could not be captured.
    capture_ms: float | None = None
    op_count: int | None = None
    eager_op_count: int | None = None
    unlabelled: str | None = None  # Why the replayed ops have no labels.
    finite: dict[str, bool]  # By phase.
    agreement: Agreement | None = None
    evaluations: int | None = None  # Of a diffusion model.


def replay_ratio(timings: Sequence[Timing]) -> Estimate | None:
    """Replay over eager, round by round. One less this is the share of eager that was dispatch overhead."""
    phases = {timing.phase: timing for timing in timings if timing.group == EAGER}
    return phases[REPLAY].over(phases[EAGER]) if EAGER in phases and REPLAY in phases else None
