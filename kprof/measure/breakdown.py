"""Makes a step's parts add up to the step, without rescaling any of them, and checks that they do."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from kprof.measure.noise import more_samples_step
from kprof.records.stats import paired_ratio
from kprof.records.timing import OTHER, REMAINDER, Span, Timing
from kprof.records.warning import ResultWarning, has_warning

TOLERANCE = 0.10


def typical_ms(parts: Sequence[Sequence[float]]) -> list[float]:
    """One time for each part, from samples that were taken together, run by run.

    Medians of parts fall short of the median of their sum, and means follow outliers. So every part is
    averaged over the same runs: the middle half of them, ranked by the sum of all parts.
    """
    runs = sorted(zip(*parts, strict=True), key=sum)
    cut = (len(runs) + 1) // 4
    return [statistics.fmean(times) for times in zip(*runs[cut : len(runs) - cut], strict=True)]


def with_remainder(parts: Sequence[Span], step: Timing) -> list[Span]:
    """The parts, and what is left of the uninstrumented step beside them. That may be negative."""
    remainder = Span(
        phase=step.phase,
        stage=REMAINDER,
        layer_kind=OTHER,
        self_ms=step.median_ms - sum(part.self_ms for part in parts),
        bytes=None if step.bytes is None else step.bytes - sum(part.bytes or 0 for part in parts),
        flops=None if step.flops is None else step.flops - sum(part.flops or 0 for part in parts),
    )
    short = [p.model_copy(update={"samples_ms": [round(ms, 5) for ms in p.samples_ms]}) for p in parts]
    return [*short, remainder]


def coverage(spans: Sequence[Span], stages: bool = False) -> float:
    """The share of the step that the layers account for; with `stages`, the glue inside stages too."""
    counted = (span for span in spans if (span.stage != REMAINDER if stages else span.layer_kind != OTHER))
    return sum(span.self_ms for span in counted) / sum(span.self_ms for span in spans)


def adds_up(parts: Sequence[Span], step: Timing, stages: bool = False) -> bool:
    """For the sampler's `check`: whether more samples are not needed for these parts' sake."""
    return not _misfit(with_remainder(parts, step), stages)


def coverage_warnings(spans: Sequence[Span], step: Timing, stages: bool = False) -> list[ResultWarning]:
    """A breakdown's own check. One that fails it is shown in its table, and gives no finding."""
    larger = "Time more work in a step, such as a larger batch"
    if message := _misfit(spans, stages):
        if has_warning(step.warnings, "busy"):
            next_step = "Measure again on an idle machine."
        elif _may_be_noise(spans, step, stages):
            next_step = more_samples_step(step)
        elif coverage(spans, stages) < 1 - TOLERANCE:
            next_step = f"{larger}: the rest, under `other`, is work outside the layers."
        else:
            next_step = f"{larger}: timing the parts adds to their time."
        return [ResultWarning("coverage", f"{message}, so no finding rests on them", next_step)]
    # The other methods do their own work between the parts, where it is not counted.
    cost = step.instrumented_ratio() if step.method == "signposts" else None
    if cost and cost.low and cost.low > 1 + TOLERANCE:
        message = f"timing the parts slows the step by {cost.median - 1:.0%}, so no finding rests on them"
        return [ResultWarning("coverage", message, f"{larger}: that cost is the same for each part.")]
    return []


def _misfit(spans: Sequence[Span], stages: bool) -> str | None:
    step_ms = sum(span.self_ms for span in spans)
    if step_ms <= 0:
        return "the stages are of a step that is too short to time"
    if abs((share := coverage(spans, stages)) - 1) > TOLERANCE:
        return f"the {'stages' if stages else 'layers'} add up to {share:.0%} of the step's time"
    if (share := coverage(spans, stages=True)) > 1 + TOLERANCE:
        return f"the stages add up to {share:.0%} of the step's time"
    kinds_ms: dict[str, float] = defaultdict(float)
    for span in (span for span in spans if span.stage != REMAINDER):
        kinds_ms[span.layer_kind] += span.self_ms
    # A part that is a difference of two timings can be negative, and another then makes up for it.
    if (share := sum(ms for ms in kinds_ms.values() if ms > 0) / step_ms) > 1 + TOLERANCE:
        return f"some layers have a negative time, and the others add up to {share:.0%} of the step's"
    return None


def _may_be_noise(spans: Sequence[Span], step: Timing, stages: bool) -> bool:
    """Whether the intervals leave room for the parts to be within the tolerance."""
    parts = [span for span in spans if span.stage != REMAINDER]
    counted = [span for span in parts if stages or span.layer_kind != OTHER]
    if not counted or min(step.samples_ms) <= 0:
        return False
    (low, high), (low_of_all, _) = _share_interval(counted, step), _share_interval(parts, step)
    return max(low, low_of_all) <= 1 + TOLERANCE and high >= 1 - TOLERANCE


def _share_interval(parts: Sequence[Span], step: Timing) -> tuple[float, float]:
    """Of their sum over the step, round by round. A profile is taken apart, so only the step's counts."""
    if any(len(span.samples_ms) != len(step.samples_ms) for span in parts):
        total_ms, whole = sum(span.self_ms for span in parts), step.summary()
        return (total_ms / whole.high, total_ms / whole.low) if whole.low and whole.high else (0, math.inf)
    sums = [sum(one_round) for one_round in zip(*(span.samples_ms for span in parts), strict=True)]
    found = paired_ratio(sums, step.samples_ms)
    return (found.low, found.high) if found.low and found.high else (0, math.inf)
