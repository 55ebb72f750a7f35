"""What a sweep stores: the GPU that it was for, and one row for each config."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from kprof.records.store import Record
from kprof.records.timing import Evidence

Config = dict[str, Any]
Outcome = Literal["rejected", "fits", "verified", "measured", "wrong", "failed"]

SWEEP_COLUMNS = (
    "target shared_limit config outcome reason shared_bytes registers occupancy median_ms evidence "
    "kernel shared_share spill_bytes occupancy_limit final_ms rank speedup same_as"
)
REFERENCE = "reference"  # The phase of the kernel's reference among the finalists' timings.


def config_key(config: Mapping[str, Any]) -> str:
    return json.dumps(config, sort_keys=True)


def config_label(config: Mapping[str, Any]) -> str:
    """For people, and as the phase of a config's timing."""
    return " ".join(f"{name}={value}" for name, value in config.items()) or "the only config"


class Target(Record):
    """A GPU, or for a launch with no Triton in it, any device."""

    name: str
    architecture: str | None = None  # What Triton compiles for: sm_90, gfx942...
    shared_bytes: int | None = None  # The most that one block may have; likewise threads.
    max_threads: int = 1024
    warp_size: int = 32
    sms: int | None = None
    bandwidth_gb_s: float | None = None  # As its maker states it.
    stand_in: bool = False  # Triton cannot compile for it, and `architecture` is another GPU's.
    present: bool = False  # It is the job's device, so configs are timed.


class SweepRow(Record):
    """Where a launch has several kernels, each resource is that of the kernel that is worst off in it."""

    config: Config
    outcome: Outcome
    reason: str | None = None
    evidence: Evidence | None = None
    screened: bool = True  # False if the launch does not run without a GPU.
    options: dict[str, int] = {}  # `num_warps` and `num_stages` as compiled, whether or not they were swept.
    shared_bytes: int | None = None
    registers: int | None = None
    spill_bytes: int | None = None  # Per thread, as are registers.
    occupancy: float | None = None
    occupancy_limit: str | None = None
    median_ms: float | None = None  # Timed alone, as every config is.
    same_as: Config | None = None  # The config with the same binary, which was timed for both.
    final_ms: float | None = None  # Timed again, interleaved with the other finalists.
    rank: int | None = None  # Finalists that cannot be told apart share one.
    speedup: float | None = None  # Over the default config, in the final.

    def under(self, limit: int | None) -> "SweepRow":
        """What becomes of this config where a block may have only `limit` bytes of shared memory."""
        if limit is None or self.shared_bytes is None or self.shared_bytes <= limit:
            return self
        return SweepRow(
            **self.model_dump(include={"config", "shared_bytes", "registers", "spill_bytes"}),
            outcome="rejected",
            reason=f"shared memory: requires {self.shared_bytes} bytes, allowed {limit}",
            evidence="compiled" if self.evidence == "measured" else self.evidence,
        )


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
