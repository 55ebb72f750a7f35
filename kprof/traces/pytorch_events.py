"""Collects the events of a PyTorch profiler trace that say what a GPU ran, and what launched it."""

import json
import re
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable
from functools import cache, lru_cache
from typing import Any, NamedTuple

from kprof.errors import KprofError
from kprof.traces.intervals import Intervals, sorted_indices
from kprof.traces.json_stream import JsonStream
from kprof.traces.trace import GRID_MARK, UNKNOWN, OpInfo, Stream, printable

# In lower case. Traces from before torch 1.13 use the last name of each.
_COPIES = {"gpu_memcpy", "gpu_memset", "memset", "memcpy"}
_LAUNCHES = {"cuda_runtime", "cuda_driver", "runtime"}
_OPERATORS = {"cpu_op", "operator"}
_ANNOTATIONS = {"user_annotation", "gpu_user_annotation"}
_USED = {"kernel", *_COPIES, *_LAUNCHES, *_OPERATORS, *_ANNOTATIONS}
_CONVERSION = re.compile("nchwToNhwc|nhwcToNchw|batched_transpose", re.IGNORECASE)
# In a graph, CUDA and ROCm turn some copies and memsets into kernels of their own, such as `memcpy32_post`.
_GRAPH_COPY = re.compile(r"mem(cpy|set)\d+(_\w+)?|__amd_rocclr_(copy|fill)Buffer.*")


class Operator(NamedTuple):
    name: str
    shapes: str | None
    dtype: str | None


class ProfilerEvents:
    """Times count from the first event, because a float cannot hold nanoseconds since 1970."""

    def __init__(self, stream: JsonStream) -> None:
        self.device_names: dict[str, str] = {}
        # By thread. To the profiler, a GPU stream is a thread too.
        self.operators: dict[int, Intervals[Operator]] = defaultdict(Intervals)
        self.annotations: dict[int, Intervals[str]] = defaultdict(Intervals)
        self.stream_threads: set[int] = set()
        self.graph_calls: set[int] = set()
        # Of each kernel and copy, in the order launched. `threads` holds the thread that launched it.
        self.info: list[OpInfo] = []
        self.streams: list[Stream] = []
        self.ids, self.threads = array("q"), array("I")
        self.start_us, self.duration_us = array("d"), array("d")
        self.launch_us = array("d")
        self.unlaunched = 0  # Their own start and stream stand in for their launch.

        # Of each call to the CUDA or HIP runtime.
        self._call_ids, self._call_threads, self._call_us = array("q"), array("I"), array("d")
        self._origin_us: float | None = None
        self._threads: dict[Hashable, int] = {}
        self._stream = cache(_stream)
        self._operator, self._op_info = lru_cache(50_000)(_operator), lru_cache(50_000)(_op_info)
        self._read(stream)
        self._find_launches()
        self._sort_by_launch()

    def _read(self, stream: JsonStream) -> None:
        found = stream.peek() == "["
        for key in ["traceEvents"] if found else stream.keys():
            if key == "traceEvents" and stream.peek() == "[":
                found = True
                self._read_events(stream)
            elif isinstance(value := stream.value(), list) and key == "deviceProperties":
                named = (gpu for gpu in value if isinstance(gpu, dict) and gpu.get("name"))
                self.device_names = {str(gpu.get("id")): printable(str(gpu["name"])) for gpu in named}
        stream.finish()
        if not found:
            raise KprofError("it is JSON without a list `traceEvents`. Write it with `export_chrome_trace`.")

    def _read_events(self, stream: JsonStream) -> None:
        for number, event in enumerate(stream.items(), 1):
            try:
                if event.get("ph") == "X" and (category := str(event.get("cat")).lower()) in _USED:
                    self._add(category, event)
            except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
                problem = f"it has no {error}" if isinstance(error, KeyError) else printable(str(error))
                raise KprofError(
                    f"event {number:,}, which ends at {stream.where}, is not a profiler event: {problem}"
                ) from None

    def _add(self, category: str, event: dict[str, Any]) -> None:
        start_us, duration_us = _time_us(event, "ts"), _time_us(event, "dur")
        if self._origin_us is None:
            self._origin_us = start_us
        start_us -= self._origin_us
        name, args = str(event["name"]), event.get("args") or {}
        thread = self._threads.setdefault((event.get("pid"), event.get("tid")), len(self._threads))
        if category in _OPERATORS:
            operator = self._operator(name, *_inputs(args))
            self.operators[thread].add(start_us, start_us + duration_us, operator)
        elif category in _ANNOTATIONS:
            self.annotations[thread].add(start_us, start_us + duration_us, printable(name))
            if category == "gpu_user_annotation":
                self.stream_threads.add(thread)
        elif category in _LAUNCHES:
            if (call := _correlation(args)) >= 0:
                self._call_ids.append(call)
                self._call_threads.append(thread)
                self._call_us.append(start_us)
                if "GraphLaunch" in name:
                    self.graph_calls.add(call)
        else:
            grid = "x".join(map(str, args.get("grid") or ()))
            device, stream = args.get("device", event.get("pid")), args.get("stream", event.get("tid"))
            self.info.append(self._op_info(category == "kernel", name, grid))
            self.streams.append(self._stream(device, stream))
            self.ids.append(_correlation(args))
            self.threads.append(thread)
            self.start_us.append(start_us)
            self.duration_us.append(duration_us if duration_us >= 0 else UNKNOWN)

    def _find_launches(self) -> None:
        calls = sorted_indices(range(len(self._call_ids)), self._call_ids.__getitem__)
        ids = array("q", map(self._call_ids.__getitem__, calls))
        self.launch_us = self.start_us[:]
        for op, call in enumerate(self.ids):
            if (at := bisect_left(ids, call)) < len(ids) and ids[at] == call:
                self.launch_us[op], self.threads[op] = self._call_us[calls[at]], self._call_threads[calls[at]]
            else:
                self.unlaunched += 1
        del self._call_ids, self._call_threads, self._call_us

    def _sort_by_launch(self) -> None:
        """Kernels of one launch, which a graph has, stay in the order in which they ran."""
        order = sorted_indices(range(len(self.ids)), lambda op: (self.launch_us[op], self.start_us[op]))
        self.info, self.streams = [self.info[op] for op in order], [self.streams[op] for op in order]
        columns: list[array[Any]] = [self.ids, self.threads, self.start_us, self.duration_us, self.launch_us]
        for column in columns:
            column[:] = array(column.typecode, map(column.__getitem__, order))


