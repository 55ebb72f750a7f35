"""What a finding may state, how near some work runs to its device's ceilings, and what to try next.

It takes rates and names only, so a part can be a layer kind, a stage or a class of ops. The caller supplies
the remedies, since they depend on the workload. Advice says what was measured, and never predicts a gain.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from kprof.measure.breakdown import TOLERANCE, coverage, coverage_warnings
from kprof.records.rates import NEAR_CEILING, Rate, faster_matmul, grouped_rates
from kprof.records.result import Result
from kprof.records.run import JobView
from kprof.records.timing import OTHER, REMAINDER, Timing
from kprof.records.warning import ResultWarning, has_warning
from kprof.report.formatting import percent, scaled

WORTH_TRYING = 0.1  # Of the step.


@dataclass(frozen=True)
class MoreWork:
    """A larger step. It is no idea for `variants:`, which compare a step's time and would call it slower."""

    words: str
    key: str  # Of the config.


LARGER_BATCH = MoreWork("a larger `batch`", "batch")
Idea = str | tuple[str, object] | MoreWork  # In words, or as a key of the config with its value.


def timing_warnings(job: JobView, timing: Timing) -> list[ResultWarning]:
    """Those stored, and that of a check which the kprof that measured it did not make."""
    return [*timing.warnings, *_unstored_warnings(job.result, timing)]


def breakdown_holds(result: Result, timing: Timing) -> bool:
    warnings = [*timing.warnings, *_unstored_warnings(result, timing)]
    return timing.evidence != "measured" or not has_warning(warnings, "coverage")


def _unstored_warnings(result: Result, timing: Timing) -> list[ResultWarning]:
    spans = [span for span in result.spans if span.phase == timing.phase]
    own = timing.evidence == "measured" and any(span.stage == REMAINDER for span in spans)
    stored = has_warning(timing.warnings, "coverage")
    if stored or not own or sum(span.self_ms for span in spans) <= 0:
        return []
    # Every kprof stores a warning for parts that fall short, by its kind's own count of them.
    falls_short = coverage(spans, stages=True) < 1 - TOLERANCE
    return [] if falls_short else coverage_warnings(spans, timing, stages=True)


def by_kind(job: JobView, phase: str) -> dict[str, Rate]:
    """By layer kind, slowest first and `other` last."""
    rates = grouped_rates(job.result, phase, lambda span: span.layer_kind, job.ceilings)
    return dict(sorted(rates.items(), key=lambda item: (item[0] == OTHER, -item[1].ms)))


def checked_parts(job: JobView, timing: Timing) -> dict[str, Rate]:
    """Empty if the breakdown fails its check."""
    return by_kind(job, timing.phase) if breakdown_holds(job.result, timing) else {}


def named_parts(rates: Mapping[str, Rate], names: Mapping[str, str] = {}) -> dict[str, Rate]:
    """Slowest first, under the names that a sentence calls them by."""
    names = {OTHER: "work between the layers", **names}
    return {names.get(key, key): rate for key, rate in sorted(rates.items(), key=lambda item: -item[1].ms)}


def share_of(part: Rate, whole: Rate) -> str:
    """They are timed apart, so a part that is nearly all of the step can come out a little above it."""
    return percent(part.ms / whole.ms) if part.ms <= whole.ms else "about 100%"


def least_ms(rate: Rate) -> float:
    """The time that the ceilings allow. 0 if that is not known."""
    return max(rate.bandwidth_ms or 0, rate.matmul_ms or 0)


def bandwidth_only(rate: Rate) -> Rate:
    """For quantised matmuls, to which the ceiling of a float type does not apply."""
    return replace(rate, flops=0)


def without_ceilings(rate: Rate) -> Rate:
    return replace(rate, peak_bytes_per_s=None, peak_flops_per_s=None)


def beats_matmul_ceiling(whole: Rate, parts: Mapping[str, Rate]) -> bool:
    """Then it is no limit for this work: a library's convolution can outrun its matmul, for one."""
    large = (rate for rate in (whole, *parts.values()) if rate.ms >= WORTH_TRYING * whole.ms)
    return any((rate.matmul_share or 0) > 1 for rate in large)


def at_ceiling(rate: Rate, dtype: str | None = None) -> str:
    """A clause such as ", at 35% of memory bandwidth", about the ceiling that binds.

    Empty if that is unknown, or if the work beat it.
    """
    if least_ms(rate) > rate.ms:
        return ""
    if rate.compute_bound and rate.matmul_share:
        return f", at {percent(rate.matmul_share)} of the {dtype} matmul ceiling"
    return f", at {percent(rate.bandwidth_share)} of memory bandwidth" if rate.bandwidth_share else ""


