"""Finds each kernel's launch, checks that the two make sense together, and puts ops in launch order."""

import statistics
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from kprof.records.warning import ResultWarning
from kprof.traces.columns import sorted_indices, taken
from kprof.traces.events import ID_BITS, CallKind, Events, Process
from kprof.traces.trace import UNKNOWN, Stream

# The clocks of a host and its GPU disagree by milliseconds, and a queue is seconds long.
_MAX_EARLY_US, _MAX_LATE_US, _MAX_APART_US, _LONGEST_US = 1e6, 600e6, 86_400e6, 60e6
_SAME_LAUNCH_US = 1000  # A runtime call and the driver call within it share their id.
_LONG_OP_US, _MAX_ENCLOSED = 1e5, 2
BEFORE_THE_TRACE_US = -1e19


@dataclass
class Launches:
    launch_us: "array[float]"  # Of each op. One without a launch has its own start.
    graph_ids: set[int] = field(default_factory=set)
    # These hold indices of runtime calls, in the order made.
    captures: "list[array[int]]" = field(default_factory=list)  # The launches that each capture recorded.
    lost: "array[int]" = field(default_factory=lambda: array("I"))  # Launches whose kernels the trace lacks.
    host_of: dict[Process, Process] = field(default_factory=dict)  # For each device.
    warnings: list[ResultWarning] = field(default_factory=list)

    def keep_ops(self, events: Events, ops: Sequence[int]) -> None:
        if ops != range(len(self.launch_us)):
            events.keep_ops(ops)
            self.launch_us = taken(self.launch_us, ops)


def find_launches(events: Events) -> Launches:
    """Changes `events.threads` to the launching threads, and sorts its ops."""
    found = Launches(events.start_us[:])
    found.warnings += _separate_processes(events)
    used, launched = _match_calls(events, found)
    _find_operators(events, found, launched)
    _drop_impossible_times(events, found, launched)
    _drop_enclosing_times(events)
    found.warnings += _place_unlaunched(events, found, launched)
    _sort_calls(events, found, used)
    # Kernels of one launch, which a graph has, stay in the order in which they ran.
    order = sorted_indices(range(len(launched)), lambda op: (found.launch_us[op], events.start_us[op]))
    found.keep_ops(events, order)
    return found


def _match_calls(events: Events, found: Launches) -> tuple[bytearray, bytearray]:
    """By correlation id. Returns which calls have an op, and which ops have a call."""
    calls = sorted_indices(range(len(events.call_ids)), lambda at: (events.call_ids[at], events.call_us[at]))
    ids, times_us = taken(events.call_ids, calls), taken(events.call_us, calls)
    used, launched, reused = bytearray(len(calls)), bytearray(len(events.ids)), 0
    for op, call in enumerate(events.ids):
        first, stop = bisect_left(ids, call), bisect_right(ids, call)
        if call < 0 or first == stop:
            continue
        at = first
        if stop - first > 2 or times_us[stop - 1] - times_us[first] > _SAME_LAUNCH_US:
            reused += 1
            at = max(first, bisect_right(times_us, events.start_us[op], first, stop) - 1)
            events.ids[op] = events.call_ids[calls[at]] = -2 - at  # An id of its own.
        for twin in calls[at : min(stop, at + 2)]:
            used[twin] = True
        _launched_by(events, found, op, events.call_threads[calls[at]], times_us[at])
        launched[op] = True
    if reused:
        message = f"{reused:,} kernels and copies share their correlation id with launches at other times"
        next_step = "Each takes the last such launch before it. Import the traces as the profiler wrote them."
        found.warnings.append(ResultWarning("ids_collide", message, next_step))
    return used, launched


def _launched_by(events: Events, found: Launches, op: int, thread: int, time_us: float) -> None:
    found.host_of.setdefault(events.processes[events.threads[op]], events.processes[thread])
    found.launch_us[op], events.threads[op] = time_us, thread


def _separate_processes(events: Events) -> Iterator[ResultWarning]:
    """Each process counts its launches from the same number, so a merged file may hold an id many times."""
    hosts = list(dict.fromkeys(events.processes[thread] for thread in dict.fromkeys(events.call_threads)))
    if len(hosts) == len({host.scope for host in hosts}):
        return
    calls = sorted_indices(range(len(events.call_ids)), events.call_ids.__getitem__)
    shared = array("q")  # In rising order.
    for a, b in pairwise(calls):
        same = 0 <= (call := events.call_ids[a]) == events.call_ids[b] and call not in shared[-1:]
        if same and events.processes[events.call_threads[a]] != events.processes[events.call_threads[b]]:
            shared.append(call)
    if not shared:
        return
    devices = list(dict.fromkeys(events.processes[thread] for thread in dict.fromkeys(events.threads)))
    message = f"{len(hosts):,} processes use the same {len(shared):,} correlation ids"
    if len(devices) == len(hosts):
        for ids, threads, order in (
            (events.ids, events.threads, devices),
            (events.call_ids, events.call_threads, hosts),
        ):
            scopes = {process: number << ID_BITS for number, process in enumerate(order)}
            for at, call in enumerate(ids):
                if call >= 0:
                    ids[at] = scopes[events.processes[threads[at]]] | call % (1 << ID_BITS)
        next_step = (
            "Each was paired with a device in the order of the file. To be sure, name the ranks' folder."
        )
    else:

        def is_shared(call: int) -> bool:
            return shared[bisect_right(shared, call) - 1] == call

        events.ids = array("q", (-1 if is_shared(call) else call for call in events.ids))
        events.call_kinds = bytearray(
            CallKind.OTHER if is_shared(call) else kind
            for call, kind in zip(events.call_ids, events.call_kinds, strict=True)
        )
        next_step = "Their kernels get no operator and no stage. Name the folder of the ranks' own files."
    events.callers = array("q", [-1]) * len(events.callers)
    yield ResultWarning("ids_collide", message, next_step)


