"""Compares two runs from their `reports/` folders alone: a verdict for each phase of each baseline job."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kprof.compare.attribution import attribute, changed_parts
from kprof.compare.comparison import Change, Comparison, Difference, JobNote
from kprof.compare.pairing import ComparedJob, differences, pair, read_jobs
from kprof.compare.ratio import ERROR_RATE, ratio
from kprof.errors import KprofError
from kprof.records.facts import first_few
from kprof.records.result import Result
from kprof.records.run import Entry
from kprof.records.timing import Timing
from kprof.records.verdict import Verdict

_Timed = tuple[Result, Timing]
_NOISY_MACHINE = ("busy", "drift", "oversubscribed", "shared_node")


def compare(
    old: Path, new: Path, threshold: float = 0.05, read: Callable[[Path], list[ComparedJob]] = read_jobs
) -> Comparison:
    if not 0 <= threshold < math.inf:
        raise KprofError(f"the threshold is {threshold}: give a share of the old time, such as 0.05 for 5%")
    before, after = read(old), read(new)
    matches = pair(before, after)
    finished = [job for job in before if job.entry.status == "ok"]
    both = {
        job: (job.result, _split_like(job.result, match.result))
        for job in finished
        if (match := matches.get(job)) and job.result and match.result and match.entry.status == "ok"
    }
    tests = sum(len(_phases(was).keys() & _phases(now).keys()) for was, now in both.values())
    rows, differing = [], []
    for job in finished:
        match = matches.get(job)
        if not match:
            rows.append(_row(job.entry, None, "missing", "the new run has no job of this name and axes"))
        elif job not in both:
            verdict: Verdict = "skipped" if match.entry.status == "skipped" else "failed"
            rows.append(_row(match.entry, None, verdict, match.entry.reason))
        else:
            differing += (own := list(differences(job, match)))
            alike = not any(difference.group == "hardware" for difference in own)
            rows += _job_rows(match.entry, *both[job], threshold, ERROR_RATE / max(tests, 1), alike)
    baselines = {now: was for was, now in matches.items()}
    notes = [JobNote(job=j.entry.job, reason=text) for j in after for text in _notes(j, baselines.get(j))]
    gone = (job.entry for job in before if job.entry.status != "ok" and job not in matches)
    notes += [JobNote(job=one.job, reason=f"it is gone, and its status was {one.status}") for one in gone]
    return Comparison(
        old=str(old),
        new=str(new),
        threshold=threshold,
        matched=sum(job in matches for job in finished),
        rows=rows,
        differences=_merged(differing),
        notes=notes,
    )


def _row(entry: Entry, phase: str | None, verdict: Verdict, reason: str | None, **figures: Any) -> Change:
    named = entry.model_dump(include={"experiment", "job", "axes"})
    return Change(**named, phase=phase, verdict=verdict, reason=reason, **figures)


def _split_like(old: Result, new: Result) -> Result:
    timings = new.facts.timings_split_like(old.facts) if type(old.facts) is type(new.facts) else None
    return new.model_copy(update={"timings": timings, "spans": []}) if timings else new


def _phases(result: Result) -> Mapping[str, Timing]:
    timings = {timing.phase: timing for timing in result.timings if timing.samples_ms}
    return result.facts.comparable_phases(timings)


def _job_rows(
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
            yield _row(entry, phase, "missing", reason, old_ms=was.median_ms)
        else:
            row = _row(entry, phase, "inconclusive", None)
            yield _with_verdict(row, (old, was), (new, timed[phase]), threshold, error_rate, same_hardware)


def _with_verdict(
    row: Change, before: _Timed, after: _Timed, threshold: float, error_rate: float, same_hardware: bool
) -> Change:
    (old, was), (new, now) = before, after
    old_ms, new_ms = was.median_ms, now.median_ms
    row.old_ms, row.new_ms, row.evidence = old_ms, new_ms, now.evidence
    row.old_processes, row.new_processes = was.processes, now.processes
    if min(statistics.median(samples) for timing in (was, now) for samples in timing.by_process()) <= 0:
        row.reason = "it is shorter than the timer can resolve"
        return row
    if same_hardware and was.samples_ms == now.samples_ms:
        row.verdict, row.ratio, row.ci_low, row.ci_high = "same", 1, 1, 1
        row.reason = "both runs hold the very same samples"
        return row
    # The calibration loop is Python on the processor: it says nothing of a GPU, or of another Python.
    on_cpu = bool(new.device and new.device.id == "cpu")
    same_python = old.versions.get("python") == new.versions.get("python")
    found = ratio(was, now, error_rate, calibrate=same_hardware and on_cpu and same_python)
    row.ratio, row.ci_low, row.ci_high = found.value, found.low, found.high
    row.assumed_spread, row.yardstick_ratio = found.assumed, found.calibration
    if found.measured:
        row.unadjusted_ratio, row.unadjusted_verdict = found.measured.value, found.measured.verdict(threshold)
    codes = {warning.code for one in (old, was, new, now) for warning in one.warnings}
    row.warnings = [code for code in _NOISY_MACHINE if code in codes]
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
    row.parts += changed_parts(old.facts.part_times_ms(was.phase), new.facts.part_times_ms(now.phase), old_ms)
    return row


def _merged(found: Iterable[Difference]) -> list[Difference]:
    """Each once, with all the jobs that it applies to. Hardware comes first."""
    groups: dict[object, Difference] = {}
    for one in found:
        if (first := groups.setdefault((one.group, one.name, one.old, one.new), one)) is not one:
            first.jobs += one.jobs
    return sorted(groups.values(), key=lambda one: one.group != "hardware")


def _notes(job: ComparedJob, old: ComparedJob | None) -> Iterator[str]:
    """What the rows leave unsaid about a job of the new run."""
    status = job.entry.status
    if not old:
        yield "it is new" + ("" if status == "ok" else f", and {status}")
    elif old.entry.status != "ok":
        yield f"its status was {old.entry.status} in the baseline, and is {status}"
    elif old.result and job.result and status == "ok":
        was, now = _phases(old.result), _phases(job.result)
        if added := [phase for phase in now if phase not in was]:
            yield f"the baseline did not time {', '.join(added)}"
        elif not was:
            yield "neither run timed it, so only its answers are compared"
        known = {fault.key for fault in old.result.faults()}
        if still := [fault.text for fault in job.result.faults() if fault.key in known]:
            yield f"as in the baseline, {first_few(still)}"
