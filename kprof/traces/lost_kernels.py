"""Marks what a trace cannot tell, because it has launches without kernels, or ops without times."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import compress, islice

from kprof.records.warning import ResultWarning
from kprof.traces.events import CallKind, Events
from kprof.traces.launches import Launches
from kprof.traces.ranks import RankOps
from kprof.traces.steps import Step
from kprof.traces.trace import Trace

_NOUNS = {CallKind.GRAPH: "graph launches", CallKind.KERNEL: "kernel launches"}


def count_launches(trace: Trace, events: Events, launches: Launches, from_us: float, to_us: float) -> None:
    """Of the selected range: its replays, and the share of its launches that have kernels."""
    calls = zip(events.call_kinds, events.call_us, strict=True)
    made = Counter(kind for kind, us in calls if from_us <= us < to_us)
    lost = Counter(
        events.call_kinds[call] for call in launches.lost if from_us <= events.call_us[call] < to_us
    )
    trace.replays = made[CallKind.GRAPH]
    if lost:
        trace.launch_coverage = 1 - lost.total() / sum(made[kind] for kind in _NOUNS)
        counts = (f"{lost[kind]:,} of {made[kind]:,} {noun}" for kind, noun in _NOUNS.items() if lost[kind])
        message = f"the trace is incomplete: {' and '.join(counts)} have no recorded kernels"
        next_step = "Their gaps are not idle time, and are not counted. Profile fewer steps."
        trace.warnings.append(ResultWarning("lost_kernels", message, next_step))


def mark_unrecorded(
    trace: Trace, events: Events, launches: Launches, ranks: RankOps, steps: Sequence[Step]
) -> bytearray:
    """Marks the steps that lack kernels. Returns which ops follow lost kernels or untimed ops."""
    following = bytearray(len(trace.info))
    for ops in ranks.ops:
        for op in compress(islice(ops, 1, None), map(math.isnan, map(trace.duration_us.__getitem__, ops))):
            following[op] = True
    for call in launches.lost:
        ops, time_us = ranks.ops[ranks.of_thread[events.call_threads[call]] or 0], events.call_us[call]
        at = bisect_right(ops, time_us, key=launches.launch_us.__getitem__)
        if at < len(ops):
            following[ops[at]] = True
        for op in ops[max(0, at - 1) : at + 1]:
            if (step := trace.context[op].step) is not None and _holds(steps, step, time_us):
                trace.partial_steps.add(step)
    return following


def _holds(steps: Sequence[Step], number: int, time_us: float) -> bool:
    """The step after it in the list may be another rank's first."""
    own, later = steps[number], steps[number + 1 : number + 2]
    ends_us = [own.end_us, *(step.start_us for step in later if step.start_us > own.start_us)]
    return own.start_us <= time_us < min(ends_us)
