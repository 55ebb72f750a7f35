"""Merges the measurements that several processes took of one job."""

import statistics
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from kprof.records.result import Measurement
from kprof.records.timing import Span, Timing
from kprof.records.warning import ResultWarning

T = TypeVar("T")
SPREAD = 1.10  # The slowest process's median over the fastest's, from which a warning is given.


def merge(runs: Sequence[Measurement]) -> Measurement:
    """Ops, the timeline and a kind's own facts cannot be pooled: they are those of one process."""
    timed = [run.by_phase for run in runs]
    phases = list(dict.fromkeys(phase for one in timed for phase in one))
    timings = {p: _timing([one[p] for one in timed]) for p in phases if all(p in one for one in timed)}
    warnings = _warnings([run.warnings for run in runs])
    if partial := [phase for phase in phases if phase not in timings]:
        message = f"{', '.join(partial)} could not be timed in every process, and is left out"
        warnings.append(ResultWarning("unsteady", message, "Read the job's log for the cause."))
    spans = [
        span
        for phase in dict.fromkeys(span.phase for span in runs[0].spans)
        if phase not in partial
        for span in _spans([[s for s in run.spans if s.phase == phase] for run in runs], timings.get(phase))
    ]
    merged = {"timings": list(timings.values()), "spans": spans, "warnings": warnings}
    return _representative(runs, timings).model_copy(update=merged)


def _representative(runs: Sequence[Measurement], timings: dict[str, Timing]) -> Measurement:
    """The process with most faults, so that none is hidden. Of equals, the nearest to the pooled medians."""
    medians = {phase: timing.median_ms for phase, timing in timings.items()}

    def distance(run: Measurement) -> float:
        own = (timing for timing in run.timings if medians.get(timing.phase))
        return sum(abs(t.median_ms / medians[t.phase] - 1) for t in own)

    return min(runs, key=lambda run: (-len(run.faults()), len(run.timings), distance(run)))


def _timing(each: Sequence[Timing]) -> Timing:
    warnings = _warnings([timing.warnings for timing in each])
    medians = [timing.median_ms for timing in each]
    if max(medians) > SPREAD * min(medians) > 0:
        ratio = max(medians) / min(medians)
        message = f"the slowest of {len(each)} processes took {ratio:.2f} times the fastest"
        next_step = "The interval allows for that. Raise `repeats`, or use a quieter machine, to narrow it."
        warnings.append(ResultWarning("spread", message, next_step))
    paired = all(len(timing.instrumented_ms) == len(timing.samples_ms) for timing in each)
    return each[0].model_copy(
        update={
            "samples_ms": [ms for timing in each for ms in timing.samples_ms],
            "process_samples": [len(timing.samples_ms) for timing in each],
            "instrumented_ms": [ms for timing in each for ms in timing.instrumented_ms] if paired else [],
            "calibration_us": [us for timing in each for us in timing.calibration_us],
            "stopped_by": statistics.mode(timing.stopped_by for timing in each),
            "method": each[0].method if all(timing.method for timing in each) else None,
            "warnings": warnings,
        }
    )


def _spans(each: Sequence[Sequence[Span]], timing: Timing | None) -> list[Span]:
    """Of one phase. A stage that did not run in a process took no time there."""
    if not all(each):
        return []  # That process's own warning says why it has no breakdown.
    keyed = [_numbered(spans, lambda s: (s.stage, s.layer_kind, s.layer, s.part)) for spans in each]
    weights = _weights(timing) if timing else [1 / len(each)] * len(each)
    merged = []
    for key in dict.fromkeys(key for spans in keyed for key in spans):
        present = [spans[key] for spans in keyed if key in spans]
        times = [spans[key].self_ms if key in spans else 0.0 for spans in keyed]
        update = {
            "self_ms": sum(weight * ms for weight, ms in zip(weights, times, strict=True)),
            "samples_ms": [ms for span in present for ms in span.samples_ms],
            "process_ms": times,
        }
        merged.append(present[0].model_copy(update=update))
    return merged


def _weights(timing: Timing) -> list[float]:
    """The mix of the two processes on either side of the pooled median that has just that median.

    Each process's spans add up to its own median, so the same mix of their spans adds up to the pooled one.
    """
    median, own = timing.median_ms, [statistics.median(s) for s in timing.by_process()]
    below = max((ms for ms in own if ms <= median), default=min(own))
    above = min((ms for ms in own if ms >= median), default=max(own))
    share = (median - below) / (above - below) if above > below else 0
    weights = [0.0] * len(own)
    weights[own.index(below)] += 1 - share
    weights[own.index(above)] += share
    return weights


def _warnings(each: Sequence[Sequence[ResultWarning]]) -> list[ResultWarning]:
    """Each once, in the words of the first process that gave it."""
    groups: dict[Hashable, list[ResultWarning]] = {}
    for warnings in each:
        for key, warning in _numbered(warnings, lambda warning: warning.code).items():
            groups.setdefault(key, []).append(warning)
    merged = []
    for first, *others in groups.values():
        message = first.message
        if others != [first] * (len(each) - 1):
            alike = f", and the like in {len(others)} more" if others else ""
            message += f" (in one of {len(each)} processes{alike})"
        merged.append(replace(first, message=message))
    return merged


def _numbered(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Hashable, T]:
    """By key, and among those with the same key by their order."""
    seen: Counter[Hashable] = Counter()
    found: dict[Hashable, T] = {}
    for item in items:
        seen[name := key(item)] += 1
        found[name, seen[name]] = item
    return found
