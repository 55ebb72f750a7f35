"""What an imported trace stores beside its timings, spans and ops."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Self

from kprof.records.facts import Facts
from kprof.records.timing import Timing
from kprof.traces.estimates import PhaseEstimate
from kprof.traces.summary import TraceSummary


@dataclass(frozen=True)
class TraceFacts(TraceSummary, Facts):
    estimates: list[PhaseEstimate] = field(default_factory=list)
    # Of a trace with steps or ranks: its `eager` and `replay` phases, for a baseline that has neither.
    timings_without_steps: list[Timing] = field(default_factory=list)

    def timings_split_like(self, old: Self) -> list[Timing] | None:
        return None if old.timings_without_steps else self.timings_without_steps

    def part_times_ms(self, phase: str) -> dict[str, dict[str, float]]:
        if not (own := next((one for one in self.phases if one.phase == phase), None)):
            return {}
        shapes_ms: dict[str, float] = defaultdict(float)
        for shape in own.by_shape:  # Its type is left out, so that one that was quantised pairs up.
            shapes_ms[shape.name] += shape.time_us / 1e3
        return {
            "class": {total.name: (total.time_us or 0) / 1e3 for total in own.by_class},
            "shape": shapes_ms,
        }

    def imported_hardware(self) -> dict[str, object]:
        # A kprof that stored no launch coverage did not name a GPU from its memory and SMs either.
        unknown = self.device is None and self.launch_coverage is None
        return ({} if unknown else {"device": self.device}) | {"device count": self.devices}
