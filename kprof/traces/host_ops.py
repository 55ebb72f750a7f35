"""For a trace without kernels: each operator becomes an op, with its time outside other operators."""

from array import array

from kprof.traces.events import Events
from kprof.traces.intervals import Intervals
from kprof.traces.launches import Launches, sort_ops
from kprof.traces.operators import VIEWS, Operator
from kprof.traces.trace import UNKNOWN, OpInfo, Stream

_JUST_BEFORE_US = 5e-4  # Less than the profiler's resolution.


def add_host_ops(events: Events, launches: Launches) -> None:
    """Each is placed at its operator's end, so that it follows those within it. Copies are dropped."""
    infos: dict[str, OpInfo] = {}
    columns = events.ids, events.threads, events.start_us, events.duration_us, launches.launch_us
    for column in (*columns, events.info, events.streams):
        del column[:]
    for thread, operators in events.operators.items():
        own_us = _self_times_us(operators)
        stream = Stream("cpu", f"thread {thread}")
        for call, us in enumerate(own_us):
            timed = operators.end_us[call] >= operators.start_us[call]
            if us > _JUST_BEFORE_US or not timed:
                name = operators.values[call].name
                events.info.append(infos.get(name) or infos.setdefault(name, OpInfo("device", name, name)))
                events.streams.append(stream)
                events.ids.append(-1)
                events.threads.append(thread)
                events.start_us.append(operators.end_us[call] - us)
                events.duration_us.append(round(us, 3) if timed else UNKNOWN)
                launches.launch_us.append(operators.end_us[call] - _JUST_BEFORE_US)
    sort_ops(events, launches)


def _self_times_us(operators: Intervals[Operator]) -> "array[float]":
    """Making a view or an empty tensor counts as part of the operator that does it."""
    starts, ends = operators.start_us, operators.end_us
    own_us, around = array("d", [0]) * len(starts), list[int]()
    for call in operators.order():
        while around and ends[around[-1]] <= starts[call] + _JUST_BEFORE_US:
            around.pop()
        if around and operators.values[call].name in VIEWS:
            continue
        own_us[call] = max(0, ends[call] - starts[call])
        if around:
            own_us[around[-1]] -= max(0, min(ends[call], ends[around[-1]]) - starts[call])
        around.append(call)
    return own_us
