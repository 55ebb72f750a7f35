"""The `kernels` table: one row for each implementation of each job, timed or not."""

import json
from collections.abc import Iterator, Mapping

from kprof.kinds.kernel.facts import BASELINE, LAUNCH, TRITON, speedups
from kprof.records.machine import Ceiling
from kprof.records.rates import Rate, step_rate
from kprof.records.result import Result
from kprof.records.run import Entry

KERNEL_COLUMNS = (
    "kernel implementation outcome reason evidence median_ms mean_ms std_ms samples "
    "speedup speedup_low speedup_high gb_per_s flops_per_s ceiling_share bound "
    "shape_run dtype_run cache config tuned compiled_for shared_bytes registers spill_bytes "
    "occupancy occupancy_limit"
)
_RESOURCES = {"shared_bytes", "registers", "spill_bytes", "occupancy", "occupancy_limit"}


def ceiling_share(rate: Rate) -> tuple[float | None, str | None]:
    """Of the ceiling that allows this work the least speed, and that ceiling's name."""
    if rate.compute_bound:
        return rate.matmul_share, "matmul"
    return rate.bandwidth_share, None if rate.bandwidth_share is None else "bandwidth"


def kernel_rows(
    entry: Entry, result: Result | None, ceilings: Mapping[str, Ceiling]
) -> Iterator[dict[str, object]]:
    if not result or not (facts := result.kernel):
        return
    timings, gains = {timing.phase: timing for timing in result.timings}, speedups(result.timings)
    for each in facts.implementations:
        row: dict[str, object] = {"implementation": each.name, "outcome": each.outcome, "reason": each.reason}
        row["kernel"] = entry.axes.get("kernel", facts.kernel)
        if each.name in (TRITON, LAUNCH):
            row |= {"config": json.dumps(facts.config), "tuned": facts.tuned}
            if facts.compiled and facts.target:
                row |= facts.compiled.model_dump(include={*_RESOURCES, "evidence"})
                row["compiled_for"] = facts.target.name
        if timing := timings.get(each.name):
            summary, rate = timing.summary(), step_rate(result, timing, ceilings)
            row["ceiling_share"], row["bound"] = ceiling_share(rate)
            row |= {
                "evidence": timing.evidence,
                "median_ms": summary.median,
                "mean_ms": summary.mean,
                "std_ms": summary.std,
                "samples": summary.samples,
                "gb_per_s": rate.gb_per_s,
                "flops_per_s": rate.flops_per_s,
                "shape_run": json.dumps(facts.shape),
                "dtype_run": result.dtype,
                "cache": facts.cache,
            }
        if gain := gains.get(each.name):
            row["speedup"] = gain.median
            if each.name != BASELINE:
                row |= {"speedup_low": gain.low, "speedup_high": gain.high}
        yield row
