"""What a sweep stores: the GPU that it was for, and one row for each config."""

import json
from typing import Any, Literal

from kprof.hardware.target import Target
from kprof.records.store import Record
from kprof.tuning.configs import Config, SweepRow

SWEEP_COLUMNS = (
    "target shared_limit config outcome reason shared_bytes registers occupancy median_ms evidence "
    "kernel shared_share spill_bytes occupancy_limit final_ms rank speedup same_as"
)
REFERENCE = "reference"  # The phase of the kernel's reference among the finalists' timings.


class Autotuned(Record):
    """The first config of a kernel's own `@triton.autotune`, which supplies whatever is not swept."""

    values: dict[str, str]  # As Python source.
    pre_hook: bool = False


class SweepFacts(Record):
    kernel: str
    target: Target
    shape: dict[str, Any]
    space: dict[str, list[Any]]
    valid_configs: int  # Those of the space that meet the kernel's constraints. A `budget` tries fewer.
    default: Config
    flops: int | None = None
    bytes: int | None = None
    shared_limits: list[int] = []  # Ascending. `rows` hold for the last.
    screening: Literal["early", "full", "none"]  # How far each config was compiled, to be pruned.
    rows: list[SweepRow]
    default_row: SweepRow | None = None  # Timed and ranked, whether or not the space holds it.
    autotuned: list[Autotuned] = []
    checked: str | None = None  # Where and how answers were checked, in words.

    def finalists(self, limit: int | None = None) -> list[SweepRow]:
        """Fastest first, one for each binary. Empty unless configs were timed."""
        rows = [row for row in self.rows if row.under(limit).final_ms is not None and row.same_as is None]
        return sorted(rows, key=lambda row: (row.rank or 0, row.final_ms or 0))

    def table(self) -> list[dict[str, object]]:
        limits: list[int | None] = [*self.shared_limits] or [None]
        return [self._table_row(row.under(limit), limit) for limit in limits for row in self.rows]

    def _table_row(self, row: SweepRow, limit: int | None) -> dict[str, object]:
        values = row.model_dump() | {
            "kernel": self.kernel,
            "target": self.target.name,
            "shared_limit": limit,
            "config": json.dumps(row.config),
            "same_as": row.same_as and json.dumps(row.same_as),
            "shared_share": row.shared_bytes / limit if limit and row.shared_bytes is not None else None,
        }
        return {column: values[column] for column in SWEEP_COLUMNS.split()}
