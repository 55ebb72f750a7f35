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
        """The interval's longer arm as a share of the median."""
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
    """The median of all samples. Those of one process share its luck, so each process counts once."""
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
    return Summary(
        centre.median,
        centre.low,
        centre.high,
        samples=len(ordered),
        mean=statistics.fmean(ordered),
        std=statistics.stdev(ordered) if len(ordered) > 1 else None,
        p10=quantile(ordered, 0.10),
        p90=quantile(ordered, 0.90),
        p99=quantile(ordered, 0.99) if len(ordered) >= P99_SAMPLES else None,
    )


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Estimate:
    """The ratio of two interleaved timings, round by round, so that drift common to both cancels."""
    return estimate([a / b for a, b in zip(numerators, denominators, strict=True)])


def quantile(ordered: Sequence[float], share: float) -> float:
    position = share * (len(ordered) - 1)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return below + (above - below) * (position % 1)


@cache
def student_t(tail: float, freedom: float) -> float:
    """The value that Student's t exceeds with probability `tail`, below a half. `freedom` may be infinite."""
    low = -statistics.NormalDist().inv_cdf(tail)
    if freedom > 1e6:
        return low
    high = 2 * low
    while _student_tail(high, freedom) > tail:
        low, high = high, 2 * high
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if _student_tail(middle, freedom) > tail else (low, middle)
    return high


def _student_tail(t: float, freedom: float) -> float:
    """Half the regularised incomplete beta function I(x; freedom / 2, 1 / 2)."""
    x = freedom / (freedom + t * t)
    if x < 0.5 or t > 6:
        return _incomplete_beta(x, freedom / 2, 0.5) / 2
    return (1 - _incomplete_beta(t * t / (freedom + t * t), 0.5, freedom / 2)) / 2


def _incomplete_beta(x: float, a: float, b: float) -> float:
    """By its hypergeometric series, whose terms are all positive."""
    total, term, n = 1.0, 1.0, 0
    while term > 1e-16 * total:
        term *= x * (a + b + n) / (a + 1 + n)
        total, n = total + term, n + 1
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return total * math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / a


def _log_normal_interval(values: Sequence[float]) -> tuple[float, float]:
    logs = [math.log(value) for value in values]
    arm = student_t(0.025, len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    centre = statistics.fmean(logs)
    return math.exp(centre - arm), math.exp(centre + arm)


@cache
def _interval_rank(count: int) -> int:
    """The largest k such that at most k of `count` samples fall below the true median 2.5% of the time."""
    rank, ways, tail = 0, 1, 1
    while True:
        ways = ways * (count - rank) // (rank + 1)
        if (tail + ways) * 40 > 2**count:
            return rank
        rank, tail = rank + 1, tail + ways
