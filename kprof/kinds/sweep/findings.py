"""What a sweep shows, in sentences."""

import statistics
from collections import Counter
from collections.abc import Iterator

from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.final import DEFAULT, not_slower
from kprof.records.run import JobView
from kprof.records.stats import paired_ratio
from kprof.report.formatting import duration, percent, plural, times
from kprof.report.parts import Finding
from kprof.tuning.configs import BEST, REFERENCE, ConfigRow, Outcome, config_label

_PYTORCH = {REFERENCE: "the PyTorch reference", BEST: "the fastest form in eager PyTorch"}


def findings(job: JobView[SweepFacts], facts: SweepFacts) -> Iterator[Finding]:
    counts = Counter(row.outcome for row in facts.rows)
    yield from _faulty(job, facts, "wrong", "gave a wrong answer")  # First, as the terminal shows the first.
    if finalists := facts.finalists():
        yield _winner(job, facts, finalists)
        yield from _against_pytorch(job, finalists[0])
    if facts.screening != "none":
        yield _fit(job, facts, counts)
    if not facts.target.present and counts["rejected"] < len(facts.rows):
        yield _not_timed(job, facts, counts)
    yield from _limits(job, facts)
    yield from _faulty(job, facts, "failed", "failed")


def _faulty(job: JobView[SweepFacts], facts: SweepFacts, outcome: Outcome, what: str) -> Iterator[Finding]:
    if bad := [row for row in facts.rows if row.outcome == outcome]:
        text = f"{plural(len(bad), 'config')} {what}. `{config_label(bad[0].config)}`: {bad[0].reason}."
        yield Finding(text, job.anchor("configs"))


def _winner(job: JobView[SweepFacts], facts: SweepFacts, finalists: list[ConfigRow]) -> Finding:
    best, default = finalists[0], facts.default_row
    tied = [row for row in finalists if row.rank == 1]
    label, timed = config_label(best.config), sum(row.outcome == "measured" for row in facts.rows)
    text = f"Of {plural(timed, 'config')} timed on {facts.target.name}, "
    if len(tied) > 1:
        text += f"{len(tied)} tie for fastest, among them `{label}` at {duration(best.final_ms)}"
    else:
        text += f"`{label}` is the fastest, at {duration(best.final_ms)}"
    others, next_step = not_slower(facts, job.result.timings), None
    default_is = others.pop(DEFAULT, None)
    if default is None or default.final_ms is None:
        text += ". The default config cannot run here"
    elif default_is == "faster than":
        text += f". The default config, which is not in `space`, is faster, at {duration(default.final_ms)}"
        next_step = "Keep the default, or add its values to `space`."
    elif default_is:
        text += ". The default config is as fast"
    else:
        text += f": {times(best.speedup)} the speed of the default config, round by round"
    text += "".join(f". The alternative {name} is {how} the fastest config" for name, how in others.items())
    return Finding(f"{text}.", job.anchor("top"), next_step)


def _against_pytorch(job: JobView[SweepFacts], winner: ConfigRow) -> Iterator[Finding]:
    """A reference is written to be right, so a gain over it flatters where PyTorch has a faster form."""
    samples = {timing.phase: timing.samples_ms for timing in job.result.timings}
    if timed := [phase for phase in _PYTORCH if phase in samples]:
        phase = min(timed, key=lambda phase: statistics.median(samples[phase]))
        ratio = paired_ratio(samples[phase], samples[config_label(winner.config)])
        text = f"It has {times(ratio.median)} the speed of {_PYTORCH[phase]}, round by round."
        if ratio.low is None or ratio.high is None or ratio.low <= 1 <= ratio.high:
            text = f"It ties with {_PYTORCH[phase]}."
        yield Finding(text, job.anchor("timings"))


def _fit(job: JobView[SweepFacts], facts: SweepFacts, counts: Counter[Outcome]) -> Finding:
    target, total = facts.target, len(facts.rows)
    tried = f"{total:,}" if total == facts.valid_configs else f"the {total:,} tried"
    text = f"{counts['rejected']:,} of {tried} configs of {facts.kernel} cannot run on {target.name}"
    resources = Counter(str(row.reason).partition(":")[0] for row in facts.rows if row.outcome == "rejected")
    if resources:
        text += f": each needs more {' or '.join(resources)} than a block may have"
        if list(resources) == ["shared memory"] and facts.shared_limits:
            text += f", which is {facts.shared_limits[-1]:,} bytes"
    else:
        text = f"The compiler rejects none of {tried} configs of {facts.kernel} on {target.name}"
    if target.stand_in:
        text += f" (modelled: compiled for {target.architecture} in its place)"
    next_step = "Add smaller blocks or fewer stages." if counts["rejected"] == total else None
    return Finding(f"{text}.", job.anchor("funnel"), next_step)


def _not_timed(job: JobView[SweepFacts], facts: SweepFacts, counts: Counter[Outcome]) -> Finding:
    checked = counts["verified"] + counts["wrong"]
    why = "Triton cannot compile for" if facts.target.stand_in else "this machine has no"
    text = f"Nothing was timed, so there is no winner: {why} {facts.target.name}."
    if checked:
        text += f" In Triton's interpreter, {counts['verified']} of {plural(checked, 'config')} passed."
    elif reason := next((row.reason for row in facts.rows if row.outcome == "fits" and row.reason), None):
        text += f" Outputs were {reason}."
    next_step = None if facts.target.stand_in else "Run the same config on that GPU to time them."
    return Finding(text, job.anchor("configs"), next_step)


def _limits(job: JobView[SweepFacts], facts: SweepFacts) -> Iterator[Finding]:
    for limit in facts.shared_limits[:-1]:
        lost = sum(row.outcome != "rejected" and row.under(limit).outcome == "rejected" for row in facts.rows)
        text = f"A limit of {limit:,} bytes, in place of {facts.shared_limits[-1]:,}, "
        text += f"rules out {plural(lost, 'config')}"
        if (cost := limit_cost(facts, limit)) is not None:
            text += f", and costs {percent(cost)} more time" if cost else ", and costs no time"
        yield Finding(f"{text}.", job.anchor("limits"))


def limit_cost(facts: SweepFacts, limit: int) -> float | None:
    """How much longer the best config under this limit takes than the best of all. 0 if they tie."""
    under, best = facts.finalists(limit), facts.finalists()
    if not (under and under[0].final_ms and best[0].final_ms):
        return None
    return 0 if under[0].rank == 1 else under[0].final_ms / best[0].final_ms - 1