def _time_us(event: dict[str, Any], key: str) -> float:
    try:
        if abs(us := float(event[key])) < 1e20:
            return us
    except (TypeError, ValueError):
        pass
    raise ValueError(f"its `{key}` is {json.dumps(event[key])}, not a time")


def _correlation(args: dict[str, Any]) -> int:
    call = args.get("correlation")
    return -1 if call is None else int(call)


def _stream(device: object, stream: object) -> Stream:
    return Stream(printable(str(device)), printable(f"GPU {device} stream {stream}"))


def _inputs(args: dict[str, Any]) -> tuple[str, str]:
    """The shapes and types of those inputs that are tensors, if the trace recorded them."""
    pairs = zip(args.get("Input Dims") or (), args.get("Input type") or (), strict=False)
    tensors = [(dims, dtype) for dims, dtype in pairs if dims and isinstance(dims, list)]
    if not tensors:
        return "", ""
    return ", ".join(_shape(dims) for dims, _ in tensors), ", ".join({str(t): None for _, t in tensors})


def _shape(dims: list[Any]) -> str:
    return f"[{', '.join(map(_shape, dims))}]" if dims and type(dims[0]) is list else "x".join(map(str, dims))


def _operator(name: str, shapes: str, dtype: str) -> Operator:
    return Operator(printable(name), printable(shapes) or None, printable(dtype.replace("c10::", "")) or None)


def _op_info(is_kernel: bool, name: str, grid: str) -> OpInfo:
    if not is_kernel:
        return OpInfo("copy", printable(name))
    # Until its operator is known, a kernel goes by its name without template arguments and parameters.
    bare = name.removeprefix("void ").replace("(anonymous namespace)::", "")
    return OpInfo(
        "device",
        printable(re.split("[<(]", bare, maxsplit=1)[0] or name) or "(unnamed)",
        identity="" if _GRAPH_COPY.fullmatch(name) else f"{name}{GRID_MARK}{grid})" if grid else name,
        kernel=printable(name),
        grid=printable(grid) or None,
        conversion=bool(_CONVERSION.search(name)),
    )
