"""Reads the events of a PyTorch profiler trace, from any vendor's device or from none."""

import json
import re
from collections.abc import Callable, Hashable
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO

from kprof.errors import KprofError
from kprof.traces.annotations import MODULE
from kprof.traces.events import Events
from kprof.traces.json_stream import JsonStream
from kprof.traces.operators import VIEWS, Operator, operator
from kprof.traces.trace import UNKNOWN, Gpu, printable
from kprof.traces.viewed_experts import VIEW

_LONG_FUNCTION_US = 100
_LATE_STAMP_US = 2.0**37  # A day and a half. Up to there, a float holds picoseconds.
_CACHED_OPERATORS = 50_000
_MERGED_PID = re.compile(
    r"\[(.+?)\]|(rank[ _]?\d+)", re.IGNORECASE
)  # As SGLang and others name merged ranks.
_NPU_WAIT = re.compile("EVENT|NOTIFY|PROFILING|MODEL_EXECUTE|PLACE_HOLDER", re.IGNORECASE)

Event = dict[str, Any]
Handler = Callable[[Event, int, float, float], None]  # It takes the event's thread, start and duration too.


def recognises(head: str) -> bool:
    return bool(re.match(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))', head))


def read_events(text: TextIO, events: Events, file: Path) -> None:
    _Reader(events, file).read(JsonStream(text))


