"""Statistics of raw samples."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

P99_SAMPLES = 100
# Fewer samples than this have no distribution-free 95% interval for the median.
INTERVAL_SAMPLES = 6
_STUDENT_T_975 = {2: 12.706, 3: 4.303, 4: 3.182, 5: 2.776}  # By sample count.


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
    logs = [math.log(value) for value in ordered]
    centre, arm = statistics.fmean(logs), _STUDENT_T_975[count] * statistics.stdev(logs) / math.sqrt(count)
    return Estimate(median, min(math.exp(centre - arm), ordered[0]), max(math.exp(centre + arm), ordered[-1]))


def summarise(samples: Sequence[float]) -> Summary:
    ordered, centre = sorted(samples), estimate(samples)
    return Summary(
        centre.median,
        centre.low,
        centre.high,
        samples=len(ordered),
        mean=statistics.fmean(ordered),
        std=statistics.stdev(ordered) if len(ordered) > 1 else None,
        p10=_quantile(ordered, 0.10),
        p90=_quantile(ordered, 0.90),
        p99=_quantile(ordered, 0.99) if len(ordered) >= P99_SAMPLES else None,
    )


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Estimate:
    """The ratio of two interleaved timings, round by round, so that drift common to both cancels."""
    return estimate([a / b for a, b in zip(numerators, denominators, strict=True)])


def _quantile(ordered: Sequence[float], share: float) -> float:
    position = share * (len(ordered) - 1)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return below + (above - below) * (position % 1)


@cache
def _interval_rank(count: int) -> int:
    """The largest k such that at most k of `count` samples fall below the true median 2.5% of the time."""
    rank, ways, tail = 0, 1, 1
    while True:
        ways = ways * (count - rank) // (rank + 1)
        if (tail + ways) * 40 > 2**count:
            return rank
        rank, tail = rank + 1, tail + ways
