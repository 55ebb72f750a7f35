"""Finds when each device was busy and idle, and what the host was doing while it was idle."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import tee

from kprof.records.warning import ResultWarning
from kprof.traces.columns import sorted_indices
from kprof.traces.events import Events
from kprof.traces.trace import UNKNOWN, Trace

QUEUED, UNTRACED = "nothing: the next op was already queued", "code between operators"
_LAUNCH_US = 1000  # The launch of a large graph takes this long.
_SHORT_US, _SAMPLE_US, _MAX_SAMPLES = 20, 50, 32
_STALL_US = 5000
_WAITS = re.compile("Synchronize|MemcpyWithStream")
MIN_OVERLAP = 0.02  # Of the busy time. A kernel may begin a little before the last one ends.


def add_busy_and_idle(trace: Trace, after_unrecorded: bytearray) -> None:
    """Streams overlap, so a device is idle only while none of its streams runs a kernel or a copy.

    The wait before an op marked in `after_unrecorded` may hold work that has no time, and so is not known.
    """
    trace.gap_us, trace.busy_us = array("d", [UNKNOWN]) * len(trace.info), 0.0
    until_us: dict[object, float] = {}  # For each device, and each stream.
    total_us = on_one_stream_us = 0.0
    timed = (op for op in trace.selected if trace.duration_us[op] >= 0)
    ordered = sorted_indices(timed, trace.start_us.__getitem__)
    for op, stream in zip(ordered, trace.streams.at(ordered), strict=True):
        start_us, us = trace.start_us[op], trace.duration_us[op]
        device_us, stream_us = until_us.get(stream.device, start_us), until_us.get(stream, start_us)
        if stream.device in until_us and not after_unrecorded[op]:
            trace.gap_us[op] = max(0, start_us - device_us)
        total_us += us
        trace.busy_us += max(0, us - max(0, device_us - start_us))
        on_one_stream_us += min(us, max(0, stream_us - start_us))
        until_us[stream.device], until_us[stream] = (
            max(device_us, start_us + us),
            max(stream_us, start_us + us),
        )
    trace.overlap_us = max(0, total_us - trace.busy_us)
    if on_one_stream_us > MIN_OVERLAP * trace.busy_us:
        trace.warnings.append(overlap_warning("ops on one stream", on_one_stream_us, trace.busy_us))


def overlap_warning(what: str, overlap_us: float, busy_us: float) -> ResultWarning:
    message = f"{what} overlap for {overlap_us:,.0f} us, so their times exceed the {busy_us:,.0f} us busy"
    return ResultWarning("overlap", message, "Read `busy` as the time that passed.")


def add_host_activity(trace: Trace, events: Events, launch_us: Sequence[float]) -> None:
    """Looks at the thread that launched the next op, at evenly spaced times in each gap."""
    gaps: dict[int, array[int]] = defaultdict(lambda: array("I"))
    for op in trace.selected:
        if (gap_us := trace.gap_us[op]) > 0:
            ahead_us = trace.start_us[op] - gap_us - launch_us[op]
            if ahead_us > (0 if gap_us < _SHORT_US else _LAUNCH_US):
                trace.idle_us[QUEUED] += gap_us
                trace.idle_gaps[QUEUED] += 1
            else:
                gaps[events.threads[op]].append(op)
    unrecorded_us = 0.0
    for thread, ops in gaps.items():
        ordered = sorted_indices(ops, trace.start_us.__getitem__)
        causes = _causes(events, thread, (us for op in ordered for us in _sample_times(trace, op)))
        for op in ordered:
            gap_us = trace.gap_us[op]
            found = [next(causes) for _ in _sample_times(trace, op)]
            # The host waits only for a device that works, so this is no idle time.
            if gap_us > _STALL_US and trace.devices <= len(trace.ranks) and all(map(_WAITS.search, found)):
                unrecorded_us, trace.gap_us[op] = unrecorded_us + gap_us, UNKNOWN
                continue
            for cause, count in Counter(found).items() if len(found) > 1 else [(found[0], 1)]:
                trace.idle_us[cause] += gap_us * count / len(found)
                trace.idle_gaps[cause] += 1
    if unrecorded_us:
        message = f"the host waited {unrecorded_us:,.0f} us for the GPU while the trace shows nothing on it"
        next_step = "That time is not counted as idle. Use the whole trace, if this was cut from one."
        trace.warnings.append(ResultWarning("unrecorded_work", message, next_step))


def _sample_times(trace: Trace, op: int) -> list[float]:
    gap_us = trace.gap_us[op]
    count = min(_MAX_SAMPLES, 1 + int(gap_us / _SAMPLE_US))
    return [trace.start_us[op] - gap_us * (1 - (number + 0.5) / count) for number in range(count)]


def _causes(events: Events, thread: int, times_us: Iterable[float]) -> Iterator[str]:
    """A long call of the runtime, else the outermost operator, else the innermost long Python function."""
    first, second, third = tee(times_us, 3)
    calls = events.long_calls[thread].fold(first, "", lambda _, name: name)
    operators = events.operators[thread].fold(second, "", lambda outer, operator: outer or operator.name)
    functions = events.functions[thread].fold(third, "", _python_function)
    for call, operator, function in zip(calls, operators, functions, strict=True):
        yield f"{call} in {operator}" if call and operator else call or operator or function or UNTRACED


def _python_function(outer: str, name: str) -> str:
    """torch's own wrappers say nothing of what the program was doing."""
    return outer if name.startswith(("<", "torch/")) or "/torch/" in name else name.rpartition("/")[2]