class _Reader:
    def __init__(self, events: Events, file: Path) -> None:
        self._events, self._file = events, file
        self._threads: dict[tuple[Hashable, Hashable], int] = {}
        self._operators: dict[Hashable, Operator] = {}
        self._handler = lru_cache(1000)(self._handler_of)
        # Ascend's profiler has no correlation ids, and ties a kernel to its operator with a flow.
        self._flows: dict[Hashable, int] = {}
        self._flow_ends: dict[tuple[int, float], int] = {}

    def read(self, stream: JsonStream) -> None:
        events, found, first_op = self._events, stream.peek() == "[", len(self._events.ids)
        for key in ["traceEvents"] if found else stream.keys():
            if key == "traceEvents" and stream.peek() == "[":
                found = True
                self._read_events(stream)
            elif isinstance(value := stream.value(), list) and key == "deviceProperties":
                events.gpus |= {str(gpu.get("id")): _gpu(gpu) for gpu in value if isinstance(gpu, dict)}
            elif key == "distributedInfo" and isinstance(value, dict) and "rank" in value:
                events.rank_names[events.scope((self._file, ""))] = printable(f"rank {value['rank']}")
        stream.finish()
        if not found:
            raise KprofError("it is JSON without a list `traceEvents`. Write it with `export_chrome_trace`.")
        for op in range(first_op, len(events.ids)) if self._flow_ends else ():
            flow = self._flow_ends.get((events.threads[op], events.start_us[op]))
            events.ids[op] = events.scoped(events.threads[op], flow)

    def _read_events(self, stream: JsonStream) -> None:
        for number, event in enumerate(stream.items(), 1):
            try:
                category = event.get("cat")
                if category == "python_function":
                    # These are most events, and few of them matter.
                    if event.get("dur", 0) < _LONG_FUNCTION_US and not event["name"].startswith(MODULE):
                        continue
                elif event.get("ph") != "X":
                    if category == "async_npu":
                        self._flow(event)
                    continue
                if handler := self._handler(category):
                    handler(event, self._thread(event), self._start_us(event), _time_us(event, "dur"))
                elif "Task Type" in (event.get("args") or ()):
                    self._npu_task(event, self._thread(event), self._start_us(event), _time_us(event, "dur"))
            except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
                problem = f"it has no {error}" if isinstance(error, KeyError) else printable(str(error))
                raise KprofError(
                    f"event {number:,}, counted from 1, is not a profiler event: {problem}"
                ) from None

    def _handler_of(self, category: object) -> Handler | None:
        """Traces from before torch 1.13 use the last name of each."""
        name = str(category).lower()
        if name in ("kernel", "mtia_ccp_events"):
            return self._kernel
        if name in ("gpu_memcpy", "gpu_memset", "memset", "memcpy"):
            return self._copy
        if name.endswith(("_driver", "runtime")):
            return self._call
        return {
            "cpu_op": self._operator,
            "operator": self._operator,
            "user_annotation": self._annotation,
            "gpu_user_annotation": self._stream_annotation,
            "python_function": self._function,
        }.get(name)

    def _thread(self, event: Event) -> int:
        pid, tid = key = event.get("pid"), event.get("tid")
        if (thread := self._threads.get(key)) is None:
            merged = _MERGED_PID.match(pid) if isinstance(pid, str) else None
            rank = printable(merged[1] or merged[2]) if merged else ""
            scope = self._events.scope((self._file, rank))
            if rank:
                self._events.rank_names[scope] = rank
            thread = self._threads[key] = self._events.thread(scope, pid, tid)
        return thread

    def _start_us(self, event: Event) -> float:
        stamp = _time_us(event, "ts")
        if self._events.origin_us is None:
            if stamp < _LATE_STAMP_US:  # It may be a missing one, from which the others must not count.
                return stamp
            self._events.origin_us = stamp - _LATE_STAMP_US
        return stamp - self._events.origin_us

    def _operator(self, event: Event, thread: int, start_us: float, us: float) -> None:
        name, args = str(event["name"]), event.get("args") or {}
        if name.startswith("ProfilerStep#"):  # Ascend's profiler, and torch before 1.13.
            return self._annotation(event, thread, start_us, us)
        recorded: tuple[Any, ...] = ()
        if "Input Dims" in args and (name not in VIEWS or _views_a_stack(name, args["Input Dims"])):
            recorded = (
                args["Input Dims"],
                args.get("Input type"),
                args.get("Input Strides"),
                args.get("Concrete Inputs"),
            )
        key = (name, str(recorded)) if recorded else name
        if not (found := self._operators.get(key)):
            if len(self._operators) == _CACHED_OPERATORS:
                self._operators.clear()
            found = self._operators[key] = operator(name, *recorded)
        if us > _LATE_STAMP_US or not (us or event["ts"]):
            us = -1  # As the profiler writes it for an operator without an end.
        self._events.operators[thread].add(start_us, start_us + us, found)
        self._events.operator_ids[thread].append(self._events.scoped(thread, _number(args, "External id")))
        return None

    def _annotation(self, event: Event, thread: int, start_us: float, us: float) -> None:
        self._events.annotations[thread].add(start_us, start_us + us, self._events.text(str(event["name"])))

    def _stream_annotation(self, event: Event, thread: int, start_us: float, us: float) -> None:
        self._events.stream_threads.add(thread)
        self._annotation(event, thread, start_us, us)

    def _function(self, event: Event, thread: int, start_us: float, us: float) -> None:
        name = self._events.text(str(event["name"]))
        found = self._events.annotations if name.startswith(MODULE) else self._events.functions
        found[thread].add(start_us, start_us + us, name)

    def _call(self, event: Event, thread: int, start_us: float, us: float) -> None:
        args = event.get("args") or {}
        self._events.add_call(
            thread, str(event["name"]), start_us, us, _number(args, "correlation"), args.get("kernel")
        )

    def _kernel(self, event: Event, thread: int, start_us: float, us: float) -> None:
        grid = "x".join(map(str, (event.get("args") or {}).get("grid") or ()))
        self._copy(event, thread, start_us, us, grid)

    def _copy(self, event: Event, thread: int, start_us: float, us: float, grid: str | None = None) -> None:
        args = event.get("args") or {}
        place = args.get("device", event.get("pid")), args.get("stream", event.get("tid"))
        if not us and not float(event["ts"]):  # The device wrote no stamps for it.
            us = UNKNOWN
        ids = _number(args, "correlation"), _number(args, "External id")
        self._events.add_op(thread, place, str(event["name"]), grid, start_us, us, *ids)

    def _npu_task(self, event: Event, thread: int, start_us: float, us: float) -> None:
        task = str(event["args"]["Task Type"])
        if not _NPU_WAIT.search(task):
            self._copy(event, thread, start_us, us, None if re.search("DMA|MEMCPY", task) else "")

    def _flow(self, event: Event) -> None:
        flow = self._flows.setdefault(event["id"], len(self._flows))
        if event["ph"] == "s":
            self._events.add_call(self._thread(event), "flow", self._start_us(event), 0, flow)
        else:
            self._flow_ends[self._thread(event), self._start_us(event)] = flow


def _views_a_stack(name: str, dims: Any) -> bool:
    """Of all views, only one of a stack of matrices may show the weights of experts."""
    first = dims[0] if name == VIEW and isinstance(dims, list) and dims else None
    return isinstance(first, list) and len(first) == 3


def _time_us(event: Event, key: str) -> float:
    try:
        if abs(us := float(event[key])) < 1e20:
            return us
    except (TypeError, ValueError):
        pass
    raise ValueError(f"its `{key}` is {json.dumps(event[key])}, not a time")


def _number(args: Event, key: str) -> int | None:
    return None if (value := args.get(key)) is None else int(value)


def _gpu(properties: Event) -> Gpu:
    memory, sms = (
        value if type(value := properties.get(key)) is int else None for key in ("totalGlobalMem", "numSms")
    )
    return Gpu(printable(str(properties.get("name") or "")), memory, sms)
