"""What a sweep stores: one row for each config."""

import json
from typing import Any, Literal

from kprof.records.store import Record
from kprof.records.timing import Evidence

SWEEP_COLUMNS = (
    "target shared_limit config outcome reason shared_bytes registers occupancy median_ms evidence"
)


class SweepRow(Record):
    target: str
    shared_limit: int
    config: dict[str, Any]
    outcome: Literal["rejected", "fits", "verified", "measured", "wrong", "failed"]
    reason: str | None = None
    shared_bytes: int | None = None
    evidence: Evidence


class SweepFacts(Record):
    rows: list[SweepRow]

    def table(self) -> list[dict[str, object]]:
        return [{**row.model_dump(), "config": json.dumps(row.config)} for row in self.rows]
