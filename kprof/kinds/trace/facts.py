"""What an imported trace stores beside its timings, spans and ops."""

from collections import defaultdict
from dataclasses import dataclass, field

from kprof.records.facts import Facts
from kprof.traces.estimates import PhaseEstimate
from kprof.traces.summary import TraceSummary


@dataclass(frozen=True)
class TraceFacts(TraceSummary, Facts):
    estimates: list[PhaseEstimate] = field(default_factory=list)

    def part_times_ms(self, phase: str) -> dict[str, dict[str, float]]:
        own = next(one for one in self.phases if one.phase == phase)
        shapes_ms: dict[str, float] = defaultdict(float)
        for shape in own.by_shape:  # Its type is left out, so that one that was quantised pairs up.
            shapes_ms[shape.name] += shape.time_us / 1e3
        return {
            "class": {total.name: (total.time_us or 0) / 1e3 for total in own.by_class},
            "shape": shapes_ms,
        }

    def imported_hardware(self) -> dict[str, object]:
        return {"device": self.device, "device count": self.devices}
