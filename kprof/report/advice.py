"""Roofline advice: how near some work runs to its device's measured ceilings, and what to try next.

It takes rates and names only, so a part can be a layer kind, a stage or a class of ops. The caller words the
remedies, since they depend on the workload. Advice says what was measured, and never predicts a gain.
"""

from collections.abc import Mapping
from dataclasses import replace

from kprof.records.rates import NEAR_CEILING, Rate
from kprof.records.run import JobView
from kprof.records.timing import OTHER
from kprof.report.formatting import percent, scaled

WORTH_TRYING = 0.1  # Of the step.
_FASTER_DTYPE = 1.5


def least_ms(rate: Rate) -> float:
    """The time that the ceilings allow. 0 if that is not known."""
    return max(rate.bandwidth_ms or 0, rate.matmul_ms or 0)


def bandwidth_only(rate: Rate) -> Rate:
    """For quantised matmuls, to which the ceiling of a float type does not apply."""
    return replace(rate, flops=0)


def at_ceiling(rate: Rate, dtype: str | None = None) -> str:
    """A clause such as ", at 35% of memory bandwidth", about the ceiling that binds. Empty if unknown."""
    if rate.compute_bound and rate.matmul_share:
        return f", at {percent(rate.matmul_share)} of the {dtype} matmul ceiling"
    return f", at {percent(rate.bandwidth_share)} of memory bandwidth" if rate.bandwidth_share else ""


def named_parts(rates: Mapping[str, Rate], names: Mapping[str, str] = {}) -> dict[str, Rate]:
    """Slowest first, under the names that a sentence calls them by."""
    names = {OTHER: "work between the layers", **names}
    return {names.get(key, key): rate for key, rate in sorted(rates.items(), key=lambda item: -item[1].ms)}


def roofline_advice(
    whole: Rate,
    parts: Mapping[str, Rate],
    dtype: str | None,
    *,
    near_bandwidth: str,
    below_ceiling: str,
    counts_cached_bytes: bool = False,
) -> str | None:
    """`near_bandwidth` and `below_ceiling` say what to try in each case. None if no ceiling applies."""
    if (whole.bandwidth_share or 0) > 1 and not counts_cached_bytes:
        return "The total is above the ceiling. If the machine was busy when probed, delete results/machine."
    if least_ms(whole) >= NEAR_CEILING * whole.ms:
        remedy = "Only less work will gain much." if whole.compute_bound else near_bandwidth
        return f"The total is close to the ceiling. {remedy}"
    headroom_ms = {name: part.ms - least_ms(part) for name, part in parts.items() if _has_ceiling(part)}
    name = max(headroom_ms, key=headroom_ms.__getitem__, default=None)
    if name and headroom_ms[name] >= WORTH_TRYING * whole.ms:
        part = f"{percent(parts[name].ms / whole.ms)} of the step{at_ceiling(parts[name], dtype)}"
        return f"The most headroom is in {name}: {part}. {below_ceiling}"
    return f"The total is below the ceiling. {below_ceiling}" if _has_ceiling(whole) else None


def dtype_advice(job: JobView, whole: Rate, min_matmul_share: float = 0) -> str | None:
    """Where the work is compute-bound, and its backend was measured to multiply another type much faster."""
    ran = job.ceilings.get(job.result.dtype or "")
    own = [c for c in job.ceilings.values() if c.dtype and c.backend == job.result.backend]
    best = max(own, key=lambda ceiling: ceiling.per_second, default=None)
    limited = whole.compute_bound and (whole.matmul_share or 0) > min_matmul_share
    if not (limited and ran and best and best.per_second > _FASTER_DTYPE * ran.per_second):
        return None
    cost = ", at twice the memory" if best.dtype == "float32" else ""
    return (
        f"This device multiplies {best.dtype} at {scaled(best.per_second, 'FLOP/s')} and {ran.dtype} at "
        f"{scaled(ran.per_second, 'FLOP/s')}: try `dtype: {best.dtype}`{cost}."
    )


def _has_ceiling(rate: Rate) -> bool:
    """Where FLOPs were not counted, they may be the real limit."""
    return rate.flops is not None and least_ms(rate) > 0
