"""Reads a Tenstorrent `ops_perf_results` CSV: its signposts, host ops, captures and replays."""

import math
from array import array
from bisect import bisect
from collections.abc import Iterator
from functools import cache
from typing import TextIO

from kprof.measure.labels import END_SUFFIX, KIND_PREFIX, STAGE_PREFIX
from kprof.records.warning import ResultWarning
from kprof.traces.csv_reader import CsvReader, find_header
from kprof.traces.idle import MIN_OVERLAP, overlap_warning
from kprof.traces.op_classes import Rules
from kprof.traces.signpost_names import SECTIONS, missing_signpost, user_signposts
from kprof.traces.tenstorrent_columns import DURATION, GAP, OP_CODE, OP_TYPE, OpColumns
from kprof.traces.tenstorrent_devices import drop_invalid_times, merge_devices
from kprof.traces.trace import ABSENT, UNKNOWN, OpContext, OpInfo, OpLabel, Trace, printable

_HOST_TYPES = ("python_fallback", "tt_dnn_cpu")
_NO_LABEL = OpLabel()
_LONGEST_US = 600e6  # A longer time is a counter that wrapped around.


def recognises(head: str) -> bool:
    return _header(head) is not None


def read(head: str, text: TextIO, start: str | None, end: str | None, rules: Rules) -> Trace:
    header = _header(head)
    assert header
    return _TraceBuilder(CsvReader(text, *header), start, end, rules).read()


def _header(head: str) -> tuple[int, str] | None:
    return find_header(head, OP_TYPE) or find_header(head, DURATION) or find_header(head, OP_CODE)


