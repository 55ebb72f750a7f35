"""What a job that is run eagerly and then replayed stores beside its timings, spans and ops."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from kprof.records.facts import Columns, Facts, Fault, Row
from kprof.records.run import JobView
from kprof.records.stats import Estimate
from kprof.records.store import Record
from kprof.records.timing import Timing
from kprof.records.warning import ResultWarning
from kprof.traces.summary import EAGER, REPLAY

# Of the largest value. Beyond this, a replay's difference from eager is more than 16-bit rounding.
ROUNDING = 0.02


class Agreement(Record):
    """The replay's output against eager's."""

    identical: bool  # Bit for bit.
    max_abs_difference: float | None = None  # None if shapes, or which values are finite, differ.
    max_relative_difference: float | None = None  # Of the largest eager value.


class ForwardPass(Record):
    """What was timed of a model that was given by name."""

    model_class: str
    encoder_decoder: bool
    parameters: int
    shapes: dict[str, list[int]]  # By the argument's name.
    made_from: list[str]

    def inputs(self) -> str:
        return ", ".join(f"{name} {'x'.join(map(str, shape))}" for name, shape in self.shapes.items())


class ReplayFacts(Record, Facts):
    method: str  # What a replay is on this device.
    failure: str | None = None  # Why it could not be captured.
    capture_ms: float | None = None
    op_count: int | None = None
    eager_op_count: int | None = None
    unlabelled: str | None = None  # Why the replayed ops have no labels.
    finite: dict[str, bool]  # By phase.
    agreement: Agreement | None = None
    evaluations: int | None = None  # Of a diffusion model.
    forward: ForwardPass | None = None
    compiled: bool | None = None  # Whether the user's code runs `torch.compile` itself.

    columns: ClassVar[Columns] = {"jobs": "capture_ms op_count dispatch_share finite replay_identical"}

    def job_cells(self, job: JobView) -> Row:
        ratio = replay_ratio(job.result.timings)
        return self.model_dump(include={"capture_ms", "op_count"}) | {
            "dispatch_share": ratio and 1 - ratio.median,
            "finite": all(self.finite.values()),
            "replay_identical": self.agreement and self.agreement.identical,
        }

    def faults(self, warnings: Sequence[ResultWarning]) -> list[Fault]:
        listed = [
            Fault(f"not finite {phase}", f"the output of {phase} is not finite", phase)
            for phase, finite in self.finite.items()
            if not finite
        ]
        if not self.agreement or self.agreement.identical:
            return listed
        largest, share = self.agreement.max_abs_difference, self.agreement.max_relative_difference
        text = "the replay's output differs from eager's " + (
            "in its shape, or in which values are finite" if largest is None else f"by up to {largest:.2g}"
        )
        # Two faults, so that a replay that goes from a rounding error to a large one has a new fault.
        far = largest is None or (largest > 0 if share is None else share > ROUNDING)
        return [*listed, *(Fault(key, text, REPLAY) for key in ["differs", "far off"][: 1 + far])]

    def implementation_choices(self) -> Mapping[str, str]:
        return {"class": self.forward.model_class, "inputs": self.forward.inputs()} if self.forward else {}

    def why_untimed(self) -> str | None:
        return self.failure and f"it could not be captured: {self.failure}"


def replay_ratio(timings: Sequence[Timing]) -> Estimate | None:
    """`replay / eager`, round by round. The dispatch overhead is `1 - replay / eager`."""
    phases = {timing.phase: timing for timing in timings if timing.group == EAGER}
    return phases[REPLAY].over(phases[EAGER]) if EAGER in phases and REPLAY in phases else None
