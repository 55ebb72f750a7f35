"""The ratio of two timings that were taken at different times, with an interval that counts processes."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kprof.records.stats import estimate, student_t
from kprof.records.timing import Timing

ERROR_RATE = 0.05  # That any interval of one comparison misses. It is shared out among them.
# With fewer processes than this, their spread is not known, and is taken to be at least `ASSUMED_SPREAD`.
SPREAD_PROCESSES = 3
# Standard deviations of log time. An imported time is the device's alone, with no host in it.
ASSUMED_SPREAD = {"measured": 0.10, "imported": 0.03}
SLOPE_PROCESSES = 4  # On each side, to fit how the time follows the calibration loop.
_MIN_SPREAD = 0.002  # A coarse clock can give several processes the very same median.
_MAX_SLOPE = 1.5  # A matmul on a shared core has slowed by the calibration loop's ratio to this power.
MAX_HALF_WIDTH = 30  # In log time: it keeps a bound finite.


@dataclass(frozen=True)
class Ratio:
    """New over old."""

    value: float
    low: float
    high: float
    assumed: bool = False  # The spread between processes was assumed, on one side or both.
    calibration: float | None = None  # Its own ratio: above 1, the processor itself was slower.
    measured: "Ratio | None" = None  # The same without the calibration loop, where that was used.
    fastest: float = 1  # Of each run's fastest process, the least likely to have been disturbed.

    def verdict(self, threshold: float) -> Literal["faster", "slower", "same", "inconclusive"]:
        """The code under test can move the calibration loop too, so the measured times must agree."""
        limit, plain = 1 + threshold, self.measured or self
        if self._above(limit) and (plain._above(limit) or self.fastest > limit):
            return "slower"
        if self._below(limit) and (plain._below(limit) or self.fastest < 1 / limit):
            return "faster"
        close = any(1 / limit <= one <= limit for one in (plain.value, self.fastest))
        return "same" if close and 1 / limit <= self.low and self.high <= limit else "inconclusive"

    def _above(self, limit: float) -> bool:
        return self.low > 1 and self.value > limit

    def _below(self, limit: float) -> bool:
        return self.high < 1 and self.value < 1 / limit


def ratio(old: Timing, new: Timing, error_rate: float, calibrate: bool) -> Ratio:
    """Welch's interval over the log median of each process. Every median must be above zero.

    A shared machine changes speed for seconds on end, which moves whole processes and whole runs. As far as
    the two runs saw the same speeds, they are compared at equal speed. The rest of the loop's move is
    not corrected for: the interval is widened by what it could explain.
    """
    times = [[math.log(statistics.median(samples)) for samples in t.by_process()] for t in (old, new)]
    speeds = [[math.log(us) for us in timing.calibration_us if us > 0] for timing in (old, new)]
    fewest = min(old.processes, new.processes)

    def bounded(change: float, variance: float, dof: float, biases: Sequence[float] = ()) -> Ratio:
        """Each bias is a part of the change that may be the machine's."""
        half_width = min(student_t(error_rate / 2, dof) * math.sqrt(variance), MAX_HALF_WIDTH)
        return Ratio(
            math.exp(change),
            math.exp(change - half_width - sum(bias for bias in biases if bias > 0)),
            math.exp(change + half_width - sum(bias for bias in biases if bias < 0)),
            assumed=fewest < SPREAD_PROCESSES,
            fastest=math.exp(min(times[1]) - min(times[0])),
        )

    plain = (_difference(times), *_welch([_uncertainty(old, times[0]), _uncertainty(new, times[1])]))
    if not calibrate or [len(side) for side in speeds] != [old.processes, new.processes]:
        return bounded(*plain)
    shift = _difference(speeds)
    if fewest >= SLOPE_PROCESSES and any(min(side) < max(side) for side in speeds):
        gap = _gap(*speeds)
        change, variance, dof, bias = _at_equal_speed(
            times, [speeds[0], [speed - gap for speed in speeds[1]]]
        )
        found = bounded(change, variance, dof, [bias, _MAX_SLOPE * gap])
    else:
        # An assumed spread already stands for a part of the machine's swings.
        found = bounded(*plain, [shift if fewest < SPREAD_PROCESSES else _MAX_SLOPE * shift])
    return replace(found, calibration=math.exp(shift), measured=bounded(*plain))


def _gap(old: Sequence[float], new: Sequence[float]) -> float:
    """From the old speeds to the new, or 0 if they overlap. One stray process does not bridge it."""
    before, after = sorted(old)[1:-1], sorted(new)[1:-1]
    return max(after[0] - before[-1], 0) + min(after[-1] - before[0], 0)


def _difference(sides: Sequence[Sequence[float]]) -> float:
    return statistics.fmean(sides[1]) - statistics.fmean(sides[0])


def _uncertainty(timing: Timing, logs: Sequence[float]) -> tuple[float, float]:
    """The variance of the mean of `logs`, and its degrees of freedom."""
    if len(logs) >= SPREAD_PROCESSES:
        return _variance_of_mean(logs)
    assumed = ASSUMED_SPREAD.get(timing.evidence, ASSUMED_SPREAD["measured"]) ** 2
    seen = statistics.variance(logs) if len(logs) > 1 else 0
    within = statistics.fmean(map(_variance_of_median, timing.by_process()))
    return max(assumed + within, seen) / len(logs), math.inf


def _variance_of_mean(logs: Sequence[float]) -> tuple[float, float]:
    return max(statistics.variance(logs), _MIN_SPREAD**2) / len(logs), len(logs) - 1


def _variance_of_median(samples: Sequence[float]) -> float:
    """The variance of the log median, as its 95% interval implies. One sample shows none."""
    found = estimate(samples)
    if found.low is None or found.high is None or found.low <= 0:
        return 0
    return (math.log(found.high / found.low) / 2 / 1.96) ** 2


def _welch(sides: Sequence[tuple[float, float]]) -> tuple[float, float]:
    total = sum(variance for variance, _ in sides)
    denominator = sum(variance**2 / dof for variance, dof in sides)
    return total, total**2 / denominator if denominator else math.inf


def _at_equal_speed(
    times: Sequence[Sequence[float]], speeds: Sequence[Sequence[float]]
) -> tuple[float, float, float, float]:
    """Analysis of covariance: the change, its variance, the degrees of freedom, and the possible bias.

    The slope comes from the processes within each run, so the change itself has no say in it, and work that
    does not follow the calibration loop is not adjusted.
    """
    xs, ys = (
        [value - statistics.fmean(side) for side in sides for value in side] for sides in (speeds, times)
    )
    # No work gains from a slower processor: a slope below zero is noise.
    slope = max(statistics.linear_regression(xs, ys, proportional=True).slope, 0)
    rest = [[y - slope * x for x, y in zip(*side, strict=True)] for side in zip(speeds, times, strict=True)]
    variance, dof = _welch([_variance_of_mean(side) for side in rest])
    residual_variance = sum((y - slope * x) ** 2 for x, y in zip(xs, ys, strict=True)) / (len(xs) - 3)
    slope_variance = _difference(speeds) ** 2 * residual_variance / sum(x * x for x in xs)
    kept = (len(xs) - 3) / (len(xs) - 2)  # The slope has used one degree of freedom.
    # Noise in the loop flattens the slope. The true one is at most that of the fit with x and y swapped.
    max_slope = sum(y * y for y in ys) / sum(x * x for x in xs) / slope if slope else math.inf
    bias = max(min(max_slope, _MAX_SLOPE) - slope, 0) * _difference(speeds)
    return _difference(rest), variance / kept + slope_variance, dof * kept, bias
