"""Reads the events of an Nsight Systems SQLite export: kernels, copies, their launches, and NVTX ranges."""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

from kprof.errors import KprofError
from kprof.traces.events import Events
from kprof.traces.operators import Operator, operator
from kprof.traces.trace import UNKNOWN, Gpu, printable

_KIND = "CUPTI_ACTIVITY_KIND_"
_THREAD_BITS = 24  # A global thread id is its process's global id, plus the thread's own in these bits.
_COPIES = {1: "HtoD", 2: "DtoH", 8: "DtoD", 9: "HtoH", 10: "PtoP"}
# What torch's `emit_nvtx` adds to the name of an operator or an annotation.
_TORCH_RANGE = re.compile(r", (seq|op_id|sizes|input_op_ids) = .*")
_SIZES = re.compile(r"sizes = (\[[\[\]\d, ]*\])")
_OPERATOR = re.compile(r"[a-z_]\w*::\w+$")


def read_events(file: Path, events: Events) -> None:
    try:
        with closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro&immutable=1", uri=True)) as database:
            database.text_factory = lambda data: data.decode(errors="replace")
            _Reader(database, events).read()
    except sqlite3.Error as error:
        raise KprofError(f"it is not a whole Nsight Systems export ({error}). Export it again.") from None
    except (TypeError, KeyError) as error:
        raise KprofError(f"a row lacks a time or a name ({error}). Export it again.") from None


class _Reader:
    def __init__(self, database: sqlite3.Connection, events: Events) -> None:
        self._database, self._events = database, events
        self._tables = {name for (name,) in database.execute("select name from sqlite_master")}
        self._string = lru_cache(50_000)(self._look_up)
        self._operator = lru_cache(50_000)(_operator)

    def read(self) -> None:
        events = self._events
        if f"{_KIND}KERNEL" not in self._tables:
            raise KprofError(
                f"it has no table {_KIND}KERNEL. "
                "Record with `nsys profile --trace cuda,nvtx --cuda-graph-trace node`."
            )
        for number, name, memory, sms in self._rows("TARGET_INFO_GPU", "id, name, totalMemory, smCount"):
            events.gpus[str(number)] = Gpu(printable(name or ""), memory, sms)
        place = "start, end, globalPid, deviceId, streamId, correlationId"
        for *row, name, x, y, z in self._rows(
            f"{_KIND}KERNEL", f"{place}, demangledName, gridX, gridY, gridZ"
        ):
            self._add_op(self._string(name), f"{x}x{y}x{z}", *row)
        for *row, kind in self._rows(f"{_KIND}MEMCPY", f"{place}, copyKind"):
            self._add_op(f"Memcpy {_COPIES.get(kind, '')}", None, *row)
        for row in self._rows(f"{_KIND}MEMSET", place):
            self._add_op("Memset", None, *row)
        # Without `--cuda-graph-trace node`, a whole graph is one row.
        for *row, graph in self._rows(f"{_KIND}GRAPH_TRACE", f"{place}, graphId"):
            self._add_op(f"graph {graph}, recorded without `--cuda-graph-trace node`", "", *row)
        for start, end, tid, call, name in self._rows(
            f"{_KIND}RUNTIME", "start, end, globalTid, correlationId, nameId"
        ):
            events.add_call(
                self._thread(tid),
                self._string(name).partition("_v")[0],
                start / 1e3,
                (end - start) / 1e3,
                call,
            )
        for start, end, tid, text, text_id in self._rows(
            "NVTX_EVENTS", "start, end, globalTid, text, textId"
        ):
            if end is not None and tid is not None and (text or text_id is not None):  # Others are marks.
                self._add_range(self._thread(tid), start / 1e3, end / 1e3, text or self._string(text_id))

    def _rows(self, table: str, columns: str) -> Iterator[Any]:
        return self._database.execute(f"select {columns} from {table}") if table in self._tables else iter(())

    def _look_up(self, number: int) -> str:
        found = self._database.execute("select value from StringIds where id = ?", (number,)).fetchone()
        return str(found[0]) if found else "(unnamed)"

    def _thread(self, global_id: int) -> int:
        process = global_id >> _THREAD_BITS
        return self._events.thread(self._events.scope(process), process % (1 << _THREAD_BITS), global_id)

    def _add_op(
        self,
        name: str,
        grid: str | None,
        start: int,
        end: int,
        pid: int | None,
        device: int,
        stream: int,
        call: int,
    ) -> None:
        events, scope = self._events, self._events.scope((pid or 0) >> _THREAD_BITS)
        us = (end - start) / 1e3 if start or end else UNKNOWN
        events.add_op(
            events.thread(scope, ("GPU", device), stream), (device, stream), name, grid, start / 1e3, us, call
        )

    def _add_range(self, thread: int, start_us: float, end_us: float, text: str) -> None:
        name, sizes = _TORCH_RANGE.sub("", text), _SIZES.search(text)
        if _OPERATOR.match(name):
            self._events.operators[thread].add(start_us, end_us, self._operator(name, sizes and sizes[1]))
        else:
            self._events.annotations[thread].add(start_us, end_us, self._events.text(name.removeprefix(":")))


def _operator(name: str, sizes: str | None) -> Operator:
    """torch gives NVTX the sizes, and no types."""
    try:
        return operator(name, sizes and json.loads(sizes))
    except (ValueError, TypeError, RecursionError):
        return operator(name)
