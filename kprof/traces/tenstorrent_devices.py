"""Makes one op of the rows that several Tenstorrent devices wrote for it, and drops invalid times."""

import math
from array import array
from collections import defaultdict
from collections.abc import Sequence

from kprof.traces.trace import ABSENT, UNKNOWN, Trace

_LONG_GAP_US = 1000


def merge_devices(trace: Trace, devices: Sequence[int], rows: range) -> list[str]:
    """Pairs each device's rows by position. Returns the names of the first ops that some device lacked.

    An op's figures move to the first of its rows, and the others become `ABSENT`.
    """
    by_device: dict[int, array[int]] = defaultdict(lambda: array("I"))
    for row in reversed(rows):
        if devices[row] >= 0:
            by_device[devices[row]].append(row)
    stacks = [by_device[device] for device in sorted(by_device)]
    unpaired: dict[str, None] = {}
    while len(waiting := [stack for stack in stacks if stack]) > 1:
        first = min(stack[-1] for stack in waiting)
        wanted = _pairing_key(trace, first)
        group = [stack.pop() for stack in waiting if _pairing_key(trace, stack[-1]) == wanted]
        if len(group) < len(stacks):
            unpaired[trace.info[first].op] = None
        _merge(trace, group, first)
    if len(stacks) > 1:
        unpaired |= {trace.info[row].op: None for stack in waiting for row in reversed(stack)}
    return list(unpaired)[:3]


def drop_invalid_times(trace: Trace, rows: range) -> None:
    """Leaves NaN for each duration and gap that must not be counted."""
    first, after_untimed = True, False
    for row in rows:
        info, gap_us = trace.info[row], trace.gap_us[row]
        if info is ABSENT:
            continue
        untimed = info.role == "host" or not _valid(trace, row)
        if untimed and info.role != "host":
            trace.duration_us[row] = UNKNOWN
        # A long gap beside an op without a time is likely to hold that op's time.
        beside_untimed = after_untimed or untimed
        if first or gap_us < 0 or (beside_untimed and gap_us > _LONG_GAP_US):
            trace.gap_us[row] = UNKNOWN
        first, after_untimed = False, untimed


def _pairing_key(trace: Trace, row: int) -> tuple[str | None, ...]:
    return trace.info[row].op, trace.context[row].graph, trace.context[row].launch


def _valid(trace: Trace, row: int) -> bool:
    """A start stamp left from an earlier op shows as a long duration after an equally negative gap."""
    duration_us = trace.duration_us[row]
    return duration_us >= 0 and not -trace.gap_us[row] > max(_LONG_GAP_US, duration_us / 2)


def _merge(trace: Trace, group: list[int], first: int) -> None:
    """`group` is in the order of the devices' numbers."""
    lowest = trace.info[group[0]]
    timed = [row for row in group if _valid(trace, row)]
    if lowest.collective or not timed:
        # Each device's time in a collective includes its wait for the others.
        source = group[0]
        duration_us = math.fsum(trace.duration_us[row] for row in timed) / len(timed) if timed else UNKNOWN
    else:
        source = max(timed, key=trace.duration_us.__getitem__)
        duration_us = trace.duration_us[source]
    info = trace.info[source]
    for row in group:
        trace.info[row] = ABSENT
    # Which device is slowest changes from run to run, and the op's identity must not.
    trace.info[first] = info if info.identity == lowest.identity else info._replace(identity=lowest.identity)
    trace.duration_us[first], trace.gap_us[first] = duration_us, trace.gap_us[source]
