"""What an imported trace stores beside its timings, spans and ops."""

from dataclasses import dataclass

from kprof.records.facts import Facts
from kprof.traces.summary import TraceSummary


@dataclass(frozen=True)
class TraceFacts(TraceSummary, Facts):
    def imported_hardware(self) -> dict[str, object]:
        return {"device": self.device, "device count": self.devices}