def roofline_advice(
    whole: Rate,
    parts: Mapping[str, Rate],
    dtype: str | None,
    *,
    near_bandwidth: str,
    below_ceiling: str,
    counts_cached_bytes: bool = False,
) -> str | None:
    """`near_bandwidth` and `below_ceiling` say what to try in each case. None if no ceiling applies."""
    if (whole.bandwidth_share or 0) > 1 and not counts_cached_bytes:
        return "The total is above the ceiling. If the machine was busy when probed, delete results/machine."
    if beats_matmul_ceiling(whole, parts):
        beaten = "Some of it runs faster than the matmul that set the ceiling, so its limit is not known."
        return sentences(beaten, below_ceiling)
    if (whole.bandwidth_share or 0) > 1:
        return sentences("Much of its data stays in the cache, so its limit is not known.", near_bandwidth)
    if least_ms(whole) >= NEAR_CEILING * whole.ms:
        remedy = "Only less work will gain much." if whole.compute_bound else near_bandwidth
        return sentences("The total is close to the ceiling.", remedy)
    headroom_ms = {name: part.ms - least_ms(part) for name, part in parts.items() if _has_ceiling(part)}
    name = max(headroom_ms, key=headroom_ms.__getitem__, default=None)
    if name and headroom_ms[name] >= WORTH_TRYING * whole.ms:
        part = f"{share_of(parts[name], whole)} of the step{at_ceiling(parts[name], dtype)}"
        return sentences(f"The most headroom is in {name}: {part}.", below_ceiling)
    return sentences("The total is below the ceiling.", below_ceiling) if _has_ceiling(whole) else None


def faster_dtype(job: JobView, whole: Rate, min_matmul_share: float = 0) -> tuple[str, list[Idea]]:
    """Where the work is compute-bound, and its backend was measured to multiply another type much faster.

    The sentence that says so, and the change to try.
    """
    best = faster_matmul(job.result, job.ceilings)
    limited = whole.compute_bound and (whole.matmul_share or 0) > min_matmul_share
    if not (limited and best):
        return "", []
    ran = job.ceilings[job.result.dtype or ""]
    cost = ", though it takes twice the memory" if best.dtype == "float32" else ""
    text = (
        f"This device multiplies {best.dtype} at {scaled(best.per_second, 'FLOP/s')}{cost}, "
        f"and {ran.dtype} at {scaled(ran.per_second, 'FLOP/s')}."
    )
    return text, [("dtype", best.dtype)]


def untested(job: JobView, ideas: Iterable[Idea], how: str = "`variants:`") -> str:
    """The sentence for changes that may help, less those that the job or another of its experiment has.

    Empty if none is left, or if a variant of the job was measured: its finding stands in the guess's place.
    """
    if any(variant.status == "ok" for variant in job.entry.variants):
        return ""
    new = [idea for idea in dict.fromkeys(ideas) if not _was_run(job, idea)]
    words = [_in_words(idea) for idea in new if not isinstance(idea, MoreWork)]
    guesses = []
    if words:
        listed = " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
        guesses.append(f"{listed} may help. Time {'them' if words[1:] else 'it'} with {how}.")
    for idea in (idea for idea in new if isinstance(idea, MoreWork)):
        guesses.append(f"{idea.words} may raise the throughput. Add a job for that.")
    return sentences(*(f"Not measured{' either' * (at > 0)}: {guess}" for at, guess in enumerate(guesses)))


def sentences(*texts: str | None) -> str:
    return " ".join(filter(None, texts))


def _was_run(job: JobView, idea: Idea) -> bool:
    ran = [job.result.settings, *(result.settings for _, result in job.siblings)]
    if isinstance(idea, MoreWork):
        return any((settings.get(idea.key) or 0) > (ran[0].get(idea.key) or 0) for settings in ran)
    return not isinstance(idea, str) and any(settings.get(idea[0]) == idea[1] for settings in ran)


def _in_words(idea: str | tuple[str, object]) -> str:
    if isinstance(idea, str):
        return idea
    key, value = idea
    return f"`{key}: {str(value).lower() if isinstance(value, bool) else value}`"


def _has_ceiling(rate: Rate) -> bool:
    """Where FLOPs were not counted, they may be the real limit."""
    return rate.flops is not None and least_ms(rate) > 0
