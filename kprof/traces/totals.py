"""Adds up a trace: the selected range as a whole, and the median run of each phase."""

import heapq
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator

from kprof.hardware.sheets import Sheet
from kprof.measure.labels import OUTSIDE
from kprof.records.warning import ResultWarning
from kprof.traces.kernel_names import short_name
from kprof.traces.phases import TracePhase, median_run
from kprof.traces.ranks import summarise_ranks
from kprof.traces.roofline import WorkTotals, data_sheet, roof, why_no_roofline
from kprof.traces.summary import LOW_CORE_SHARE, STEP_PHASES, Gap, PhaseSummary, Rank, Total, TraceSummary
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

    def merge(self, other: "TimeSum") -> None:
        self.count += other.count
        self.timed += other.timed
        self.total_us += other.total_us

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
        """It runs four times for each op, so it makes no calls."""
        own = self._names[name]
        self.count, own.count = self.count + 1, own.count + 1
        if us >= 0:
            self.timed, own.timed = self.timed + 1, own.timed + 1
            self.total_us, own.total_us = self.total_us + us, own.total_us + us

    def largest(self) -> list[Total]:
        names = heapq.nlargest(_MAX_NAMES, self._names.items(), key=lambda item: item[1].total_us)
        return [Total(name, tally.count, tally.time_us) for name, tally in names]


def summarise_trace(trace: Trace, phases: list[TracePhase]) -> TraceSummary:
    roles: dict[str, _TimeSumByName] = defaultdict(_TimeSumByName)
    sheet = data_sheet(trace)
    gaps, work = TimeSum(), WorkTotals(sheet)
    for op, info in enumerate(trace.info.at(trace.selected), trace.selected.start):
        if info.role != "absent":
            roles[info.role].add_op(info.op, trace.duration_us[op])
            gaps.add(trace.gap_us[op])
        if info.role == "device":
            work.add(info, trace.duration_us[op])
    ranks = summarise_ranks(trace)
    device, host = roles["device"], roles["host"]
    return TraceSummary(
        source_format=trace.source_format,
        device=trace.device or (sheet.title if sheet else None),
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
        replays=trace.replays,
        by_op=device.largest(),
        copies=roles["copy"].largest(),
        host=host.largest(),
        signposts=trace.signposts[:_MAX_NAMES],
        phases=[_phase_summary(trace, phase, sheet) for phase in phases],
        by_class=work.by_class(),
        roof=roof(sheet) if sheet else None,
        no_roofline=" ".join(why_no_roofline(trace, sheet, device.total_us)) or None,
        host_only=trace.host_only,
        idle=heapq.nlargest(_MAX_NAMES, _idle(trace), key=lambda total: total.time_us or 0),
        ranks=ranks,
        slowest_rank=_slowest(ranks),
        overlap_us=round(trace.overlap_us, 5),
        launch_coverage=trace.launch_coverage,
    )


def _idle(trace: Trace) -> Iterator[Total]:
    return (Total(cause, trace.idle_gaps[cause], round(us, 5)) for cause, us in trace.idle_us.items())


def _slowest(ranks: list[Rank]) -> str | None:
    """The one that the others wait for, or where that is not known the one with the most compute."""
    if len(ranks) < 2:
        return None
    return min(ranks, key=lambda rank: (rank.wait_us or 0, -rank.compute_us)).name


def trace_warnings(trace: Trace, summary: TraceSummary) -> Iterator[ResultWarning]:
    if summary.synthetic:
        message = "this trace is synthetic: no device ran it"
        yield ResultWarning("synthetic", message, "Its times are an illustration: name a trace of your own.")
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
        yield ResultWarning(
            "coverage",
            message,
            next_step
            if tenstorrent
            else "The others have stamps that are missing or impossible. Profile again.",
        )
    yield from trace.warnings


def _gap_us(trace: Trace, gaps: TimeSum) -> float | None:
    """A single op has no gap. Several without one have gaps that are not known."""
    return 0.0 if trace.has_gaps and gaps.count == 1 and not gaps.timed else gaps.time_us


def _phase_summary(trace: Trace, phase: TracePhase, sheet: Sheet | None) -> PhaseSummary:
    device, low_core, conversions, gaps = _TimeSumByName(), _TimeSumByName(), _TimeSumByName(), TimeSum()
    stages, kinds = _TimeSumByName(), _TimeSumByName()
    longest: list[tuple[float, int, str]] = []
    labelled, work, other = 0, WorkTotals(sheet), _TimeSumByName()
    for _, info, label, duration_us, gap_us in median_run(trace, phase):
        gaps.add(gap_us)
        if info.role == "device":
            device.add_op(info.op, duration_us)
            stages.add_op(label.stage or OUTSIDE, duration_us)
            kinds.add_op(label.layer_kind or OUTSIDE, duration_us)
            labelled += any(label)
            work.add(info, duration_us)
            if info.op_class == "other":
                other.add_op(short_name(info.kernel or info.op), duration_us)
            # A collective is bound by its links, and takes few cores by design.
            if info.cores and info.cores < LOW_CORE_SHARE * (trace.cores or 0) and not info.collective:
                low_core.add_op(info.op, duration_us)
            if info.conversion:
                conversions.add_op(info.op, duration_us)
        if gap_us > 0:
            keep = heapq.heappush if len(longest) < _MAX_GAPS else heapq.heappushpop
            keep(longest, (gap_us, device.count + (info.role != "device"), info.op))
    p10_us = p90_us = None
    if len(phase.samples_us) > 1:
        p10_us, *_, p90_us = (
            round(us, 5) for us in statistics.quantiles(phase.samples_us, n=10, method="inclusive")
        )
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
        by_class=work.by_class(),
        by_shape=work.by_shape(),
        other=other.largest(),
        p10_us=p10_us,
        p90_us=p90_us,
        idle_us=_idle_us(trace, phase) if phase.name in STEP_PHASES and trace.has_gaps else None,
    )


def _idle_us(trace: Trace, phase: TracePhase) -> float:
    runs_us = (math.fsum(us for op in run if (us := trace.gap_us[op]) > 0) for run in phase.runs)
    return round(statistics.median(runs_us), 5)