def _find_operators(events: Events, found: Launches, launched: bytearray) -> None:
    """Where the runtime's calls were not recorded, a kernel may still name its operator."""
    callers = events.callers
    unlaunched = (op for op, caller in enumerate(callers) if caller >= 0 and not launched[op])
    waiting = sorted_indices(unlaunched if events.operator_ids else (), callers.__getitem__)
    wanted = taken(callers, waiting)
    for thread, ids in events.operator_ids.items() if waiting else ():
        for start_us, caller in zip(events.operators[thread].start_us, ids, strict=True):
            for op in waiting[bisect_left(wanted, caller) : bisect_right(wanted, caller)]:
                if not launched[op]:
                    _launched_by(events, found, op, thread, start_us)
                    launched[op] = True
    events.operator_ids.clear()
    del events.callers[:]


def _drop_impossible_times(events: Events, found: Launches, launched: bytearray) -> None:
    starts, durations = events.start_us, events.duration_us
    sample = range(0, len(starts), len(starts) // 1000 + 1)
    middle_us = statistics.median_high([found.launch_us[op] for op in sample if durations[op] >= 0] or [0])
    for op, start_us in enumerate(starts):
        if launched[op]:
            unstamped = start_us <= 0 < found.launch_us[op]
            possible = not unstamped and -_MAX_EARLY_US < start_us - found.launch_us[op] < _MAX_LATE_US
        else:
            possible = abs(start_us - middle_us) < _MAX_APART_US
        if not possible:
            durations[op] = UNKNOWN
    last_us = max((start_us for start_us, us in zip(starts, durations, strict=True) if us >= 0), default=0)
    last_us = max([last_us, *(max(calls.end_us) for calls in events.long_calls.values())])
    for op, us in enumerate(durations):
        # The profiler waits for the device before it stops, so no kernel ends long after all else.
        if starts[op] + us > last_us + _LONGEST_US:
            durations[op] = UNKNOWN


def _drop_enclosing_times(events: Events) -> None:
    """A stream runs its launches in turn, so a long op within which others begin and end has a wrong end."""
    starts, durations = events.start_us, events.duration_us
    if not any(us > _LONG_OP_US for us in durations):
        return
    running: dict[tuple[Stream, Process], int] = {}
    enclosed: Counter[int] = Counter()
    for op in sorted_indices((op for op, us in enumerate(durations) if us >= 0), starts.__getitem__):
        stream = events.streams[op], events.processes[events.threads[op]]
        outer = running.get(stream)
        if outer is not None and starts[op] + durations[op] < starts[outer] + durations[outer]:
            enclosed[outer] += events.ids[op] != events.ids[outer]  # A graph's branches may run together.
            if enclosed[outer] > _MAX_ENCLOSED:
                durations[outer] = UNKNOWN
        elif durations[op] > _LONG_OP_US:
            running[stream] = op


def _place_unlaunched(events: Events, found: Launches, launched: bytearray) -> Iterator[ResultWarning]:
    """Those that ran before any op with a launch were already queued when the profiler started."""
    if not (count := launched.count(0)):
        return
    first_us: dict[str, float] = {}
    for op, stream in enumerate(events.streams):
        if launched[op] and events.duration_us[op] >= 0:
            first_us[stream.device] = min(
                events.start_us[op], first_us.get(stream.device, events.start_us[op])
            )
    for op, stream in enumerate(events.streams):
        if not launched[op] and events.start_us[op] < first_us.get(stream.device, BEFORE_THE_TRACE_US):
            found.launch_us[op] = BEFORE_THE_TRACE_US
    message = f"{count:,} of {len(launched):,} kernels and copies have no launch in the trace"
    next_step = "They count in the totals, without an operator. Let the GPU's queue empty before profiling."
    yield ResultWarning("no_launch", message, next_step)


def _sort_calls(events: Events, found: Launches, used: bytearray) -> None:
    """Into graph launches, captures, and launches that should have kernels."""
    capturing: dict[Process, array[int]] = {}
    for call in sorted_indices(range(len(used)), events.call_us.__getitem__):
        kind, process = events.call_kinds[call], events.processes[events.call_threads[call]]
        if kind == CallKind.GRAPH:
            found.graph_ids.add(events.call_ids[call])
        if kind == CallKind.BEGIN_CAPTURE:
            found.captures.append(capturing.setdefault(process, array("I")))
        elif kind == CallKind.END_CAPTURE:
            capturing.pop(process, None)
        elif kind in (CallKind.KERNEL, CallKind.GRAPH) and not used[call]:
            own = capturing.get(process, found.lost)
            if not own or not 0 <= events.call_ids[own[-1]] == events.call_ids[call]:
                own.append(call)
    found.graph_ids.discard(-1)
