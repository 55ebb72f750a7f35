"""Reads a PyTorch profiler trace from an NVIDIA or AMD GPU: each kernel, labelled through its launch."""

import math
import re
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TextIO

from kprof.errors import KprofError
from kprof.measure.labels import END_SUFFIX, KIND_PREFIX, STAGE_PREFIX
from kprof.records.warning import ResultWarning
from kprof.traces.intervals import Intervals, sorted_indices
from kprof.traces.json_stream import JsonStream
from kprof.traces.pytorch_events import Operator, ProfilerEvents
from kprof.traces.signpost_names import SECTIONS, missing_signpost, user_signposts
from kprof.traces.trace import UNKNOWN, OpContext, OpInfo, OpLabel, Trace, printable

_STEP = "ProfilerStep#"


def recognises(head: str) -> bool:
    return bool(re.match(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))', head))


def read(head: str, text: TextIO, start: str | None, end: str | None) -> Trace:
    events = ProfilerEvents(JsonStream(text))
    if not any(info.role == "device" for info in events.info):
        raise KprofError("it holds no GPU kernel. Profile on a GPU, with `ProfilerActivity.CUDA`.")
    trace = Trace("pytorch", info=events.info, start_us=events.start_us, duration_us=events.duration_us)
    annotations = sorted(_annotations(events))
    names = dict.fromkeys(name for _, _, name in annotations)
    trace.signposts = user_signposts(names)
    trace.has_labels = len(trace.signposts) < len(names)
    from_us, to_us = _range(annotations, start, end)
    trace.selected = range(bisect_left(events.launch_us, from_us), bisect_left(events.launch_us, to_us))
    trace.unlisted_host_ops = sum(
        from_us <= us < to_us for operators in events.operators.values() for us in operators.start_us
    )
    used = sorted({events.streams[op].device for op in trace.selected})
    trace.devices = len(used)
    trace.device = ", ".join(dict.fromkeys(filter(None, map(events.device_names.get, used)))) or None
    if events.unlaunched:
        message = (
            f"{events.unlaunched:,} of {len(events.info):,} kernels and copies have no launch in the trace"
        )
        next_step = "They count in the totals, but their operator is not known, and their stage may not be."
        trace.warnings.append(ResultWarning("no_launch", message, next_step))
    _label(trace, events, annotations)
    _mark_graph_launches(trace, events.ids, events.graph_calls)
    trace.streams = events.streams
    del events
    _busy_and_idle(trace)
    return trace


def _annotations(events: ProfilerEvents) -> Iterator[tuple[float, float, str]]:
    """Those on the host. The GPU's copies of them serve only if there are no others."""
    for thread in events.annotations.keys() - events.stream_threads or events.annotations:
        found = events.annotations[thread]
        yield from zip(found.start_us, found.end_us, found.values, strict=True)


def _range(annotations: list[tuple[float, float, str]], start: str | None, end: str | None) -> list[float]:
    """From where the first annotation named `start` begins to where the next one named `end` ends."""
    names = dict.fromkeys(name for _, _, name in annotations)
    bounds = [-math.inf, math.inf]
    for side, written in enumerate((start, end)):
        if written:
            name = printable(written)
            closing = name not in names and name.removesuffix(END_SUFFIX) in names
            wanted = name.removesuffix(END_SUFFIX) if closing else name
            edges = (until if side or closing else since for since, until, n in annotations if n == wanted)
            edge = next((us for us in edges if us > bounds[0]), None)
            if edge is None:
                raise missing_signpost(wanted, names, start and printable(start))
            bounds[side] = edge
    return bounds


def _label(trace: Trace, events: ProfilerEvents, annotations: list[tuple[float, float, str]]) -> None:
    """Sections and the profiler's steps hold for every thread. Other annotations hold for their own."""
    launch_us = events.launch_us
    shared: Intervals[tuple[str, int]] = Intervals()
    for occurrence, (start_us, end_us, name) in enumerate(annotations):
        if name in SECTIONS or name.startswith(_STEP):
            shared.add(start_us, end_us, (name, occurrence))
    label, context, with_operator = cache(_label_of), cache(OpContext), cache(_with_operator)
    for around in shared.enclosing(launch_us):
        trace.label.append(label(*(name for name, _ in around)))
        trace.context.append(context(*next((pair for pair in reversed(around) if pair[0] in SECTIONS), ())))
    by_thread: dict[int, array[int]] = defaultdict(lambda: array("I"))
    for op, thread in enumerate(events.threads):
        by_thread[thread].append(op)
    for thread, ops in by_thread.items():
        names = events.annotations[thread].enclosing(launch_us[op] for op in ops)
        operators = events.operators[thread].enclosing(launch_us[op] for op in ops)
        for op, own, callers in zip(ops, names, operators, strict=True):
            if own:
                step = trace.label[op].stage
                trace.label[op] = label(step, *own) if step else label(*own)
            if callers and trace.info[op].role == "device":
                trace.info[op] = with_operator(trace.info[op], callers[-1])


def _label_of(*annotations: str) -> OpLabel:
    """The innermost one wins. An `m:` stage is a whole path, which a plain annotation inside it extends."""
    path = stage = layer_kind = None
    for name in annotations:
        if name.startswith(KIND_PREFIX):
            layer_kind = name[2:].strip() or None
        elif name.startswith(STAGE_PREFIX):
            path = stage = name[2:].strip() or None
        elif name not in SECTIONS:
            stage = f"{path}.{name}" if path else name
    return OpLabel(stage, layer_kind)


def _with_operator(info: OpInfo, operator: Operator) -> OpInfo:
    return info._replace(op=operator.name, shapes=operator.shapes, dtype=operator.dtype)


def _mark_graph_launches(trace: Trace, calls: Iterable[int], graph_calls: set[int]) -> None:
    """A launch does not say which graph it runs, so launches of the same kernels count as one graph."""
    launches: dict[int, array[int]] = defaultdict(lambda: array("I"))
    for op, call in enumerate(calls):
        if call in graph_calls:
            launches[call].append(op)
    graphs: dict[frozenset[tuple[str, int]], str] = {}
    for call, ops in launches.items():
        kernels = Counter(trace.info[op].identity for op in ops)
        graph = graphs.setdefault(frozenset(kernels.items()), str(len(graphs) + 1))
        context = trace.context[ops[0]]._replace(graph=graph, launch=str(call))
        for op in ops:
            trace.context[op] = context


def _busy_and_idle(trace: Trace) -> None:
    """Streams overlap, so a device is idle only while none of its streams runs a kernel or a copy."""
    trace.gap_us, trace.busy_us = array("d", [UNKNOWN]) * len(trace.info), 0.0
    busy_until_us: dict[str, float] = {}
    timed = (op for op in trace.selected if trace.duration_us[op] >= 0)
    for op in sorted_indices(timed, trace.start_us.__getitem__):
        device, start_us, duration_us = trace.streams[op].device, trace.start_us[op], trace.duration_us[op]
        until_us = busy_until_us.get(device, start_us)
        if device in busy_until_us:
            trace.gap_us[op] = max(0, start_us - until_us)
        trace.busy_us += max(0, duration_us - max(0, until_us - start_us))
        busy_until_us[device] = max(until_us, start_us + duration_us)
