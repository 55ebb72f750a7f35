"""What an estimate shows, in sentences: what fits, and how fast it should be."""

from collections.abc import Iterator

from kprof.estimates.parts import CORRECTION
from kprof.kinds.estimate.facts import Estimated, EstimateFacts, Step
from kprof.records.facts import first_few
from kprof.records.run import JobView
from kprof.report.formatting import duration, percent, size
from kprof.report.parts import Finding

_MAX_NAMED = 3


def findings(job: JobView[EstimateFacts]) -> Iterator[Finding]:
    """For the first context and batch that were asked for."""
    steps = [(each, next(s for s in each.steps if s.phase == "decode")) for each in job.facts.estimated]
    fitting = sorted((pair for pair in steps if pair[1].fits), key=lambda pair: pair[1].ms)
    point = f"context {steps[0][1].context:,} and batch {steps[0][1].batch:,}"
    if fitting:
        (each, step), others = fitting[0], fitting[1 : 1 + _MAX_NAMED]
        part = max(step.parts_ms.keys() - {CORRECTION}, key=step.parts_ms.__getitem__)
        # A measured point says nothing of which part is off, so the share is of the step before it.
        share = percent(step.parts_ms[part] / (step.ms - step.parts_ms.get(CORRECTION, 0)))
        text = (
            f"At {point}, a good engine decodes in {duration(step.ms)} on {each.label_in('decode')} "
            f"(modelled: {duration(step.low_ms)} to {duration(step.high_ms)}); "
            f"{part} takes {share}, bound by {step.bounds[part]}."
        )
        if others:
            following = (f"{duration(s.ms)} on {e.label_in('decode')}" for e, s in others)
            text += f" Next: {'; '.join(following)}."
        yield Finding(text, job.anchor("steps"))
    if unfit := [pair for pair in steps if not pair[1].fits]:
        named = first_few(f"{each.label} ({_shortfall(each, step)})" for each, step in unfit)
        yield Finding(
            f"At {point}, it does not fit {named}.",
            job.anchor("memory"),
            "Raise `tensor_parallel`, or set smaller `weights`.",
        )


def _shortfall(each: Estimated, step: Step) -> str:
    return f"it needs {size(step.gpu_bytes)} of a GPU's usable {size(each.usable_bytes)}"
