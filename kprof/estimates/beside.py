"""Measured times, beside what good kernels would take, by op class."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kprof.estimates.parts import GAPS, HOST
from kprof.hardware.sheets import Sheet

if TYPE_CHECKING:
    from kprof.estimates.model import Estimate

IDLE = "idle"
# Fusion moves time among norms, activations and copies, so they are compared together.
SMALL_KERNELS = "small kernels"
OWN_GROUPS = ("gemm", "attention", "moe", "conv", "communication")


@dataclass(frozen=True)
class Beside:
    """One op class. A figure that is not known is None."""

    name: str
    measured_ms: float | None
    estimate_ms: float | None

    @property
    def ratio(self) -> float | None:
        return self.measured_ms / self.estimate_ms if self.measured_ms and self.estimate_ms else None


@dataclass(frozen=True)
class StepBeside:
    target: str
    title: str
    ms: float
    low_ms: float
    high_ms: float
    classes: list[Beside]


def step_beside(found: "Estimate", sheet: Sheet, measured_ms: Mapping[str, float]) -> StepBeside:
    """`measured_ms` is by op class, with `IDLE`. It may be empty."""
    measured = by_group(measured_ms.items())
    estimated = by_group((name, part.ms) for name, part in found.parts.items())
    classes = [Beside(name, measured.get(name), estimated.get(name)) for name in {**estimated, **measured}]
    return StepBeside(sheet.name, sheet.title, found.ms, found.low_ms, found.high_ms, classes)


def by_group(times_ms: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Largest first."""
    totals: dict[str, float] = defaultdict(float)
    for name, ms in times_ms:
        totals[IDLE if name in (IDLE, GAPS, HOST) else name if name in OWN_GROUPS else SMALL_KERNELS] += ms
    return dict(sorted(totals.items(), key=lambda total: -total[1]))
