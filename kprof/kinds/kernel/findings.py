"""What a comparison of implementations shows, in sentences."""

from collections.abc import Iterator

from kprof.kinds.kernel.facts import BASELINE, TRITON, KernelFacts, speedups
from kprof.records.rates import step_rate
from kprof.records.run import JobView
from kprof.records.stats import Estimate
from kprof.records.timing import Timing
from kprof.report.advice import at_ceiling
from kprof.report.formatting import duration, percent, ratio_range, times
from kprof.report.parts import Finding
from kprof.tuning.configs import clearly_slower

_OUTCOME_TEXT = {"wrong": "gives a wrong answer", "failed": "failed", "rejected": "does not fit the GPU"}


def by_speed(job: JobView[KernelFacts]) -> list[Timing]:
    return sorted(job.result.timings, key=lambda timing: timing.median_ms)


def findings(job: JobView[KernelFacts], facts: KernelFacts) -> Iterator[Finding]:
    """A wrong answer comes before any time."""
    yield from _outcomes(job, facts, "wrong")
    if ordered := by_speed(job):
        yield _fastest(job, ordered)
        yield from _triton_against_the_rest(job, ordered)
    for outcome in ("failed", "rejected"):
        yield from _outcomes(job, facts, outcome)
    for each in facts.implementations:
        if each.outcome == "verified":
            yield _interpreter_only(job, facts)
        elif each.outcome == "not_run":
            yield Finding(f"`{each.name}` was not run: {each.reason}.", job.anchor("untimed"))


def _outcomes(job: JobView[KernelFacts], facts: KernelFacts, outcome: str) -> Iterator[Finding]:
    for each in (each for each in facts.implementations if each.outcome == outcome):
        lost = " Without it there are no speed-ups." * (each.name == BASELINE)
        text = f"`{each.name}` {_OUTCOME_TEXT[outcome]}: {each.reason}.{lost}"
        yield Finding(text, job.anchor("untimed"), in_view=outcome == "wrong")


def _fastest(job: JobView[KernelFacts], ordered: list[Timing]) -> Finding:
    best, rate = ordered[0], step_rate(job.result, ordered[0], job.ceilings)
    device = job.result.device
    where = "the CPU" if not device or device.id == "cpu" else device.name
    resolved = min(best.samples_ms) > 0
    tied = [other.phase for other in ordered[1:] if not (resolved and clearly_slower(other.over(best)))]
    text = f"On {where}, `{best.phase}` is the {'fastest' if ordered[1:] else 'only one timed'}"
    if tied and len(best.samples_ms) == 1:
        text = f"On {where}, one sample cannot tell `{best.phase}` from `{'` or `'.join(tied)}`"
    elif tied:
        text = f"On {where}, `{best.phase}` ties with `{'` and `'.join(tied)}`"
    text += f". It takes {duration(rate.ms)}{at_ceiling(rate, job.result.dtype)}"
    if BASELINE not in (best.phase, *tied) and (gain := speedups(ordered).get(best.phase)):
        text += f": {_with_interval(gain)} the speed of unfused PyTorch, round by round"
    return Finding(f"{text}.", job.anchor("timed"))


def _triton_against_the_rest(job: JobView[KernelFacts], ordered: list[Timing]) -> Iterator[Finding]:
    triton = next((timing for timing in ordered if timing.phase == TRITON), None)
    other = next((timing for timing in ordered if timing.phase != TRITON), None)
    if triton and other and min(triton.samples_ms) > 0:
        text = f"Round by round, Triton has {_with_interval(other.over(triton))} the speed of `{other.phase}`"
        text += ", the fastest of the others."
        untuned = min(other.samples_ms) > 0 and clearly_slower(triton.over(other)) and not job.facts.tuned
        next_step = "Not measured: another config may help. Sweep it, and name the sweep under `tuned_by`."
        if job.result.settings.get("tuned_by"):
            next_step = "It runs its default config, since the sweep gave it no winner: see the warning."
        yield Finding(text, job.anchor("timed"), next_step if untuned else None)


def _interpreter_only(job: JobView[KernelFacts], facts: KernelFacts) -> Finding:
    text = "Triton passed its check in the interpreter, and needs a GPU to be timed."
    if not (facts.target and facts.compiled):
        next_step = None if facts.target else "Name a `target`, such as h100, to compile it for one."
        return Finding(text, job.anchor("untimed"), next_step)
    if facts.target.stand_in:
        text += f" It compiles for {facts.target.architecture}, which stands in for {facts.target.name}."
        return Finding(text, job.anchor("compiled"))
    text += f" It compiles for {facts.target.name}"
    text += f", at {percent(share)} occupancy." if (share := facts.compiled.occupancy) is not None else "."
    return Finding(text, job.anchor("compiled"), "Run the same config on that GPU to time it.")


def _with_interval(ratio: Estimate) -> str:
    return times(ratio.median) + ("" if ratio.low is None else f" [{ratio_range(ratio.low, ratio.high)}]")
