"""What a GPU profiler recorded, whatever its file's format: kernels, their launches, and the host's work."""

import re
from array import array
from collections import defaultdict
from collections.abc import Hashable, Sequence
from enum import IntEnum
from functools import cache, lru_cache
from typing import NamedTuple

from kprof.traces.columns import Coded, taken
from kprof.traces.intervals import Intervals
from kprof.traces.kernel_names import bare_name
from kprof.traces.operators import Operator
from kprof.traces.trace import GRID_MARK, UNKNOWN, Gpu, OpInfo, Stream, printable

ID_BITS = 40  # Of a correlation id. Those above hold its scope.
MAX_KERNEL_NAME = 4000
_LONG_CALL_US = 20
_CONVERSION = re.compile("nchwToNhwc|nhwcToNchw|batched_transpose", re.IGNORECASE)
# In a graph, CUDA and ROCm turn some copies and memsets into kernels of their own, such as `memcpy32_post`.
_GRAPH_COPY = re.compile(r"mem(cpy|set)\d+(_\w+)?|__amd_rocclr_(copy|fill)Buffer.*")


class CallKind(IntEnum):
    QUERY = 0
    OTHER = 1
    KERNEL = 2
    GRAPH = 3
    BEGIN_CAPTURE = 4
    END_CAPTURE = 5


_CALL_KINDS = (
    (CallKind.BEGIN_CAPTURE, "BeginCapture|CaptureBegin"),
    (CallKind.END_CAPTURE, "EndCapture|CaptureEnd"),
    (CallKind.GRAPH, "GraphLaunch"),
    (CallKind.KERNEL, "Launch(Cooperative)?Kernel|KernelLaunch"),
    (CallKind.QUERY, "Get[A-Z]|IsCapturing|Occupancy|PeekAtLastError"),
)


class Process(NamedTuple):
    scope: int  # Correlation ids are unique within one: a file, or one rank's part of a merged file.
    pid: Hashable


class Events:
    """Times are in microseconds from `origin_us`: a float cannot hold nanoseconds since 1970."""

    def __init__(self, source_format: str) -> None:
        self.source_format = source_format
        self.origin_us: float | None = None
        self.scopes: dict[Hashable, int] = {}
        self.rank_names: dict[int, str] = {}  # By scope.
        self.gpus: dict[str, Gpu] = {}  # By device id.
        # By thread. To the profiler, a GPU stream is a thread too.
        self.processes: list[Process] = []
        self.operators: dict[int, Intervals[Operator]] = defaultdict(Intervals)
        self.operator_ids: dict[int, array[int]] = defaultdict(lambda: array("q"))
        self.annotations: dict[int, Intervals[str]] = defaultdict(Intervals)  # With modules.
        self.functions: dict[int, Intervals[str]] = defaultdict(Intervals)  # Only the long ones, of Python.
        self.long_calls: dict[int, Intervals[str]] = defaultdict(Intervals)  # Of the GPU's runtime.
        self.stream_threads: set[int] = set()
        # Of each kernel and copy. `threads` holds its stream, until its launch is found.
        self.info, self.streams, self.threads = Coded[OpInfo](), Coded[Stream](), Coded[int]()
        self.ids, self.callers = array("q"), array("q")
        self.start_us, self.duration_us = array("d"), array("d")
        # Of each call to the GPU's runtime. Only ROCm says which kernel one launches.
        self.call_ids, self.call_threads, self.call_us = array("q"), array("I"), array("d")
        self.call_kinds = bytearray()
        self.call_kernels = Coded[str | None]()

        self._threads: dict[Hashable, int] = {}
        self._stream, self._op_info = cache(_stream), lru_cache(50_000)(_op_info)
        self.text = lru_cache(50_000)(printable)  # Equal names share one string.

    def scope(self, key: Hashable) -> int:
        return self.scopes.setdefault(key, len(self.scopes))

    def thread(self, scope: int, pid: Hashable, tid: Hashable) -> int:
        if (found := self._threads.get((scope, pid, tid))) is None:
            found = self._threads[scope, pid, tid] = len(self.processes)
            self.processes.append(Process(scope, pid))
        return found

    def scoped(self, thread: int, number: int | None) -> int:
        """An id that no other scope has, or -1."""
        if number is None or number < 0:
            return -1
        return self.processes[thread].scope << ID_BITS | number % (1 << ID_BITS)

    def add_call(
        self, thread: int, name: str, start_us: float, us: float, call: int | None, kernel: str | None = None
    ) -> None:
        kind = _call_kind(name)
        if us >= _LONG_CALL_US:
            self.long_calls[thread].add(start_us, start_us + us, self.text(name))
        if kind:
            self.call_ids.append(self.scoped(thread, call))
            self.call_threads.append(thread)
            self.call_us.append(start_us)
            self.call_kinds.append(kind)
            self.call_kernels.append(self.text(kernel, MAX_KERNEL_NAME) if kernel else None)

    def add_op(
        self,
        stream_thread: int,
        place: tuple[Hashable, Hashable],
        name: str,
        grid: str | None,
        start_us: float,
        us: float,
        call: int | None,
        caller: int | None = None,
    ) -> None:
        """`place` is its device and stream. A copy has no `grid`. `caller` is its operator's id."""
        self.info.append(self._op_info(name, grid))
        self.streams.append(self._stream(*place))
        self.ids.append(self.scoped(stream_thread, call))
        self.callers.append(self.scoped(stream_thread, caller or None))
        self.threads.append(stream_thread)
        self.start_us.append(start_us)
        # A small copy can be shorter than the clock's step, and no kernel is.
        self.duration_us.append(us if us > 0 or (us == 0 and grid is None) else UNKNOWN)

    def keep_ops(self, ops: Sequence[int]) -> None:
        """Only these, in this order. An op on the host has no id, and as yet no start."""
        for column in (self.info, self.streams, self.threads):
            column.keep(ops)
        self.duration_us = taken(self.duration_us, ops)
        if self.ids:
            self.ids = taken(self.ids, ops)
            self.start_us = taken(self.start_us, ops)


@lru_cache(10_000)
def _call_kind(name: str) -> CallKind:
    return next((kind for kind, pattern in _CALL_KINDS if re.search(pattern, name)), CallKind.OTHER)


def _stream(device: object, stream: object) -> Stream:
    return Stream(printable(str(device)), printable(f"GPU {device} stream {stream}"))


def _op_info(name: str, grid: str | None) -> OpInfo:
    if grid is None:
        return OpInfo("copy", printable(name))
    return OpInfo(
        "device",
        printable(bare_name(name)) or "(unnamed)",  # Until its operator is known.
        identity="" if _GRAPH_COPY.fullmatch(name) else f"{name}{GRID_MARK}{grid})" if grid else name,
        kernel=printable(name, MAX_KERNEL_NAME),
        grid=printable(grid) or None,
        conversion=bool(_CONVERSION.search(name)),
    )
