"""For a trace without kernels: each operator becomes an op, with its time outside other operators."""

import heapq
from array import array
from collections.abc import Iterator
from functools import cache

from kprof.traces.columns import sorted_indices
from kprof.traces.events import Events
from kprof.traces.intervals import Intervals
from kprof.traces.launches import Launches
from kprof.traces.operators import VIEWS, Operator
from kprof.traces.trace import UNKNOWN, OpInfo, Stream, Trace

_JUST_BEFORE_US = 5e-4  # Less than the profiler's resolution.


def add_host_ops(events: Events, launches: Launches) -> None:
    """Each is placed at its operator's end, so that it follows those within it. Copies are dropped."""
    events.keep_ops(())
    launch_us = launches.launch_us = array("d")
    info, stream = (
        cache(lambda name: OpInfo("device", name, name)),
        cache(lambda n: Stream("cpu", f"thread {n}")),
    )
    for operators in events.operators.values():
        operators.keep(array("I", _without_inner_views(operators)))
    each_thread = (_self_times_us(operators, thread) for thread, operators in events.operators.items())
    for end_us, thread, name, us in heapq.merge(*each_thread):
        events.info.append(info(name))
        events.streams.append(stream(thread))
        events.threads.append(thread)
        events.duration_us.append(round(us, 3))
        launch_us.append(end_us - _JUST_BEFORE_US)
    launches.keep_ops(events, sorted_indices(range(len(launch_us)), launch_us.__getitem__))


def place_host_ops(trace: Trace, events: Events, launches: Launches) -> None:
    """Once they are described. Their starts and gaps take the memory of their operators and launches."""
    events.operators.clear()
    trace.start_us = launches.launch_us
    for op, us in enumerate(trace.duration_us):
        trace.start_us[op] += _JUST_BEFORE_US - (us if us >= 0 else 0)
    trace.gap_us, trace.has_gaps = array("d", [UNKNOWN]) * len(trace.info), False


def _without_inner_views(operators: Intervals[Operator]) -> Iterator[int]:
    """Making a view or an empty tensor counts as part of the operator that does it."""
    starts, ends, order = operators.start_us, operators.end_us, operators.order()
    reached_us = None
    for call, operator in zip(order, operators.values.at(order), strict=True):
        if reached_us is None or reached_us <= starts[call] + _JUST_BEFORE_US:
            reached_us = ends[call]
            yield call
        elif operator.name not in VIEWS:
            reached_us = max(reached_us, ends[call])
            yield call


def _self_times_us(operators: Intervals[Operator], thread: int) -> Iterator[tuple[float, int, str, float]]:
    """Of each operator that has time of its own, as it ends: its end, thread, name and that time."""
    around: list[tuple[int, float, str]] = []  # Each open operator, with its recorded end and its name.
    own_us: list[float] = []

    def ended(by_us: float) -> Iterator[tuple[float, int, str, float]]:
        while around and around[-1][1] <= by_us:
            (call, _, name), us = around.pop(), own_us.pop()
            if not us <= _JUST_BEFORE_US:
                yield operators.end_us[call], thread, name, us

    for call, (start_us, end_us, operator) in enumerate(operators):
        yield from ended(start_us + _JUST_BEFORE_US)
        if around:
            outer, outer_end_us, _ = around[-1]
            own_us[-1] -= max(0, min(end_us, outer_end_us) - start_us)
            # Stamps in whole microseconds often end both together, and the last moment must be the outer's.
            if abs(end_us - outer_end_us) < _JUST_BEFORE_US:
                operators.end_us[call] = operators.end_us[outer] - _JUST_BEFORE_US
        around.append((call, end_us, operator.name))
        own_us.append(end_us - start_us if end_us >= start_us else UNKNOWN)
    yield from ended(float("inf"))
