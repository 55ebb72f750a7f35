"""What a diffusion or module job shows: what is slow, how far from the limit, and what to try."""

import statistics
from collections.abc import Iterator

from kprof.kinds.replay.facts import ROUNDING, ForwardPass, ReplayFacts, replay_ratio
from kprof.records.rates import Rate, step_rate
from kprof.records.run import JobView
from kprof.records.stats import Estimate
from kprof.records.timing import Timing
from kprof.report.advice import WORTH_TRYING, at_ceiling, dtype_advice, named_parts, roofline_advice
from kprof.report.formatting import duration, percent
from kprof.report.parts import Finding
from kprof.report.timed import by_kind
from kprof.traces.summary import REPLAY

_NEXT_STEPS = {
    "CUDA graph": "Serve it as a CUDA graph.",
    "mx.compile": "Serve it with `mx.compile`.",
    "op graph": "Spend less time in Python: try `torch.compile`, or a larger batch.",
}


def main_timing(job: JobView[ReplayFacts]) -> Timing:
    """Eager, unless so much of it is dispatch that only the replay's breakdown shows the work."""
    timings, ratio = job.result.timings, replay_ratio(job.result.timings)
    return timings[-1] if ratio and _worth_replaying(ratio) and by_kind(job, REPLAY) else timings[0]


def findings(job: JobView[ReplayFacts], facts: ReplayFacts) -> Iterator[Finding]:
    """In the order in which their next steps matter."""
    capture, found = job.anchor("capture"), facts.agreement
    yield _lead(job, facts)
    if facts.forward:
        yield Finding(f"The step is {forward_pass(facts.forward)}.", job.anchor("model"))
    if facts.failure:
        next_step = "A capture cannot branch on a tensor's value, or copy one to the host: look for that."
        yield Finding(f"It could not be captured ({facts.method}): {facts.failure}", capture, next_step)
    if found and (found.max_relative_difference is None or found.max_relative_difference > ROUNDING):
        next_step = "A capture freezes Python state: keep what changes in arguments or buffers."
        yield Finding("The replay differs by more than rounding: it may do other work.", capture, next_step)
    if ratio := replay_ratio(job.result.timings):
        gain = _NEXT_STEPS.get(facts.method) if _worth_replaying(ratio) else None
        yield Finding(_overhead(ratio, facts), job.anchor("timings"), gain)
    if facts.unlabelled:
        yield Finding(f"The replayed ops have no labels: {facts.unlabelled}.", capture)


def forward_pass(forward: ForwardPass) -> str:
    text = f"one forward pass of {forward.model_class} on {forward.inputs()}"
    both = ": the encoder, and the decoder over all its tokens at once. It is not generation"
    return text + both * forward.encoder_decoder


def agreement(facts: ReplayFacts) -> str:
    found = facts.agreement
    assert found
    if found.identical:
        return "equals eager's bit for bit"
    if found.max_abs_difference is None:
        return "differs from eager's in its shape, or in which values are finite"
    relative = found.max_relative_difference
    share = "" if relative is None else f" ({relative:.2g} of the largest value)"
    return f"differs from eager's by up to {found.max_abs_difference:.2g}{share}"


def saving(ratio: Estimate) -> str:
    """The interval of the share of eager that a replay saves."""
    return f"{percent(1 - ratio.high)} to {percent(1 - ratio.low)}" if ratio.low and ratio.high else ""


def _worth_replaying(ratio: Estimate) -> bool:
    return ratio.high is not None and ratio.high < 1 and 1 - ratio.median >= WORTH_TRYING


def _other_ops(facts: ReplayFacts) -> bool:
    """Whether a replay that should repeat eager's ops does not, as with torch's fused attention."""
    if facts.method == "op graph" and facts.op_count != facts.eager_op_count:
        return True
    return facts.method != "mx.compile" and bool(facts.unlabelled and facts.op_count)


def _lead(job: JobView[ReplayFacts], facts: ReplayFacts) -> Finding:
    timing = main_timing(job)
    whole, parts = step_rate(job.result, timing, job.ceilings), named_parts(by_kind(job, timing.phase))
    text = f"{timing.phase.capitalize()} takes {duration(whole.ms)}{at_ceiling(whole, job.result.dtype)}"
    if parts:
        name, part = next(iter(parts.items()))
        text += f"; {percent(part.ms / whole.ms)} goes to {name}{at_ceiling(part, job.result.dtype)}"
    for other in (other for other in job.result.timings if other is not timing):
        text += f". {other.phase.capitalize()} takes {duration(statistics.median(other.samples_ms))}"
    if facts.agreement:
        text += f", and {'its' if timing.phase != REPLAY else 'the replayed'} output {agreement(facts)}"
    if not all(facts.finite.values()):
        text += ". The output is not finite"
    return Finding(f"{text}.", job.anchor(timing.phase if parts else "timings"), _advice(job, whole, parts))


def _advice(job: JobView[ReplayFacts], whole: Rate, parts: dict[str, Rate]) -> str:
    near = "Fusing ops moves fewer bytes: try `torch.compile`."
    below = "Try `torch.compile`, or a larger batch."
    advice = roofline_advice(
        whole, parts, job.result.dtype, near_bandwidth=near, below_ceiling=below, counts_cached_bytes=True
    )
    advice = advice or "Its limit is not known: compare another `dtype`, or a larger batch."
    return " ".join(filter(None, [advice, dtype_advice(job, whole)]))


def _overhead(ratio: Estimate, facts: ReplayFacts) -> str:
    if ratio.low is None or ratio.high is None:
        return "There are too few rounds to tell how much of eager is dispatch overhead."
    if ratio.high < 1:
        text = f"{percent(1 - ratio.median)} of eager ({saving(ratio)}) is dispatch overhead"
        if facts.method == "mx.compile":
            return f"{text}, or is fused away."
        return f"{text}, or comes from running other ops." if _other_ops(facts) else f"{text}."
    if _other_ops(facts):
        return f"The replay saves {saving(ratio)}, but runs other ops: that is no measure of dispatch."
    if ratio.low > 1:
        return f"The replay is {percent(ratio.median - 1)} slower, so it shows no dispatch overhead."
    return f"The dispatch overhead ({saving(ratio)}) is within the noise."
