"""A kernel's config, and the row that says what became of it."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from kprof.records.stats import Estimate
from kprof.records.store import Record
from kprof.records.timing import Evidence

KernelConfig = dict[str, Any]
Outcome = Literal["rejected", "fits", "verified", "measured", "wrong", "failed"]
REFERENCE, BEST = "reference", "torch_best"  # The phases of a kernel's `reference` and `best`, when timed.
LAUNCH_OPTIONS = ("num_warps", "num_stages")  # They change how a kernel runs, and not what it computes.
TIE = 1.005  # A smaller ratio of two times comes and goes with where the tensors lie in memory.


def config_key(config: Mapping[str, Any]) -> str:
    return json.dumps(config, sort_keys=True)


def config_label(config: Mapping[str, Any]) -> str:
    """For people, and as the phase of a config's timing."""
    return " ".join(f"{name}={value}" for name, value in config.items()) or "the only config"


class Autotuned(Record):
    """The config of a kernel's own `@triton.autotune` that supplies whatever is not swept."""

    values: dict[str, str]  # As Python source.
    pre_hook: bool = False
    kernel: str | None = None
    pre_hook_name: str | None = None


class ConfigRow(Record):
    """Where a launch has several kernels, each resource is that of the kernel that is worst off in it."""

    config: KernelConfig
    outcome: Outcome
    reason: str | None = None
    evidence: Evidence | None = None
    screened: bool = True  # False if the launch does not run without a GPU.
    options: dict[str, int] = {}  # `num_warps` and `num_stages` as compiled, whether or not they were swept.
    autotuned: list[Autotuned] = []  # One for each autotuner that the launch goes through.
    shared_bytes: int | None = None
    registers: int | None = None
    spill_bytes: int | None = None  # Per thread, as are registers.
    occupancy: float | None = None
    occupancy_limit: str | None = None
    median_ms: float | None = None  # Timed alone, as every config is.
    same_as: KernelConfig | None = None  # The config with the same binary, which was timed for both.
    final_ms: float | None = None  # Timed again, interleaved with the other finalists.
    rank: int | None = None  # Finalists that cannot be told apart share one.
    speedup: float | None = None  # Over the default config, in the final.

    def under(self, limit: int | None) -> "ConfigRow":
        """What becomes of this config where a block may have only `limit` bytes of shared memory."""
        if limit is None or self.shared_bytes is None or self.shared_bytes <= limit:
            return self
        return ConfigRow(
            **self.model_dump(include={"config", "shared_bytes", "registers", "spill_bytes"}),
            outcome="rejected",
            reason=f"shared memory: requires {self.shared_bytes} bytes, allowed {limit}{self._unswept()}",
            evidence="compiled" if self.evidence == "measured" else self.evidence,
        )

    def _unswept(self) -> str:
        """The constants that the config leaves to autotuners, which its own label does not show."""
        left = (
            (each.kernel, {k: v for k, v in each.values.items() if k not in (*self.config, *LAUNCH_OPTIONS)})
            for each in self.autotuned
        )
        return "".join(f"; {kernel} takes {config_label(values)}" for kernel, values in left if values)


def clearly_slower(ratio: Estimate) -> bool:
    """Whether the whole interval of a ratio of two times is beyond a tie."""
    return (ratio.low or 0) > TIE
