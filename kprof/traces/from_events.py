"""The one step from a profiler's events to a trace: each op with its rank, step, label, class and work."""

import heapq
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import groupby, tee

from kprof.errors import KprofError
from kprof.records.warning import ResultWarning
from kprof.traces import annotations, steps
from kprof.traces.calls import Call, Describer
from kprof.traces.captures import Capture, CapturedLaunch, Captures
from kprof.traces.columns import Coded, indices_by
from kprof.traces.events import Events
from kprof.traces.host_ops import add_host_ops, place_host_ops
from kprof.traces.idle import add_busy_and_idle, add_host_activity
from kprof.traces.intervals import Intervals
from kprof.traces.launches import find_launches
from kprof.traces.lost_kernels import count_launches, mark_unrecorded
from kprof.traces.op_classes import Rules
from kprof.traces.ranks import find_ranks
from kprof.traces.signpost_names import SECTIONS, signposted_range, user_signposts
from kprof.traces.steps import Annotation, Step
from kprof.traces.summary import STEP
from kprof.traces.trace import OpContext, OpInfo, OpLabel, Stream, Trace
from kprof.traces.viewed_experts import add_viewed_weights


def trace_from(
    events: Events, capture: Events | None, start: str | None, end: str | None, rules: Rules
) -> Trace:
    return _Builder(events, capture, rules).build(start, end)


