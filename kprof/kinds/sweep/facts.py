"""What a sweep stores: the GPU that it was for, and one row for each config."""

import json
import math
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

from kprof.hardware.gpus import Target
from kprof.kernels.registry import eight_bit_matmul
from kprof.records.facts import Columns, Facts, Fault, Loss, Row, first_few
from kprof.records.run import JobView
from kprof.records.store import Record
from kprof.records.timing import Timing
from kprof.records.warning import ResultWarning
from kprof.tuning.configs import Autotuned, ConfigRow, KernelConfig, config_key, config_label
from kprof.tuning.launches import Gap, ScriptLaunch, unfit
from kprof.tuning.winners import Winner

_TUNED_FILES = "kprof.kinds.sweep.tuned:report_files"
_COLUMNS = (
    "target shared_limit config outcome reason shared_bytes registers occupancy median_ms evidence "
    "kernel shared_share spill_bytes occupancy_limit final_ms rank speedup same_as"
)
_SCRIPT_COLUMNS = "launch:str file:str line:int called_at:str key:str"
WINNER = "winner"  # The one phase that is compared: the fastest config of each run, whichever that is.
_RAN = ("fits", "verified", "measured")


class Shipped(Record):
    """The tuned file that an installed server has for this op and GPU."""

    server: str
    body: dict[int, KernelConfig]
    config: KernelConfig | None  # What it runs at this token count, if the swept kernel can run that too.
    row: ConfigRow | None = None  # That config, timed and ranked.


