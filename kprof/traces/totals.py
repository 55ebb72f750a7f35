"""Adds up a trace: the selected range as a whole, and the median run of each phase."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator

from kprof.measure.labels import OUTSIDE
from kprof.records.warning import ResultWarning
from kprof.traces.phases import TracePhase, median_run
from kprof.traces.summary import LOW_CORE_SHARE, Gap, PhaseSummary, Total, TraceSummary
from kprof.traces.trace import Trace

_MAX_NAMES, _MAX_GAPS = 40, 5


class TimeSum:
    """A count of ops, and their time as far as it is known."""

    __slots__ = ("count", "timed", "total_us")

    def __init__(self) -> None:
        self.count, self.timed, self.total_us = 0, 0, 0.0

    def add(self, us: float) -> None:
        self.count += 1
        if us >= 0:
            self.timed += 1
            self.total_us += us

    @property
    def time_us(self) -> float | None:
        """Rounded far below a nanosecond, to be rid of the float's noise."""
        return round(self.total_us, 5) if self.timed else None


class _TimeSumByName(TimeSum):
    __slots__ = ("_names",)

    def __init__(self) -> None:
        super().__init__()
        self._names: dict[str, TimeSum] = defaultdict(TimeSum)

    def add_op(self, name: str, us: float) -> None:
        self.add(us)
        self._names[name].add(us)

    def largest(self) -> list[Total]:
        names = heapq.nlargest(_MAX_NAMES, self._names.items(), key=lambda item: item[1].total_us)
        return [Total(name, tally.count, tally.time_us) for name, tally in names]


def summarise_trace(trace: Trace, phases: list[TracePhase]) -> TraceSummary:
    roles: dict[str, _TimeSumByName] = defaultdict(_TimeSumByName)
    gaps = TimeSum()
    for op in trace.selected:
        if (info := trace.info[op]).role != "absent":
            roles[info.role].add_op(info.op, trace.duration_us[op])
            gaps.add(trace.gap_us[op])
    device, host = roles["device"], roles["host"]
    return TraceSummary(
        source_format=trace.source_format,
        device=trace.device,
        devices=trace.devices,
        cores=trace.cores,
        device_ops=device.count,
        timed_ops=device.timed,
        coverage=device.timed / device.count,
        device_us=device.time_us,
        gap_us=_gap_us(trace, gaps),
        busy_us=None if trace.busy_us is None else round(trace.busy_us, 5),
        host_ops=host.count + trace.unlisted_host_ops,
        host_us=host.time_us,
        captured_ops=trace.captured_ops,
        replays=len({context[2:] for op in trace.selected if (context := trace.context[op]).launch}),
        by_op=device.largest(),
        copies=roles["copy"].largest(),
        host=host.largest(),
        signposts=trace.signposts[:_MAX_NAMES],
        phases=[_phase_summary(trace, phase) for phase in phases],
    )


def trace_warnings(trace: Trace, summary: TraceSummary) -> Iterator[ResultWarning]:
    if summary.synthetic:
        message = "this trace is synthetic: no device ran it"
        yield ResultWarning("synthetic", message, "Its times are an illustration.")
    if summary.timed_ops < summary.device_ops:
        message = (
            f"{summary.timed_ops:,} of {summary.device_ops:,} device ops have a valid time "
            f"(coverage {math.floor(summary.coverage * 1000) / 10:g}%), and the totals cover only those"
        )
        next_step = (
            "The profiler's buffer may have overflowed: set Tracy's `--op-support-count` above the op count, "
            "and flush the profiler between sections. Ops captured but never replayed look the same."
        )
        tenstorrent = trace.source_format == "tenstorrent"
        yield ResultWarning("coverage", message, next_step if tenstorrent else "Profile again.")
    yield from trace.warnings


def _gap_us(trace: Trace, gaps: TimeSum) -> float | None:
    """A single op has no gap. Several without one have gaps that are not known."""
    return 0.0 if trace.has_gaps and gaps.count == 1 and not gaps.timed else gaps.time_us


def _phase_summary(trace: Trace, phase: TracePhase) -> PhaseSummary:
    device, low_core, conversions, gaps = _TimeSumByName(), _TimeSumByName(), _TimeSumByName(), TimeSum()
    stages, kinds = _TimeSumByName(), _TimeSumByName()
    longest: list[tuple[float, int, str]] = []
    labelled = 0
    for _, info, label, duration_us, gap_us in median_run(trace, phase):
        gaps.add(gap_us)
        if info.role == "device":
            device.add_op(info.op, duration_us)
            stages.add_op(label.stage or OUTSIDE, duration_us)
            kinds.add_op(label.layer_kind or OUTSIDE, duration_us)
            labelled += any(label)
            # A collective is bound by its links, and takes few cores by design.
            if info.cores and info.cores < LOW_CORE_SHARE * (trace.cores or 0) and not info.collective:
                low_core.add_op(info.op, duration_us)
            if info.conversion:
                conversions.add_op(info.op, duration_us)
        if gap_us > 0:
            keep = heapq.heappush if len(longest) < _MAX_GAPS else heapq.heappushpop
            keep(longest, (gap_us, device.count + (info.role != "device"), info.op))
    return PhaseSummary(
        phase=phase.name,
        runs=len(phase.runs),
        device_ops=device.count,
        timed_ops=device.timed,
        labelled_ops=labelled,
        labels_from=phase.labels_from,
        device_us=device.time_us,
        gap_us=_gap_us(trace, gaps),
        by_op=device.largest(),
        by_stage=stages.largest(),
        by_kind=kinds.largest(),
        gaps=[Gap(op, position, round(us, 5)) for us, position, op in sorted(longest, reverse=True)],
        low_core=low_core.largest(),
        low_core_us=round(low_core.total_us, 5) if trace.cores else None,
        conversions=conversions.largest(),
        conversion_us=round(conversions.total_us, 5),
    )