class _Builder:
    def __init__(self, events: Events, capture: Events | None, rules: Rules) -> None:
        self._events, self._capture, self._describer = events, capture, Describer(rules)
        self._enter = lru_cache(50_000)(annotations.enter)
        host_only = not any(info.role == "device" for info in events.info)
        for source in filter(None, (events, capture)):
            for operators in source.operators.values():
                add_viewed_weights(operators)
        self._launches = find_launches(events)
        if host_only:
            add_host_ops(events, self._launches)
        if not events.info:
            raise KprofError(
                "it holds no GPU kernel and no operator. Profile with `ProfilerActivity.CPU` and `CUDA`."
            )
        self._launch_us = self._launches.launch_us
        self._trace = Trace(
            events.source_format, events.info, start_us=events.start_us, duration_us=events.duration_us
        )
        self._trace.host_only, self._trace.warnings = host_only, self._launches.warnings
        self._steps: list[Step] = []  # Of all ranks.
        self._ranks = find_ranks(events, self._launches, host_only)

    def build(self, start: str | None, end: str | None) -> Trace:
        events, trace = self._events, self._trace
        trace.ranks, by_rank = self._ranks.names, self._ranks.ops
        names = dict.fromkeys(name for _, _, name in self._marks(None))
        trace.signposts = user_signposts(names)
        trace.has_labels = len(trace.signposts) < len(names)
        from_us, to_us = signposted_range(lambda: self._marks(None), names, start, end)
        trace.selected = range(bisect_left(self._launch_us, from_us), bisect_left(self._launch_us, to_us))
        trace.context, trace.label = (
            Coded([OpContext()], len(trace.info)),
            Coded([OpLabel()], len(trace.info)),
        )
        sectioned = not names.keys().isdisjoint(SECTIONS)
        for rank, ops in enumerate(by_rank):
            if sectioned or rank:
                self._add_sections(rank, ops)
            if not sectioned:
                marks, modules = self._marks(rank), self._marks(rank, modules=True)
                self._add_steps(ops, steps.annotated_steps(marks, modules, self._launch_us))
        self._mark_graph_launches()
        self._describe_launched()
        self._describe_graphs()
        self._describer.drop_unequal_attention(trace)
        if not sectioned:
            self._settle_steps(by_rank)
        self._add_devices()
        count_launches(trace, events, self._launches, from_us, to_us)
        after_unrecorded = mark_unrecorded(trace, events, self._launches, self._ranks, self._steps)
        if trace.host_only:
            place_host_ops(trace, events, self._launches)
        else:
            starts_us = (us for operators in events.operators.values() for us in operators.start_us)
            trace.unlisted_host_ops = sum(from_us <= us < to_us for us in starts_us)
            add_busy_and_idle(trace, after_unrecorded)
            add_host_activity(trace, events, self._launch_us)
        return trace

    def _marks(self, rank: int | None, modules: bool = False) -> Iterator[Annotation]:
        """Those on the host, outermost first. The GPU's copies of them serve only if there are no others."""
        events = self._events
        threads = events.annotations.keys() - events.stream_threads or events.annotations
        own = (events.annotations[t] for t in threads if rank in (None, self._ranks.of_thread[t]))
        marks = heapq.merge(*own, key=lambda mark: (mark[0], -mark[1], mark[2]))
        return (mark for mark in marks if mark[2].startswith(annotations.MODULE) == modules)

    def _add_sections(self, rank: int, ops: Sequence[int]) -> None:
        """They hold for every thread, as steps do. Other annotations hold for their own."""
        sections = Intervals[OpContext]()
        for number, (start_us, end_us, name) in enumerate(m for m in self._marks(rank) if m[2] in SECTIONS):
            sections.add(start_us, end_us, OpContext(name, number, rank=rank))
        contexts = sections.fold(
            (self._launch_us[op] for op in ops), OpContext(rank=rank), lambda _, inner: inner
        )
        for context, places in indices_by(contexts).items():
            self._trace.context.fill(map(ops.__getitem__, places), context)

    def _add_steps(self, ops: Sequence[int], found: list[Step]) -> None:
        launched_us, contexts = self._launch_us.__getitem__, self._trace.context
        for number, step in enumerate(found):
            end_us = min([step.end_us, *(later.start_us for later in found[number + 1 : number + 2])])
            first, stop = (bisect_left(ops, us, key=launched_us) for us in (step.start_us, end_us))
            for context, places in indices_by(contexts.at(ops[first:stop]), first).items():
                contexts.fill(map(ops.__getitem__, places), context._replace(step=len(self._steps) + number))
        self._steps += found

    def _settle_steps(self, by_rank: Sequence[Sequence[int]]) -> None:
        trace = self._trace
        for ops in by_rank if not self._steps else ():
            self._add_steps(ops, steps.piecewise_steps(trace, ops, self._launch_us))
        trace.steps = [step.kind for step in self._steps]
        if set(trace.steps) != {STEP}:
            return
        runs = indices_by(context.step for context in trace.context)
        trace.steps = steps.kinds_by_attention(
            trace, (runs.get(step, ()) for step in range(len(self._steps)))
        )
        # One unnamed step that is the whole trace adds nothing to it.
        if trace.steps == [STEP] and None not in runs and not self._launches.graph_ids:
            trace.steps = []

    def _mark_graph_launches(self) -> None:
        """A launch does not say which graph it runs, so launches of the same kernels count as one graph."""
        trace, graph_ids = self._trace, self._launches.graph_ids
        launches = indices_by(call if call in graph_ids else None for call in self._events.ids if graph_ids)
        launches.pop(None, None)
        del self._events.ids[:]  # Nothing else needs them, and the gaps need their memory.
        graphs: dict[frozenset[tuple[str, int]], str] = {}
        for call in list(launches):
            ops = launches.pop(call)
            kernels = Counter(info.identity for info in trace.info.at(ops))
            graph = graphs.setdefault(frozenset(kernels.items()), str(len(graphs) + 1))
            context = trace.context[ops[0]]._replace(graph=graph, launch=str(call))
            trace.context.fill(ops, context)

    def _around(
        self, events: Events, thread: int, times_us: Iterable[float]
    ) -> Iterator[tuple[Call | None, OpLabel]]:
        outermost: Call | None = None
        first, second = tee(times_us)
        calls = events.operators[thread].fold(first, outermost, self._describer.enter)
        scopes = events.annotations.get(thread, Intervals()).fold(second, annotations.Scope(), self._enter)
        return zip(calls, (scope.label for scope in scopes), strict=True)

    def _describe(self, op: int, info: OpInfo, step: int | None, call: Call | None, label: OpLabel) -> None:
        self._trace.label[op] = label
        if info.role == "device":
            lengths = None if step is None else self._steps[step].lengths
            self._trace.info[op] = self._describer.describe(
                info, call, lengths, label.layer_kind == "experts"
            )

    def _describe_launched(self) -> None:
        for thread, ops in indices_by(self._events.threads).items():
            around = self._around(self._events, thread, map(self._launch_us.__getitem__, ops))
            infos, contexts = self._trace.info.at(ops), self._trace.context.at(ops)
            for op, info, context, (call, label) in zip(ops, infos, contexts, around, strict=True):
                # An operator around a graph's launch is not that of any of its kernels.
                self._describe(op, info, context.step, None if context.launch else call, label)

    def _captured(self, events: Events, captures: Iterable[Sequence[int]]) -> Iterator[Capture]:
        recorded = [calls for calls in captures if calls]
        found: dict[int, CapturedLaunch] = {}
        calls = sorted(
            (call for own in recorded for call in own),
            key=lambda c: (events.call_threads[c], events.call_us[c]),
        )
        for thread, group in groupby(calls, events.call_threads.__getitem__):
            own = list(group)
            for call, around in zip(
                own, self._around(events, thread, [events.call_us[c] for c in own]), strict=True
            ):
                found[call] = CapturedLaunch(events.call_kernels[call], *around)
        return ([found[call] for call in own] for own in recorded)

    def _describe_graphs(
        self,
    ) -> None:
        trace = self._trace
        recorded = list(self._captured(self._events, self._launches.captures))
        if self._capture:
            theirs = find_launches(self._capture)
            recorded += self._captured(self._capture, theirs.captures or [theirs.lost])
        if not recorded and not self._capture:
            return
        launches = indices_by(context.launch for context in trace.context)
        launches.pop(None, None)
        captures, unmatched = Captures(recorded), 0
        for launch in launches.values():
            ops, step = [op for op in launch if trace.info[op].identity], trace.context[launch[0]].step
            tokens = None if step is None else self._steps[step].tokens
            capture = captures.match(tuple(trace.info[op].kernel or "" for op in ops), tokens, step)
            unmatched += bool(ops) and not capture
            for op, (_, call, label) in zip(ops, capture or (), strict=False):
                inner = label.layer_kind or label.layer is not None or not any(trace.label[op])
                self._describe(op, trace.info[op], step, call, label if inner else trace.label[op])
        if self._capture and (unmatched or not launches):
            message = f"{unmatched:,} of {len(launches):,} graph launches match no single capture"
            next_step = "Their kernels have no shapes. Name the trace in which these graphs were captured."
            message = message if launches else "the trace launches no graph"
            trace.warnings.append(
                ResultWarning(
                    "capture", message, next_step if launches else "Remove the capture, which is not used."
                )
            )

    def _add_devices(self) -> None:
        events, trace = self._events, self._trace
        trace.streams = events.streams
        used = sorted({stream.device for stream in trace.streams.at(trace.selected)})
        # ROCm may number a GPU otherwise in its kernels than in its list, so equal GPUs need no number.
        listed = set(events.gpus.values())
        gpus = list(dict.fromkeys(listed if len(listed) == 1 else filter(None, map(events.gpus.get, used))))
        if not trace.host_only:
            trace.gpus, trace.device = (
                gpus,
                ", ".join(dict.fromkeys(gpu.name for gpu in gpus if gpu.name)) or None,
            )
        if len(trace.ranks) > 1:
            own = cache(
                lambda stream, rank: Stream(f"{rank} {stream.device}", f"{trace.ranks[rank]}, {stream.name}")
            )
            trace.streams = Coded(map(own, trace.streams, (context.rank for context in trace.context)))
        trace.devices = len({stream.device for stream in trace.streams.at(trace.selected)})
