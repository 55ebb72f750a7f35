"""What a sweep stores: the GPU that it was for, and one row for each config."""

import json
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

from kprof.hardware.gpus import Target
from kprof.records.facts import Columns, Facts, Fault, Loss, Row, first_few
from kprof.records.run import JobView
from kprof.records.store import Record
from kprof.records.timing import Timing
from kprof.records.warning import ResultWarning
from kprof.tuning.configs import Autotuned, ConfigRow, KernelConfig, config_key, config_label

_TUNED_FILES = "kprof.kinds.sweep.export:tuned_moe_files"
_COLUMNS = (
    "target shared_limit config outcome reason shared_bytes registers occupancy median_ms evidence "
    "kernel shared_share spill_bytes occupancy_limit final_ms rank speedup same_as"
)
WINNER = "winner"  # The one phase that is compared: the fastest config of each run, whichever that is.
_RAN = ("fits", "verified", "measured")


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
    checked: str | None = None  # Where and how answers were checked, in words.

    @property
    def dtype(self) -> str | None:
        return str(self.shape["dtype"]).removeprefix("torch.") if "dtype" in self.shape else None

    def rows_and_default(self) -> list[ConfigRow]:
        return [*self.rows, *filter(None, [self.default_row])]

    def finalists(self, limit: int | None = None) -> list[ConfigRow]:
        """Fastest first, one for each binary. Empty unless configs were timed."""
        rows = [row for row in self.rows if row.under(limit).final_ms is not None and row.same_as is None]
        return sorted(rows, key=lambda row: (row.rank or 0, row.final_ms or 0))

    def table(self) -> list[dict[str, object]]:
        limits: list[int | None] = [*self.shared_limits] or [None]
        return [self._table_row(row.under(limit), limit) for limit in limits for row in self.rows]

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

    columns: ClassVar[Columns] = {"sweeps": _COLUMNS}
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
        finalists = self.finalists()
        best = timings.get(config_label(finalists[0].config)) if finalists else None
        return {WINNER: best} if best else {}

    def lost_since(self, old: Self) -> Iterator[Loss]:
        """A config that no longer fits is a trade-off. One that fails, or none left that runs, is not."""
        ran = {config_key(row.config) for row in old.rows if row.outcome in _RAN}
        if failed := [row for row in self.rows if row.outcome == "failed" and config_key(row.config) in ran]:
            texts = (f"{config_label(row.config)} now fails ({row.reason})" for row in failed)
            yield Loss(None, "failed", first_few(texts))
        elif ran and all(row.outcome == "rejected" for row in self.rows):
            yield Loss(None, "failed", f"no config can run on {self.target.name} any more")