class _TraceBuilder:
    """Keeps the file's order: a replay's rows carry the timestamps of its capture."""

    def __init__(self, reader: CsvReader, start: str | None, end: str | None, rules: Rules) -> None:
        self._csv, self._columns = reader, OpColumns(reader, rules)
        self._trace = Trace("tenstorrent", has_gaps=False)
        self._start, self._end = start and printable(start), end and printable(end)
        self._first = None if start else 0
        self._stop: int | None = None
        self._signposts: dict[str, None] = {}
        self._labels, self._contexts, self._host_ops = cache(OpLabel), cache(OpContext), cache(OpInfo)
        self._label, self._context = _NO_LABEL, OpContext()
        # A replay sends no signposts, so it takes only the labels sent since the last eager op.
        self._replay_label = _NO_LABEL
        self._devices = array("i")  # Of each op; -1 where it has none.
        self._untimed_rows, self._untimed_calls = array("I"), array("d")
        self._replayed_calls: set[tuple[int, float]] = set()
        self._latest_start = -math.inf
        self._unordered_at: int | None = None
        self._previous: dict[int, list[str]] = {}  # Each device's last row.
        self._overlaps_us: dict[int, float] = {}  # By how much each row's op began before the last one ended.
        self._ignored, self._first_ignored = 0, ""

    def read(self) -> Trace:
        for row in self._csv.rows():
            op_type = row[self._columns.op_type].strip().lower()
            if op_type == "tt_dnn_device":
                self._device_op(row)
            elif op_type == "signpost":
                self._signpost(printable(row[self._columns.op]))
            elif op_type in _HOST_TYPES:
                info = self._host_ops("host", printable(row[self._columns.op]))
                duration_us = self._us(row, self._columns.host_duration)
                self._add(info, self._label, self._context, duration_us, gap_us=UNKNOWN, device=-1)
            else:
                if not self._ignored:
                    self._first_ignored = f"'{printable(op_type)}' on line {self._csv.line}"
                self._ignored += 1
        return self._finish()

    def _us(self, row: list[str], column: int) -> float:
        return self._csv.number(row, column) / 1e3

    def _add(
        self, info: OpInfo, label: OpLabel, context: OpContext, us: float, gap_us: float, device: int
    ) -> None:
        trace = self._trace
        trace.info.append(info)
        trace.label.append(label)
        trace.context.append(context)
        trace.duration_us.append(us)
        trace.gap_us.append(gap_us)
        self._devices.append(device)

    def _signpost(self, name: str) -> None:
        self._signposts[name] = None
        if self._first is None:
            self._first = len(self._devices) if name == self._start else None
        elif self._stop is None and name == self._end:
            self._stop = len(self._devices)
        if name.startswith((STAGE_PREFIX, KIND_PREFIX)):
            self._trace.has_labels = True
            text = name[2:].strip() or None
            self._label, self._replay_label = (
                self._labels(text, old.layer_kind)
                if name.startswith(STAGE_PREFIX)
                else self._labels(old.stage, text)
                for old in (self._label, self._replay_label)
            )
        elif name in SECTIONS:
            self._context = OpContext(name, self._csv.line)
        elif name == f"{self._context.section}{END_SUFFIX}":
            self._context, self._replay_label = OpContext(), _NO_LABEL

    def _device_op(self, row: list[str]) -> None:
        trace, columns, number = self._trace, self._columns, self._csv.number
        duration_us, gap_us = self._us(row, columns.duration), self._us(row, columns.gap)
        device_id, launch = number(row, columns.device), number(row, columns.launch)
        device = int(device_id) if 0 <= device_id < 2**31 else -1
        if launch >= 0:
            graph = number(row, columns.graph)
            ids = f"{graph:.0f}" if graph >= 0 else "0", f"{launch:.0f}"
            self._replayed_calls.add((device, self._call(row)))
            label = self._replay_label
            context = self._contexts(self._context.section, self._context.occurrence, *ids)
        else:
            label, context, self._replay_label = self._label, self._context, _NO_LABEL
            if math.isnan(duration_us):
                self._untimed_rows.append(len(self._devices))
                self._untimed_calls.append(self._call(row))
            self._check_order(row)
        if gap_us < 0:
            self._overlaps_us[len(self._devices)] = -gap_us
            if device in self._previous and columns.ran_together(self._previous[device], row):
                gap_us, trace.has_gaps = 0, True  # As it stands, it would pass for a stale stamp.
        self._previous[device] = row
        if duration_us > _LONGEST_US or (duration_us == 0 and columns.unstamped(row)):
            duration_us = -1
        if not trace.device:
            trace.device = printable(row[columns.architecture]).lower() or None
        column = columns.available_cores
        if row[column] and (cores := self._csv.optional_number(row, column)) > 0:
            trace.cores = max(trace.cores or 0, int(cores))
        trace.has_gaps = trace.has_gaps or not math.isnan(gap_us)
        self._add(columns.device_op(row), label, context, duration_us, gap_us, device)

    def _call(self, row: list[str]) -> float:
        """What a captured op shares with its replays, or -1."""
        call = self._csv.optional_number(row, self._columns.call)
        return call if call >= 0 else -1

    def _check_order(self, row: list[str]) -> None:
        stamp = row[self._columns.host_start]
        if stamp.isdecimal():
            if float(stamp) < self._latest_start and not self._unordered_at:
                self._unordered_at = self._csv.line
            self._latest_start = float(stamp)

    def _finish(self) -> Trace:
        trace, count = self._trace, len(self._devices)
        if self._first is None:
            raise missing_signpost(str(self._start), self._signposts)
        if self._end and self._stop is None:
            raise missing_signpost(self._end, self._signposts, self._start)
        selected = trace.selected = range(self._first, count if self._stop is None else self._stop)
        unpaired = merge_devices(trace, self._devices, selected)
        for outside in (range(selected.start), range(selected.stop, count)):
            merge_devices(trace, self._devices, outside)
        drop_invalid_times(trace, selected)
        for row in self._captured_rows():
            trace.captured_ops += row in selected and trace.info[row] is not ABSENT
            trace.info[row] = ABSENT
        trace.replays = len({(c.graph, c.launch) for row in selected if (c := trace.context[row]).launch})
        self._add_overlap()
        trace.devices = len({self._devices[row] for row in selected} - {-1}) or 1
        trace.cores = trace.cores or self._columns.max_cores or None
        trace.signposts = user_signposts(self._signposts)
        trace.warnings += self._warnings(unpaired)
        return trace

    def _add_overlap(self) -> None:
        trace = self._trace
        rows = (
            row for row in trace.selected if trace.info[row].role == "device" and trace.duration_us[row] >= 0
        )
        timed = array("I", rows)
        trace.overlap_us = math.fsum(
            min(self._overlaps_us.get(row, 0), trace.duration_us[row]) for row in timed[1:]
        )
        busy_us = math.fsum(trace.duration_us[row] for row in timed) - trace.overlap_us
        if trace.overlap_us > MIN_OVERLAP * busy_us:
            trace.busy_us = busy_us
            trace.warnings.append(overlap_warning("ops", trace.overlap_us, busy_us))

    def _captured_rows(self) -> list[int]:
        """A captured op and one that the profiler lost look alike, but only the first is replayed."""
        trace, untimed = self._trace, zip(self._untimed_rows, self._untimed_calls, strict=True)
        rows = [
            row for row, call in untimed if call >= 0 and (self._devices[row], call) in self._replayed_calls
        ]
        if rows or not self._replayed_calls:
            return rows
        # Without call counts to go by, a capture is the last untimed ops before a replay, if they match it.
        first_replays: dict[str, list[int]] = {}
        for row, context in enumerate(trace.context):
            if context.graph and trace.info[row] is not ABSENT:
                replay = first_replays.setdefault(context.graph, [])
                if not replay or trace.context[replay[0]] is context:
                    replay.append(row)
        candidates = [row for row in self._untimed_rows if trace.info[row] is not ABSENT]
        for replay in reversed(first_replays.values()):
            stop = bisect(candidates, replay[0])
            before = slice(max(0, stop - len(replay)), stop)
            if [trace.info[row].op for row in candidates[before]] == [trace.info[row].op for row in replay]:
                rows += candidates[before]
                del candidates[before]
        return rows

    def _warnings(self, unpaired: list[str]) -> Iterator[ResultWarning]:
        reader, original = self._csv, "Import the file as Tracy wrote it."
        if unpaired:
            message = f"not every device ran the same ops ({', '.join(unpaired)})"
            yield ResultWarning(
                "unpaired", message, "Check later ops of the same name, which may be mismatched."
            )
        if self._ignored:
            message = f"rows of an unknown {OP_TYPE} were left out: {self._ignored:,}"
            yield ResultWarning("ignored_rows", f"{message}, the first being {self._first_ignored}", original)
        if line := self._unordered_at:
            message = f"time runs backwards at line {line}: sorted rows get wrong ranges, labels and gaps"
            yield ResultWarning("order", message, original)
        if reader.rounded_at:
            message = f"numbers were rounded to scientific notation, first on line {reader.rounded_at}"
            yield ResultWarning("rounded", message, original)
        ends_in_a_time = len(reader.header) - 1 in (self._columns.duration, self._columns.gap)
        if ends_in_a_time and not reader.ends_in_newline:
            message = f"line {reader.line} has no line end, so its time may be cut off"
            yield ResultWarning("cut_off", message, original)
        if section := self._context.section:
            message = f"the `{section}` section never ends, so the file may be cut off at line {reader.line}"
            next_step = f"Send `{section}{END_SUFFIX}` after it, as `kprof.section` does."
            yield ResultWarning("cut_off", message, next_step)
        if not self._trace.has_gaps:
            yield ResultWarning("no_gaps", f"the file gives no {GAP}, so gaps are not known", original)
