"""Compares two runs from their `reports/` folders alone: a verdict for each phase of each baseline job."""

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kprof.compare.attribution import attribute
from kprof.compare.comparison import Aside, Change, Comparison, Difference, Verdict
from kprof.compare.pairing import Side, differences, pair, read_sides
from kprof.compare.ratio import ratio
from kprof.errors import KprofError
from kprof.records.facts import first_few
from kprof.records.result import Result
from kprof.records.run import Entry
from kprof.records.timing import Timing

ERROR_RATE = 0.05  # That any interval of a comparison misses. It is shared out among them.
_DISTURBED = ("busy", "drift", "oversubscribed", "shared_node")


def compare(old: Path, new: Path, threshold: float = 0.05) -> Comparison:
    if not 0 <= threshold < math.inf:
        raise KprofError(f"the threshold is {threshold}: give a share of the old time, such as 0.05 for 5%")
    before, after = read_sides(old), read_sides(new)
    partners = pair(before, after)
    finished = [side for side in before if side.entry.status == "ok"]
    both = {
        side: (side.result, partner.result)
        for side in finished
        if (partner := partners.get(side)) and side.result and partner.result and partner.entry.status == "ok"
    }
    tests = sum(len(_phases(was).keys() & _phases(now).keys()) for was, now in both.values())
    rows, differing = [], []
    for side in finished:
        partner = partners.get(side)
        if not partner:
            rows.append(_row(side.entry, None, "missing", "the new run has no job of this name and axes"))
        elif side not in both:
            verdict: Verdict = "skipped" if partner.entry.status == "skipped" else "failed"
            rows.append(_row(partner.entry, None, verdict, partner.entry.reason))
        else:
            differing += (own := list(differences(side, partner)))
            alike = not any(difference.group == "hardware" for difference in own)
            rows += _job(partner.entry, *both[side], threshold, ERROR_RATE / max(tests, 1), alike)
    return Comparison(
        old=str(old),
        new=str(new),
        threshold=threshold,
        matched=sum(side in partners for side in finished),
        rows=rows,
        differences=_gathered(differing),
        asides=list(_asides(before, after, partners)),
    )


def _row(entry: Entry, phase: str | None, verdict: Verdict, reason: str | None, **figures: Any) -> Change:
    named = entry.model_dump(include={"experiment", "job", "axes"})
    return Change(**named, phase=phase, verdict=verdict, reason=reason, **figures)


def _phases(result: Result) -> Mapping[str, Timing]:
    return result.facts.comparable_phases(
        {timing.phase: timing for timing in result.timings if timing.samples_ms}
    )


def _job(
    entry: Entry, old: Result, new: Result, threshold: float, error_rate: float, same_hardware: bool
) -> Iterator[Change]:
    known = {fault.key for fault in old.faults()}
    wrong: dict[str | None, list[str]] = {}
    for fault in (fault for fault in new.faults() if fault.key not in known):
        wrong.setdefault(fault.phase, []).append(fault.text)
    # The time of a wrong answer gets no ratio.
    yield from (_row(entry, phase, "wrong", first_few(texts)) for phase, texts in wrong.items())
    if type(old.facts) is type(new.facts):
        yield from (_row(entry, *loss) for loss in new.facts.lost_since(old.facts))
    timed = _phases(new)
    for phase, was in _phases(old).items():
        if phase in wrong:
            continue
        if phase not in timed:
            reason = new.facts.why_untimed() or "the new run did not time it"
            yield _row(entry, phase, "missing", reason, old_ms=statistics.median(was.samples_ms))
        else:
            yield _timed(entry, phase, (old, was), (new, timed[phase]), threshold, error_rate, same_hardware)


def _timed(
    entry: Entry,
    phase: str,
    before: tuple[Result, Timing],
    after: tuple[Result, Timing],
    threshold: float,
    error_rate: float,
    same_hardware: bool,
) -> Change:
    (old, was), (new, now) = before, after
    old_ms, new_ms = statistics.median(was.samples_ms), statistics.median(now.samples_ms)
    row = _row(entry, phase, "inconclusive", None, old_ms=old_ms, new_ms=new_ms, evidence=now.evidence)
    row.old_processes, row.new_processes = was.processes, now.processes
    if min(statistics.median(samples) for timing in (was, now) for samples in timing.by_process()) <= 0:
        row.reason = "it is shorter than the timer can resolve"
        return row
    if same_hardware and was.samples_ms == now.samples_ms:
        row.verdict, row.ratio, row.ci_low, row.ci_high = "same", 1, 1, 1
        row.reason = "both runs hold the very same samples"
        return row
    # The yardstick is Python on the processor: it says nothing of a GPU, or of another Python.
    on_cpu = bool(new.device and new.device.id == "cpu")
    same_python = old.versions.get("python") == new.versions.get("python")
    found = ratio(was, now, error_rate, by_yardstick=same_hardware and on_cpu and same_python)
    row.ratio, row.ci_low, row.ci_high = found.value, found.low, found.high
    row.assumed_spread, row.yardstick_ratio = found.assumed, found.yardstick
    if found.measured:
        row.unadjusted_ratio, row.unadjusted_verdict = found.measured.value, found.measured.verdict(threshold)
    codes = {warning.code for one in (old, was, new, now) for warning in one.warnings}
    row.warnings = [code for code in _DISTURBED if code in codes]
    if not same_hardware:
        row.reason = "the hardware differs"
    elif now.evidence == "imported" and any(n.code == "coverage" for n in (*was.warnings, *now.warnings)):
        row.reason = "some of its ops have no time in the trace"
    else:
        row.verdict = found.verdict(threshold)
        row.reason = f"it was {was.phase}, and is {now.phase}" if was.phase != now.phase else None
    if max(found.value, 1 / found.value) > 1 + threshold:
        spans = ([s for s in result.spans if s.phase == t.phase] for result, t in (before, after))
        row.stages = attribute(next(spans), next(spans), old_ms, found.value)
    return row


def _gathered(found: Iterable[Difference]) -> list[Difference]:
    """Each once, with all the jobs that it applies to. Hardware comes first."""
    groups: dict[object, Difference] = {}
    for one in found:
        if (first := groups.setdefault((one.group, one.name, one.old, one.new), one)) is not one:
            first.jobs += one.jobs
    return sorted(groups.values(), key=lambda one: one.group != "hardware")


def _asides(before: list[Side], after: list[Side], partners: dict[Side, Side]) -> Iterator[Aside]:
    baselines = {new: old for old, new in partners.items()}
    for side in after:
        job, status, old = side.entry.job, side.entry.status, baselines.get(side)
        if not old:
            yield Aside(job=job, reason="it is new" + ("" if status == "ok" else f", and {status}"))
        elif old.entry.status != "ok":
            yield Aside(job=job, reason=f"its status was {old.entry.status} in the baseline, and is {status}")
        elif old.result and side.result and status == "ok":
            was, now = _phases(old.result), _phases(side.result)
            if added := [phase for phase in now if phase not in was]:
                yield Aside(job=job, reason=f"the baseline did not time {', '.join(added)}")
            elif not was:
                yield Aside(job=job, reason="neither run timed it, so only its answers are compared")
            known = {fault.key for fault in old.result.faults()}
            if still := [fault.text for fault in side.result.faults() if fault.key in known]:
                yield Aside(job=job, reason=f"as in the baseline, {first_few(still)}")
    for side in before:
        if side.entry.status != "ok" and side not in partners:
            yield Aside(job=side.entry.job, reason=f"it is gone, and its status was {side.entry.status}")
