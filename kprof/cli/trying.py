"""`kprof profile --try`: which of a kind's candidates fit the time, and how they rank once timed."""

import importlib
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kprof.kinds import KINDS
from kprof.plan.candidates import CANDIDATES_MODULE, Candidate
from kprof.plan.variants import VARIANTS
from kprof.records.run import JobView
from kprof.records.variants import OutputAgreement, VariantOutcome, VariantPhase
from kprof.report.formatting import UNKNOWN, ratio_range, times
from kprof.report.variants import config_lines, ranked

_MOST = 4
_SAMPLING_S = 20  # In one pair of processes.
_DEFAULT_BUDGET_S = 480
_MORE_PAIRS = 3  # If the first leaves the phase undecided, and the user has given no budget to spend.


def trial_settings(
    job: JobView, experiment: dict[str, Any], phase: str | None, given_s: float | None
) -> dict[str, Any]:
    """The keys to add to the experiment. Empty if nothing is worth trying."""
    result, slowest_s, variants = job.result, 0.0, dict[str, object]()
    budget_s = given_s or _DEFAULT_BUDGET_S
    sampled_ms = sum(sum([*t.samples_ms, *t.instrumented_ms]) * t.steps_per_sample for t in result.timings)
    pair_s = 2 * max(0, result.duration_s - sampled_ms / 1e3) + _SAMPLING_S
    for candidate in _candidates(job):
        # All have the same limit, so the one that needs longest sets it.
        needed_s = max(slowest_s, pair_s + candidate.start_s)
        fits = len(variants) < _MOST and needed_s * (len(variants) + 1) <= budget_s
        if fits and _runs(job, experiment, candidate):
            slowest_s, variants[candidate.name] = needed_s, candidate.changes
    if not variants:
        return {}
    each_s = min(budget_s / len(variants), given_s or slowest_s + _MORE_PAIRS * pair_s)
    # A variant's last pair may overrun its budget, and the job itself must meet the limit too.
    timeout_s = max(budget_s, 2 * each_s, 3 * result.duration_s)
    limits = {"variant_phase": phase, "variant_seconds": int(each_s), "timeout_seconds": round(timeout_s)}
    return {VARIANTS: variants, **limits}


class Ranking(NamedTuple):
    rows: list[list[str]]  # With a header. A narrow terminal cuts the last column, which matters least.
    verdict: str
    code: Sequence[str] = ()  # What applies the best in a user's own program.


def ranking(job: JobView, phase: str) -> Ranking:
    outcomes = ranked(job.entry.variants, phase)
    others = [timing.phase for timing in job.result.timings if timing.phase != phase][:1]
    by_tokens = any(outcome.agreement and outcome.agreement.positions for outcome in outcomes)
    outputs = "same top token" if by_tokens else "outputs"
    rows = [["Tried in turns", f"{phase} (95% interval)", outputs, *others]]
    for number, outcome in enumerate(outcomes, 1):
        cells = [_speed(outcome.phase(phase), interval=True), _agreement(outcome.agreement)]
        cells += [_speed(outcome.phase(other), interval=False) for other in others]
        failure = [f"{outcome.status}: {outcome.reason}"]
        rows.append([f"{number}. {outcome.name}", *(cells if outcome.status == "ok" else failure)])
    apart = ", ".join(outcome.name for outcome in outcomes if outcome.alternation == "processes")
    note = f"Whole processes took turns for {apart}, as two do not fit in memory. " * bool(apart)
    for name in (phase, *others):
        for best in (outcome for outcome in outcomes if outcome.recommended(name)):
            code = next((each.in_code for each in _candidates(job) if each.name == best.name), ())
            return Ranking(rows, note + _how_to_apply(best, name) + " In your own code:" * bool(code), code)
    verdict = f"{note}None was shown to be both faster and right."
    if any((row := outcome.phase(phase)) and row.verdict == "inconclusive" for outcome in outcomes):
        verdict += " For a verdict, close other programs and add `--remeasure`, or raise `--try-seconds`."
    return Ranking(rows, verdict)


def _candidates(job: JobView) -> list[Candidate]:
    module = KINDS[job.entry.kind].module(CANDIDATES_MODULE)
    return list(importlib.import_module(module).candidates(job)) if importlib.util.find_spec(module) else []


def _runs(job: JobView, experiment: dict[str, Any], candidate: Candidate) -> bool:
    """Whether it changes anything, and all that it needs is installed."""
    if candidate.changes.items() <= job.result.settings.items():
        return False
    values = {key: value for key, value in experiment.items() if key not in ("name", "kind")}
    schema = KINDS[job.entry.kind].settings()
    return not schema.model_validate(values | candidate.changes, context={"folder": Path()}).skip_reason()


def _speed(row: VariantPhase | None, interval: bool) -> str:
    if not row or not (row.ratio and row.ci_low and row.ci_high):
        return row.verdict if row else UNKNOWN
    if row.verdict == "slower":
        text, low, high = f"{times(row.ratio)} slower", row.ci_low, row.ci_high
    else:
        words = {"faster": f"{times(1 / row.ratio)} faster", "inconclusive": "undecided"}
        text, low, high = words.get(row.verdict, row.verdict), 1 / row.ci_high, 1 / row.ci_low
    spread = ratio_range(low, high) if row.bounded else "too few pairs"
    return f"{text} ({spread})" if interval else text


def _agreement(found: OutputAgreement | None) -> str:
    if not found or found.agrees is None:
        return "not compared"
    if found.positions:
        return "wrong: " * (not found.agrees) + f"{found.same_top_tokens} of {found.positions}"
    error = "" if found.error is None else f", error {found.error:.2g}"
    return f"{'agree' if found.agrees else 'wrong'}{error}"


def _how_to_apply(best: VariantOutcome, phase: str) -> str:
    settings = " and ".join(f"`{line}`" for line in config_lines(best))
    slower = ", ".join(row.phase for row in best.phases if row.verdict == "slower")
    cost = f", if a slower {slower} is worth it" * bool(slower)
    return f"Use {best.name} for a faster {phase}{cost}: set {settings} in the config, for `kprof run`."