class SweepFacts(Record, Facts):
    kernel: str
    target: Target
    shape: dict[str, Any]
    space: dict[str, list[Any]]
    valid_configs: int  # Those of the space that meet the kernel's constraints. A `budget` tries fewer.
    default: KernelConfig
    flops: int | None = None
    bytes: int | None = None
    shared_limits: list[int] = []  # Ascending. `rows` are for the last.
    screening: Literal["early", "full", "none"]  # How far each config was compiled, to be pruned.
    rows: list[ConfigRow]
    default_row: ConfigRow | None = None  # Timed and ranked, whether or not the space holds it.
    autotuned: list[Autotuned] = []
    winners: list[Winner] = []  # For `use_tuned`.
    launches: list[ScriptLaunch] | None = None  # Of a script, which `kernel` names. It has no `rows`.
    gaps: list[Gap] = []
    checked: str | None = None  # Where and how answers were checked, in words.
    shipped: list[Shipped] = []
    prior: list[str] = []  # The earlier sweeps from which the search began.

    @property
    def dtype(self) -> str | None:
        stated = str(self.shape["dtype"]).removeprefix("torch.") if "dtype" in self.shape else None
        return eight_bit_matmul(self.shape) or stated

    def rows_and_default(self) -> list[ConfigRow]:
        return [*self.rows, *self.rivals()]

    def rivals(self) -> list[ConfigRow]:
        """The default and the servers' shipped configs, which are in the final however slow they are."""
        return list(filter(None, [self.default_row, *(each.row for each in self.shipped)]))

    def distance(self, shape: Mapping[str, Any]) -> float:
        """In doublings. Another dtype or mode counts as more than any size."""

        def apart(ours: Any, theirs: Any) -> float:
            if all(type(size) in (int, float) and size > 0 for size in (ours, theirs)):
                return abs(math.log2(ours / theirs))
            return 0 if ours == theirs else 100

        return sum(apart(shape.get(key), value) for key, value in self.shape.items())

    def finalists(self, limit: int | None = None) -> list[ConfigRow]:
        """Fastest first, one for each binary. Empty unless configs were timed."""
        rows = [row for row in self.rows if row.under(limit).final_ms is not None and row.same_as is None]
        return sorted(rows, key=lambda row: (row.rank or 0, row.final_ms or 0))

    def table(self) -> list[dict[str, object]]:
        limits: list[int | None] = [*self.shared_limits] or [None]
        if self.launches is not None:
            return [row for limit in limits for row in self._script_rows(self.launches, limit)]
        return [self._table_row(row.under(limit), limit) for limit in limits for row in self.rows]

    def unfit(self) -> list[str]:
        """Each reason why it is not known to run, under the least of its limits."""
        limit = min(self.shared_limits, default=None)
        if self.launches is not None:
            return list(unfit(self.launches, self.gaps, limit))
        rows = [row.under(limit) for row in self.rows]
        if any(row.outcome in _RAN and (row.screened or row.median_ms) for row in rows):
            return []
        least = min(rows, key=lambda row: (row.shared_bytes is None, row.shared_bytes))
        return [f"{self.kernel} has no config that is known to fit: {least.reason}"]

    def _script_rows(self, launches: list[ScriptLaunch], limit: int | None) -> Iterator[dict[str, object]]:
        for launch in launches:
            where = {"launch": launch.name, **launch.model_dump(include={"file", "line", "called_at", "key"})}
            for row in (row.under(limit) for row in launch.rows):
                verdict = dict(zip(("outcome", "reason"), launch.verdict(row), strict=True))
                yield self._table_row(row, limit) | where | verdict
        for gap in self.gaps:
            where = {"launch": None, "file": gap.file, "line": gap.line, "called_at": None, "key": None}
            empty = self._table_row(ConfigRow(config={}, outcome="failed"), limit)
            yield empty | where | {"outcome": "unknown", "reason": gap.reason}

    @staticmethod
    def failure_row(kernel: str, target: str, reason: str) -> dict[str, object]:
        """For a target on which not even the configs are known."""
        stated = {"kernel": kernel, "target": target, "config": "{}", "outcome": "failed", "reason": reason}
        return {column: stated.get(column) for column in _COLUMNS.split()}

    def _table_row(self, row: ConfigRow, limit: int | None) -> dict[str, object]:
        values = row.model_dump() | {
            "kernel": self.kernel,
            "target": self.target.name,
            "shared_limit": limit,
            "config": json.dumps(row.config),
            "same_as": row.same_as and json.dumps(row.same_as),
            "shared_share": row.shared_bytes / limit if limit and row.shared_bytes is not None else None,
        }
        return {column: values[column] for column in _COLUMNS.split()}

    columns: ClassVar[Columns] = {"sweeps": f"{_COLUMNS} {_SCRIPT_COLUMNS}"}
    writers: ClassVar[tuple[str, ...]] = (_TUNED_FILES,)

    def table_rows(self, job: JobView, table: str) -> list[Row]:
        return self.table()

    def report_files(self, job: JobView["SweepFacts"]) -> Mapping[str, str]:
        return dict(pkgutil.resolve_name(_TUNED_FILES)(job))

    def faults(self, warnings: Sequence[ResultWarning]) -> list[Fault]:
        rows = {config_key(row.config): row for row in self.rows_and_default()}
        return super().faults(warnings) + [
            Fault(f"wrong {key}", f"{config_label(row.config)} gives a wrong answer")
            for key, row in rows.items()
            if row.outcome == "wrong"
        ]

    def comparable_phases(self, timings: Mapping[str, Timing]) -> Mapping[str, Timing]:
        if self.launches is not None:
            winners = ((launch.label, row) for launch in self.launches for row in launch.finalists()[:1])
            return {label: timings[f"{label}: {config_label(row.config)}"] for label, row in winners}
        finalists = self.finalists()
        best = timings.get(config_label(finalists[0].config)) if finalists else None
        return {WINNER: best} if best else {}

    def lost_since(self, old: Self) -> Iterator[Loss]:
        """A config that no longer fits is a trade-off. One that fails, or none left that runs, is not."""
        if self.launches is not None:
            yield from (
                [Loss(None, "failed", first_few(self.unfit()))] if self.unfit() and not old.unfit() else []
            )
            return
        ran = {config_key(row.config) for row in old.rows if row.outcome in _RAN}
        if failed := [row for row in self.rows if row.outcome == "failed" and config_key(row.config) in ran]:
            texts = (f"{config_label(row.config)} now fails ({row.reason})" for row in failed)
            yield Loss(None, "failed", first_few(texts))
        elif ran and all(row.outcome == "rejected" for row in self.rows):
            yield Loss(None, "failed", f"no config can run on {self.target.name} any more")
