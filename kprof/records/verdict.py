"""What a comparison of two times says, be it of two runs or of a variant and its base."""

from typing import Literal

from kprof.records.store import Record

Verdict = Literal["faster", "slower", "same", "inconclusive", "missing", "skipped", "failed", "wrong"]
BROKEN = ("wrong", "failed", "skipped", "missing")
WORST_FIRST = (*BROKEN, "slower", "faster", "inconclusive", "same")


class StageChange(Record):
    """Stages that differ only in a layer's number are one, with `*` for it, unless one layer stands out."""

    stage: str
    layer_kind: str
    old_ms: float
    new_ms: float  # Its share of the new step, of the old step's time times the row's ratio.
    share: float  # Of the step's change. Negative if it went the other way.
