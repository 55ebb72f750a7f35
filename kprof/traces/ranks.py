"""Sets the ranks of a trace side by side: compute, communication, and their wait for each other."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence

from kprof.traces.intervals import sorted_indices
from kprof.traces.summary import Rank
from kprof.traces.trace import Trace


def summarise_ranks(trace: Trace) -> list[Rank]:
    """Empty for one rank that does not communicate."""
    if not trace.streams:
        return []
    ops, collectives = ([array("I") for _ in trace.ranks] for _ in range(2))
    for op in trace.selected:
        if trace.info[op].role == "device" and trace.duration_us[op] >= 0:
            own = collectives if trace.info[op].op_class == "communication" else ops
            own[trace.context[op].rank].append(op)
    if len(ops) == 1 and not collectives[0]:
        return []
    ranks = []
    for name, compute, shared, wait_us in zip(
        trace.ranks, ops, collectives, _waits_us(trace, collectives), strict=True
    ):
        compute_us = _busy_us(trace, compute)
        exposed_us = _busy_us(trace, compute + shared) - compute_us
        shared_us, count = round(_busy_us(trace, shared), 5), len(compute) + len(shared)
        ranks.append(Rank(name, count, round(compute_us, 5), shared_us, round(exposed_us, 5), wait_us))
    return ranks


def _busy_us(trace: Trace, ops: Iterable[int]) -> float:
    total_us, until_us = 0.0, dict[str, float]()
    for op in sorted_indices(ops, trace.start_us.__getitem__):
        device, start_us = trace.streams[op].device, trace.start_us[op]
        reached_us = max(start_us, until_us.get(device, start_us))
        until_us[device] = max(reached_us, start_us + trace.duration_us[op])
        total_us += until_us[device] - reached_us
    return total_us


def _waits_us(trace: Trace, collectives: Sequence[Sequence[int]]) -> list[float | None]:
    """A collective ends together on all ranks, and the last to arrive takes least. So no clocks are compared.

    Not known unless every rank ran the same collectives.
    """
    times_us: list[dict[str, list[float]]] = [defaultdict(list) for _ in collectives]
    for own, ops in zip(times_us, collectives, strict=True):
        for op in ops:
            own[trace.info[op].kernel or trace.info[op].op].append(trace.duration_us[op])
    counts = [{name: len(each) for name, each in own.items()} for own in times_us]
    if len(counts) < 2 or not counts[0] or any(own != counts[0] for own in counts):
        return [None] * len(counts)
    least_us = sum(
        min(each) for name in counts[0] for each in zip(*(own[name] for own in times_us), strict=True)
    )
    return [round(max(0, sum(map(sum, own.values())) - least_us), 5) for own in times_us]
