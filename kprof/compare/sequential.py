"""The ratio of a variant to its base, with an interval that holds at whichever pair of processes it stops.

Two processes of the same code differ, so no pair counts more than once, whatever its rounds. The interval is
looked at after each pair and never within one, and those looks share the error rate between them.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from kprof.compare.ratio import ERROR_RATE, MAX_HALF_WIDTH, Ratio
from kprof.records.stats import student_t

# The standard deviation of the log ratio of two processes of the same code, until several pairs show it.
ASSUMED_SPREAD = {"rounds": 0.015, "processes": 0.05}
_ASSUMED_DOF = 2  # What that guess weighs. It is so little that a spread several times as large is allowed.
_ALLOWED_SPREAD = 3  # Times the guess. Pairs weigh about the same until their own errors come near it.
_FIRST_SHARE = 0.2  # Of the error rate, for the first look. It lets one pair show a large change.
_SPENDING_POWER = 4


@dataclass(frozen=True)
class PairRatio:
    """The log of the variant's time over the base's in one pair of processes, and its standard error."""

    change: float
    error: float
    dof: int  # Of that error.

    @classmethod
    def of_rounds(cls, base_ms: Sequence[float], variant_ms: Sequence[float]) -> Self:
        """Round by round, so that what slows both cancels."""
        return cls(*_trimmed([math.log(b / a) for a, b in zip(base_ms, variant_ms, strict=True)]))

    @classmethod
    def of_processes(cls, base_ms: Sequence[float], variant_ms: Sequence[float]) -> Self:
        base, variant = (_trimmed([math.log(ms) for ms in side]) for side in (base_ms, variant_ms))
        return cls(variant[0] - base[0], math.hypot(base[1], variant[1]), min(base[2], variant[2]))


def sequential_ratio(pairs: Sequence[PairRatio], assumed_spread: float, phases: int = 1) -> Ratio:
    """Student's interval over the pairs, with a guess at their spread. `phases` share the error rate.

    A pair that other work disturbed counts for less, as in Hartung and Knapp's meta-analysis.
    """
    count, assumed = len(pairs), assumed_spread**2
    tail = ERROR_RATE * (_unspent(count - 1) - _unspent(count)) / phases / 2
    precisions = [1 / ((_ALLOWED_SPREAD * assumed_spread) ** 2 + pair.error**2) for pair in pairs]
    change = statistics.fmean([pair.change for pair in pairs], precisions)
    mean_square = statistics.fmean([(pair.change - change) ** 2 for pair in pairs], precisions)
    seen = mean_square * count / max(count - 1, 1)
    # The guess weighs less, the more the pairs exceed it.
    weight = _ASSUMED_DOF * math.sqrt(assumed / max(seen, assumed))
    dof = weight + count - 1
    between, within = student_t(tail, dof) ** 2, student_t(tail, sum(pair.dof for pair in pairs)) ** 2
    # What the pairs show includes the noise within them, and the guess does not.
    guessed = between * assumed + within * statistics.fmean([pair.error**2 for pair in pairs], precisions)
    variance = max(between * seen, (weight * guessed + (count - 1) * between * seen) / dof)
    half_width = min(math.sqrt(variance / count), MAX_HALF_WIDTH)
    return Ratio(math.exp(change), math.exp(change - half_width), math.exp(change + half_width))


def _unspent(looks: int) -> float:
    """The share of the error rate left after these. If it fell geometrically, more pairs would not help."""
    step = (1 - _FIRST_SHARE) ** (-1 / _SPENDING_POWER) - 1
    return float((1 + step * looks) ** -_SPENDING_POWER)


def _trimmed(values: Sequence[float]) -> tuple[float, float, int]:
    """The 20% trimmed mean, which a burst of other work leaves alone, with Yuen's standard error and dof."""
    ordered, cut = sorted(values), len(values) // 5
    middle = ordered[cut : len(ordered) - cut]
    winsorised = [middle[0]] * cut + middle + [middle[-1]] * cut
    centre = statistics.fmean(winsorised)
    squares = sum((value - centre) ** 2 for value in winsorised)
    dof = len(middle) - 1
    return statistics.fmean(middle), math.sqrt(squares / (len(middle) * dof)), dof
