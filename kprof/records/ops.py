"""The ops of a trace or a replay: the rows of the `ops` table."""

from kprof.records.store import Record
from kprof.records.timing import Evidence

OP_COLUMNS = "phase position op stage layer_kind count time_ms shapes dtype evidence"


class Op(Record):
    phase: str
    position: int | None = None
    op: str
    stage: str | None = None
    layer_kind: str | None = None
    count: int = 1
    time_ms: float | None = None
    shapes: str | None = None
    dtype: str | None = None
    evidence: Evidence
