"""What a measurement says is wrong with the answers of the work that it timed."""

from dataclasses import dataclass

from kprof.kinds.replay.facts import REPLAY, ReplayFacts
from kprof.kinds.sweep.facts import SweepFacts
from kprof.records.result import Measurement
from kprof.tuning.configs import config_key, config_label

# Of the largest value. Beyond this, a replay's difference from eager is more than 16-bit rounding.
_ROUNDING = 0.02


@dataclass(frozen=True)
class Fault:
    key: str  # The same for the same fault in another run, whatever its figures are.
    text: str
    phase: str | None = None


def faults(found: Measurement) -> list[Fault]:
    listed = _of_replay(found.replay) if found.replay else []
    if found.sweep:
        listed += _of_sweep(found.sweep)
    if not found.replay:
        listed += [Fault(n.code, n.message) for n in found.warnings if n.code == "not_finite"]
    if found.kernel:
        listed += [
            Fault(f"wrong {name}", f"{name} gives a wrong answer", name) for name in found.kernel.wrong()
        ]
    return listed


def _of_replay(facts: ReplayFacts) -> list[Fault]:
    listed = [
        Fault(f"not finite {phase}", f"the output of {phase} is not finite", phase)
        for phase, finite in facts.finite.items()
        if not finite
    ]
    if not facts.agreement or facts.agreement.identical:
        return listed
    largest, share = facts.agreement.max_abs_difference, facts.agreement.max_relative_difference
    text = "the replay's output differs from eager's " + (
        "in its shape, or in which values are finite" if largest is None else f"by up to {largest:.2g}"
    )
    # Two faults, so that a replay that used to differ by rounding and is now far off has a new one.
    far = largest is None or (largest > 0 if share is None else share > _ROUNDING)
    return [*listed, *(Fault(key, text, REPLAY) for key in ["differs", "far off"][: 1 + far])]


def _of_sweep(facts: SweepFacts) -> list[Fault]:
    rows = {config_key(row.config): row for row in (*facts.rows, facts.default_row) if row}
    return [
        Fault(f"wrong {key}", f"{config_label(row.config)} gives a wrong answer")
        for key, row in rows.items()
        if row.outcome == "wrong"
    ]
