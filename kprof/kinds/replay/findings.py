"""What a diffusion or module job shows: what is slow, how far from the limit, and what to try."""

from collections.abc import Iterator

from kprof.kinds.replay.facts import ROUNDING, ForwardPass, ReplayFacts, replay_ratio
from kprof.records.rates import NEAR_CEILING, Rate, step_rate
from kprof.records.run import JobView
from kprof.records.stats import Estimate
from kprof.records.timing import Timing
from kprof.records.warning import has_warning
from kprof.report.advice import (
    WORTH_TRYING,
    Idea,
    MoreWork,
    at_ceiling,
    beats_matmul_ceiling,
    checked_parts,
    faster_dtype,
    named_parts,
    roofline_advice,
    sentences,
    share_of,
    untested,
)
from kprof.report.formatting import duration, percent
from kprof.report.parts import Finding
from kprof.traces.summary import REPLAY

# The replays that can be shipped as they were timed.
_NEXT_STEPS = {
    "CUDA graph": "Serve it as a CUDA graph.",
    "mx.compile": "Serve it with `mx.compile`.",
}
_LARGER_BATCH = MoreWork("a larger batch", "batch")  # A `source` sets its own, with no key.


def main_timing(job: JobView[ReplayFacts], facts: ReplayFacts) -> Timing:
    """Eager, unless so much of it is dispatch that only the replay's breakdown shows the work."""
    timings, ratio = job.result.timings, replay_ratio(job.result.timings)
    shows_the_work = ratio and _worth_replaying(ratio, facts) and checked_parts(job, timings[-1])
    return timings[-1] if shows_the_work else timings[0]


def findings(job: JobView[ReplayFacts], facts: ReplayFacts) -> Iterator[Finding]:
    """In the order in which their next steps matter."""
    capture = job.anchor("capture")
    yield _lead(job, facts)
    if facts.forward:
        yield Finding(f"The step is {forward_pass(facts.forward)}.", job.anchor("model"))
    if facts.failure:
        next_step = "A capture cannot branch on a tensor's value, or copy one to the host: look for that."
        if _may_be_compiled(job, facts) and "dynamo" in facts.failure.lower():
            next_step = (
                "A compiled module cannot be captured again. Its eager time is that of the compiled code."
            )
        yield Finding(f"It could not be captured ({facts.method}): {facts.failure}", capture, next_step)
    if _is_wrong(facts):
        next_step = "A capture freezes Python state: keep what changes in arguments or buffers."
        text = "The replay differs by more than rounding: it may do other work."
        yield Finding(text, capture, next_step, in_view=True)
    if ratio := replay_ratio(job.result.timings):
        gain = _NEXT_STEPS.get(facts.method) or untested(job, [*_compiling(job, facts), _LARGER_BATCH])
        worth_it = gain and _worth_replaying(ratio, facts)
        yield Finding(_overhead(ratio, facts), job.anchor("timings"), gain if worth_it else None)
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


def _worth_replaying(ratio: Estimate, facts: ReplayFacts) -> bool:
    faster = ratio.high is not None and ratio.high < 1 and 1 - ratio.median >= WORTH_TRYING
    return faster and not _is_wrong(facts) and all(facts.finite.values())


def _is_wrong(facts: ReplayFacts) -> bool:
    found = facts.agreement
    if not found or found.identical:
        return False
    return found.max_relative_difference is None or found.max_relative_difference > ROUNDING


def _may_be_compiled(job: JobView[ReplayFacts], facts: ReplayFacts) -> bool:
    """Where a result does not say, the signs are that it could not be captured or broken down."""
    if facts.compiled is not None:
        return facts.compiled
    return bool(facts.failure) or has_warning(job.result.warnings, "no_breakdown")


def _compiling(job: JobView[ReplayFacts], facts: ReplayFacts) -> list[Idea]:
    """On MLX the replay is the compiled function, so there it is no guess."""
    if job.result.backend != "torch" or _may_be_compiled(job, facts):
        return []
    return [
        "`torch.compile`" if job.result.settings.get("source") else "`torch.compile` in a module's `source`"
    ]


def _other_ops(facts: ReplayFacts) -> bool:
    """Whether a replay that should repeat eager's ops does not, as with torch's fused attention."""
    if facts.method == "op graph" and facts.op_count != facts.eager_op_count:
        return True
    return facts.method != "mx.compile" and bool(facts.unlabelled and facts.op_count)


def _lead(job: JobView[ReplayFacts], facts: ReplayFacts) -> Finding:
    timing = main_timing(job, facts)
    whole, parts = step_rate(job.result, timing, job.ceilings), named_parts(checked_parts(job, timing))

    def against_ceiling(rate: Rate) -> str:
        return "" if beats_matmul_ceiling(whole, parts) else at_ceiling(rate, job.result.dtype)

    text = f"{timing.phase.capitalize()} takes {duration(whole.ms)}{against_ceiling(whole)}"
    if parts:
        name, part = next(iter(parts.items()))
        text += f"; {share_of(part, whole)} goes to {name}{against_ceiling(part)}"
    for other in (other for other in job.result.timings if other is not timing):
        text += f". {other.phase.capitalize()} takes {duration(other.median_ms)}"
    if facts.agreement:
        text += f", and {'its' if timing.phase != REPLAY else 'the replayed'} output {agreement(facts)}"
    if not all(facts.finite.values()):
        text += ". The output is not finite"
    anchor = job.anchor(timing.phase if parts else "timings")
    return Finding(f"{text}.", anchor, _advice(job, facts, whole, parts))


def _advice(job: JobView[ReplayFacts], facts: ReplayFacts, whole: Rate, parts: dict[str, Rate]) -> str:
    limit = roofline_advice(
        whole, parts, job.result.dtype, near_bandwidth="", below_ceiling="", counts_cached_bytes=True
    )
    rates, ideas = faster_dtype(job, whole)
    at_limit = (whole.matmul_share or 0) >= NEAR_CEILING and not beats_matmul_ceiling(whole, parts)
    if not at_limit:
        ideas += [*_compiling(job, facts), _LARGER_BATCH]
    return sentences(limit or "Its limit is not known.", rates, untested(job, ideas))


def _overhead(ratio: Estimate, facts: ReplayFacts) -> str:
    if ratio.low is None or ratio.high is None:
        return "There are too few rounds to tell how much of eager is dispatch overhead."
    saves = f"Round by round, the replay saves {saving(ratio)}"
    if _is_wrong(facts):
        return f"{saves}, but gives another output: that is no measure of dispatch."
    if ratio.high < 1:
        text = f"Round by round, {percent(1 - ratio.median)} of eager ({saving(ratio)}) is dispatch overhead"
        if facts.method == "mx.compile":
            return f"{text}, or is fused away."
        return f"{text}, or comes from running other ops." if _other_ops(facts) else f"{text}."
    if _other_ops(facts):
        return f"{saves}, but runs other ops: that is no measure of dispatch."
    if ratio.low > 1:
        slower = percent(ratio.median - 1)
        return f"Round by round, the replay is {slower} slower, so it shows no dispatch overhead."
    return f"Round by round, the dispatch overhead ({saving(ratio)}) is within the noise."
