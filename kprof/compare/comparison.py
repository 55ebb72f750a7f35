"""What is stored about two runs side by side, and the exit status that follows from it."""

from typing import Annotated, Any, Literal

from pydantic import Field

from kprof.records.store import Record, Stored
from kprof.records.verdict import BROKEN, StageChange, Verdict

COMPARISON_COLUMNS = (
    "phase verdict ratio ci_low ci_high old_ms new_ms old_processes new_processes yardstick_ratio "
    "unadjusted_ratio unadjusted_verdict stage evidence warnings reason"
)


class PartChange(Record):
    """An op class or a shape. Its time is None in a run that does not have it."""

    part: str
    name: str
    old_ms: float | None
    new_ms: float | None


class Change(Record):
    """One phase of a baseline's job, or with no phase the whole job. Ratios are new time over old."""

    experiment: str
    job: str
    axes: dict[str, Any]
    phase: str | None = None
    verdict: Verdict
    reason: str | None = None
    ratio: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    old_ms: float | None = None
    new_ms: float | None = None
    old_processes: int | None = None
    new_processes: int | None = None
    assumed_spread: bool = False
    yardstick_ratio: float | None = None
    unadjusted_ratio: float | None = None  # Where the calibration loop was used: what follows without it.
    unadjusted_verdict: Verdict | None = None
    warnings: list[str] = []  # The codes, in either run, that tell of a disturbed machine.
    evidence: str | None = None
    stages: list[StageChange] = []
    parts: list[PartChange] = []


class Difference(Record):
    group: Literal["hardware", "version", "environment", "setting", "input", "system"]
    name: str
    old: str | None
    new: str | None
    jobs: list[str]


class JobNote(Record):
    """A job, or a phase of one, that has no row, and why."""

    job: str
    reason: str


class Comparison(Stored):
    old: str
    new: str
    threshold: float
    matched: int  # Jobs that finished in the baseline, and that the new run lists too.
    rows: list[Change]
    differences: list[Difference] = []
    notes: Annotated[list[JobNote], Field(alias="asides")] = []  # Their name in a file.

    def regressions(self) -> list[Change]:
        return [row for row in self.rows if row.verdict in ("slower", *BROKEN)]

    def undecided(self) -> list[Change]:
        """They may hide a regression."""
        return [row for row in self.rows if row.verdict == "inconclusive"]

    def why_incomparable(self) -> str | None:
        """Why the two runs cannot show whether anything regressed."""
        if not self.matched:
            return "no job that finished in the baseline has the name and axes of one in the new run"
        hardware = [f"{d.name} was {d.old} and is {d.new}" for d in self.differences if d.group == "hardware"]
        return f"the hardware differs: {'; '.join(hardware)}" if hardware else None

    def exit_status(self, fail_on_inconclusive: bool = False) -> int:
        """That of `--fail-on-regression`."""
        if self.why_incomparable():
            return 2
        return 1 if self.regressions() or (fail_on_inconclusive and self.undecided()) else 0

    def table(self) -> list[dict[str, object]]:
        """Each row has its experiment, its job and the job's axes, then `COMPARISON_COLUMNS`."""
        rows = []
        for row in self.rows:
            values = row.model_dump() | {"stage": row.stages[0].stage if row.stages else None}
            values["warnings"] = " ".join(row.warnings)
            own = {column: values[column] for column in COMPARISON_COLUMNS.split()}
            rows.append({"experiment": row.experiment, "job": row.job, **row.axes, **own})
        return rows
