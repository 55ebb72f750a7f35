"""Makes a step's parts add up to the step, without rescaling any of them."""

import statistics
from collections.abc import Sequence

from kprof.records.timing import OTHER, REMAINDER, Span, Timing
from kprof.records.warning import ResultWarning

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
        self_ms=statistics.median(step.samples_ms) - sum(part.self_ms for part in parts),
        bytes=None if step.bytes is None else step.bytes - sum(part.bytes or 0 for part in parts),
        flops=None if step.flops is None else step.flops - sum(part.flops or 0 for part in parts),
    )
    short = [p.model_copy(update={"samples_ms": [round(ms, 5) for ms in p.samples_ms]}) for p in parts]
    return [*short, remainder]


def coverage(spans: Sequence[Span], stages: bool = False) -> float:
    """The share of the step that the layers account for; with `stages`, the glue inside stages too."""
    counted = (span for span in spans if (span.stage != REMAINDER if stages else span.layer_kind != OTHER))
    return sum(span.self_ms for span in counted) / sum(span.self_ms for span in spans)


def coverage_warnings(spans: Sequence[Span], stages: bool = False) -> list[ResultWarning]:
    share = coverage(spans, stages)
    if abs(share - 1) <= TOLERANCE:
        return []
    return [
        ResultWarning(
            code="coverage",
            message=f"the {'stages' if stages else 'layers'} add up to {share:.0%} of the step's time",
            next_step="The rest, under `other`, is work between the layers or noise: more samples tell which."
            if share < 1
            else "The excess is signpost overhead or noise: treat the shares as approximate.",
        )
    ]
