"""What `kind: kernel` stores beside its timings: what became of each implementation."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Literal, Self

from kprof.hardware.gpus import Target
from kprof.records.facts import Columns, Facts, Fault, Loss, Row
from kprof.records.rates import Rate, step_rate
from kprof.records.run import JobView
from kprof.records.stats import Estimate
from kprof.records.store import Record
from kprof.records.timing import Timing
from kprof.records.warning import ResultWarning
from kprof.tuning.configs import BEST, ConfigRow, KernelConfig

# Each implementation's name is the phase of its timing. A kernel's `alternatives` keep their own names.
BASELINE, COMPILED, MLX = "torch_unfused", "torch_compile", "mlx"
STANDARD_NAMES = (BASELINE, BEST, COMPILED, MLX)
TRITON, LAUNCH = "triton", "launch"  # The kernel's own launch, with Triton in it or without.

# `verified` is right in Triton's interpreter, and not timed. `rejected` does not fit the GPU.
ImplementationOutcome = Literal["measured", "verified", "wrong", "rejected", "failed", "not_run"]
_COLUMNS = (
    "kernel implementation outcome reason evidence median_ms mean_ms std_ms samples "
    "speedup speedup_low speedup_high gb_per_s flops_per_s ceiling_share bound "
    "shape_run dtype_run cache config tuned compiled_for shared_bytes registers spill_bytes "
    "occupancy occupancy_limit"
)
_RESOURCES = {"shared_bytes", "registers", "spill_bytes", "occupancy", "occupancy_limit"}


class Implementation(Record):
    name: str
    outcome: ImplementationOutcome
    reason: str | None = None
    form: str | None = None  # How it computes the answer, in words.


class KernelFacts(Record, Facts):
    kernel: str
    shape: dict[str, Any]  # As timed.
    full_shape: dict[str, Any]  # As asked for, and as Triton compiles it. A CPU is timed at less.
    check_shape: dict[str, Any] | None = None
    cache: Literal["cold", "hot"] = "cold"
    clock: Literal["events", "host"] = "host"
    bytes_from: Literal["kernel", "tensors"] = "kernel"  # Its `bytes_moved`, or each input and output once.
    config: KernelConfig = {}
    tuned: bool = False  # Whether that is a sweep's winner, or the kernel's default.
    target: Target | None = None
    compiled: ConfigRow | None = None  # Triton's resources on the target.
    implementations: list[Implementation] = []

    columns: ClassVar[Columns] = {"kernels": _COLUMNS}

    def faults(self, warnings: Sequence[ResultWarning]) -> list[Fault]:
        wrong = (each.name for each in self.implementations if each.outcome == "wrong")
        return super().faults(warnings) + [
            Fault(f"wrong {name}", f"{name} gives a wrong answer", name) for name in wrong
        ]

    def lost_since(self, old: Self) -> Iterator[Loss]:
        """Those that were right in the interpreter, and are now neither right nor wrong."""
        now = {each.name: each for each in self.implementations}
        for name in (each.name for each in old.implementations if each.outcome == "verified"):
            if name not in now:
                yield Loss(name, "missing", "the new run did not check it")
            elif now[name].outcome in ("failed", "rejected", "not_run"):
                reason = f"it was right in the interpreter, and now: {now[name].reason}"
                yield Loss(name, "missing" if now[name].outcome == "not_run" else "failed", reason)

    def table_rows(self, job: JobView, table: str) -> Iterator[Row]:
        """One for each implementation, timed or not."""
        timings, gains = {timing.phase: timing for timing in job.result.timings}, speedups(job.result.timings)
        for each in self.implementations:
            row: Row = {"implementation": each.name, "outcome": each.outcome, "reason": each.reason}
            row["kernel"] = job.entry.axes.get("kernel", self.kernel)
            if each.name in (TRITON, LAUNCH):
                row |= {"config": json.dumps(self.config), "tuned": self.tuned}
                if self.compiled and self.target:
                    row |= self.compiled.model_dump(include={*_RESOURCES, "evidence"})
                    row["compiled_for"] = self.target.name
            if timing := timings.get(each.name):
                summary, rate = timing.summary(), step_rate(job.result, timing, job.ceilings)
                row["ceiling_share"], row["bound"] = ceiling_share(rate)
                row |= {
                    "evidence": timing.evidence,
                    "median_ms": summary.median,
                    "mean_ms": summary.mean,
                    "std_ms": summary.std,
                    "samples": summary.samples,
                    "gb_per_s": rate.gb_per_s,
                    "flops_per_s": rate.flops_per_s,
                    "shape_run": json.dumps(self.shape),
                    "dtype_run": job.result.dtype,
                    "cache": self.cache,
                }
            if gain := gains.get(each.name):
                row["speedup"] = gain.median
                if each.name != BASELINE:
                    row |= {"speedup_low": gain.low, "speedup_high": gain.high}
            yield row


def speedups(timings: Sequence[Timing]) -> dict[str, Estimate]:
    """Over the baseline, round by round. Only right answers are timed, so no other has one."""
    usable = {timing.phase: timing for timing in timings if min(timing.samples_ms) > 0}
    if BASELINE not in usable:
        return {}
    return {name: usable[BASELINE].over(timing) for name, timing in usable.items()}


def ceiling_share(rate: Rate) -> tuple[float | None, str | None]:
    """Of the ceiling that allows this work the least speed, and that ceiling's name."""
    if rate.compute_bound:
        return rate.matmul_share, "matmul"
    return rate.bandwidth_share, None if rate.bandwidth_share is None else "bandwidth"
