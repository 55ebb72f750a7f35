"""Tells the ranks of a trace apart, and sets them side by side: compute, communication and waiting."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kprof.traces.columns import indices_by, sorted_indices
from kprof.traces.events import Events
from kprof.traces.launches import Launches
from kprof.traces.summary import Rank
from kprof.traces.trace import Trace


class RankOps(NamedTuple):
    names: list[str]
    ops: list[Sequence[int]]  # Of each rank.
    of_thread: list[int | None]


def find_ranks(events: Events, launches: Launches, host_only: bool) -> RankOps:
    """A rank is a process that launches kernels. Those without a launch go with their device or file."""
    used = [events.processes[thread] for thread in sorted(set(events.threads))]
    hosts = [process for process in used if host_only or process in launches.host_of.values()]
    first_in_scope = {process.scope: process for process in reversed([*hosts, *used])}
    owners = [
        process if process in hosts else launches.host_of.get(process) or first_in_scope.get(process.scope)
        for process in events.processes
    ]
    distinct = dict.fromkeys(filter(None, owners))
    per_scope = Counter(owner.scope for owner in distinct)
    names = {
        owner: (per_scope[owner.scope] == 1 and events.rank_names.get(owner.scope)) or f"process {owner.pid}"
        for owner in distinct
    }
    order = sorted(names, key=lambda owner: (len(names[owner]), names[owner]))
    of_thread = [order.index(owner) if owner else None for owner in owners]
    by_rank = indices_by(map([rank or 0 for rank in of_thread].__getitem__, events.threads))
    ops = [by_rank.get(rank, ()) for rank in range(len(order))]
    return RankOps([events.text(names[owner]) for owner in order], ops, of_thread)


def summarise_ranks(trace: Trace) -> list[Rank]:
    """Empty for one rank that does not communicate."""
    communicates = any(info.op_class == "communication" for info in trace.info)
    if not trace.streams or (len(trace.ranks) == 1 and not communicates):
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
    times_us: list[dict[str, array[float]]] = [defaultdict(lambda: array("d")) for _ in collectives]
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
