"""Statistics of raw samples."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

P99_SAMPLES = 100
# Fewer samples than this have no distribution-free 95% interval for the median.
INTERVAL_SAMPLES = 6


@dataclass(frozen=True)
class Estimate:
    """A median with its 95% interval. One sample has no interval."""

    median: float
    low: float | None
    high: float | None

    @property
    def margin(self) -> float:
        """The distance to the interval's farther end, as a share of the median."""
        if self.low is None or self.high is None or self.median <= 0:
            return math.inf
        return max(self.median - self.low, self.high - self.median) / self.median


@dataclass(frozen=True)
class Summary(Estimate):
    samples: int
    mean: float
    std: float | None
    p10: float
    p90: float
    p99: float | None


def estimate(samples: Sequence[float]) -> Estimate:
    ordered = sorted(samples)
    count, median = len(ordered), statistics.median(ordered)
    if count >= INTERVAL_SAMPLES:
        rank = _interval_rank(count)
        return Estimate(median, ordered[rank], ordered[-1 - rank])
    if count == 1 or ordered[0] <= 0:
        return Estimate(median, None, None)
    # Too few for order statistics: assume log-normal times, and never claim less than the range seen.
    low, high = _log_normal_interval(ordered)
    return Estimate(median, min(low, ordered[0]), max(high, ordered[-1]))


def estimate_across(processes: Sequence[Sequence[float]]) -> Estimate:
    """The median of all samples. Those of one process are correlated, so each process counts once."""
    pooled = estimate([value for samples in processes for value in samples])
    if len(processes) == 1 or pooled.low is None or pooled.high is None:
        return pooled
    medians = [statistics.median(samples) for samples in processes]
    low, high = _log_normal_interval(medians) if min(medians) > 0 else (min(medians), max(medians))
    return Estimate(pooled.median, min(low, pooled.low), max(high, pooled.high))


def summarise(samples: Sequence[float]) -> Summary:
    return summarise_across([samples])


def summarise_across(processes: Sequence[Sequence[float]]) -> Summary:
    ordered, centre = sorted(value for samples in processes for value in samples), estimate_across(processes)
    percentiles = statistics.quantiles(ordered, n=100, method="inclusive") if ordered[1:] else ordered * 99
    return Summary(
        centre.median,
        centre.low,
        centre.high,
        samples=len(ordered),
        mean=statistics.fmean(ordered),
        std=statistics.stdev(ordered) if len(ordered) > 1 else None,
        p10=percentiles[9],
        p90=percentiles[89],
        p99=percentiles[98] if len(ordered) >= P99_SAMPLES else None,
    )


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Estimate:
    """The ratio of two interleaved timings, round by round, so that drift common to both cancels."""
    return estimate([a / b for a, b in zip(numerators, denominators, strict=True)])


def student_t(tail: float, dof: float) -> float:
    """The value that Student's t exceeds with probability `tail`. `dof` may be infinite."""
    # Imported here, as it loads numpy. The sampler's stopping rule has too many samples to need it.
    from scipy.special import stdtrit

    return -float(stdtrit(dof, tail))


def _log_normal_interval(values: Sequence[float]) -> tuple[float, float]:
    logs = [math.log(value) for value in values]
    half_width = student_t(0.025, len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    centre = statistics.fmean(logs)
    return math.exp(centre - half_width), math.exp(centre + half_width)


@cache
def _interval_rank(count: int) -> int:
    """The largest k such that at most k of `count` samples fall below the true median 2.5% of the time.

    Not from scipy: the sampler asks for it between timed samples, where nothing may be imported.
    """
    rank, combinations, tail = 0, 1, 1
    while True:
        combinations = combinations * (count - rank) // (rank + 1)
        if (tail + combinations) * 40 > 2**count:
            return rank
        rank, tail = rank + 1, tail + combinations
