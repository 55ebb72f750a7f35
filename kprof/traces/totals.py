"""Adds up a trace: the selected range as a whole, and the median run of each phase."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator

from kprof.measure.labels import OUTSIDE
from kprof.records.warning import ResultWarning
from kprof.traces.phases import Phase, steps
from kprof.traces.summary import LOW_CORE_SHARE, Gap, PhaseSummary, Total, TraceSummary
from kprof.traces.trace import Trace

_MOST_NAMES, _MOST_GAPS = 40, 5


class Tally:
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


class _ByName(Tally):
    __slots__ = ("_names",)

    def __init__(self) -> None:
        super().__init__()
        self._names: dict[str, Tally] = defaultdict(Tally)

    def add_op(self, name: str, us: float) -> None:
        self.add(us)
        self._names[name].add(us)

    def largest(self) -> list[Total]:
        names = heapq.nlargest(_MOST_NAMES, self._names.items(), key=lambda item: item[1].total_us)
        return [Total(name, tally.count, tally.time_us) for name, tally in names]


def summarise_trace(trace: Trace, phases: list[Phase]) -> TraceSummary:
    roles: dict[str, _ByName] = defaultdict(_ByName)
    gaps = Tally()
    for op in trace.selected:
        if (what := trace.what[op]).role != "absent":
            roles[what.role].add_op(what.op, trace.duration_us[op])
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
        replays=len({place[2:] for op in trace.selected if (place := trace.place[op]).launch}),
        by_op=device.largest(),
        copies=roles["copy"].largest(),
        host=host.largest(),
        signposts=trace.signposts[:_MOST_NAMES],
        phases=[_phase_facts(trace, phase) for phase in phases],
    )


def trace_warnings(trace: Trace, facts: TraceSummary) -> Iterator[ResultWarning]:
    if facts.synthetic:
        yield ResultWarning(
            "synthetic", "this trace is synthetic: no device ran it", "Its times are an illustration."
        )
    if facts.timed_ops < facts.device_ops:
        message = (
            f"{facts.timed_ops:,} of {facts.device_ops:,} device ops have a valid time "
            f"(coverage {math.floor(facts.coverage * 1000) / 10:g}%), and the totals cover only those"
        )
        next_step = (
            "The profiler's buffer may have overflowed: set Tracy's `--op-support-count` above the op count, "
            "and flush the profiler between sections. Ops captured but never replayed look the same."
        )
        yield ResultWarning(
            "coverage", message, next_step if trace.source_format == "tenstorrent" else "Profile again."
        )
    yield from trace.warnings


def _gap_us(trace: Trace, gaps: Tally) -> float | None:
    """A single op has no gap. Several without one have gaps that are not known."""
    return 0.0 if trace.has_gaps and gaps.count == 1 and not gaps.timed else gaps.time_us


def _phase_facts(trace: Trace, phase: Phase) -> PhaseSummary:
    device, low_core, conversions, gaps = _ByName(), _ByName(), _ByName(), Tally()
    stages, kinds = _ByName(), _ByName()
    longest: list[tuple[float, int, str]] = []
    labelled = 0
    for _, what, label, duration_us, gap_us in steps(trace, phase):
        gaps.add(gap_us)
        if what.role == "device":
            device.add_op(what.op, duration_us)
            stages.add_op(label.stage or OUTSIDE, duration_us)
            kinds.add_op(label.layer_kind or OUTSIDE, duration_us)
            labelled += any(label)
            # A collective is bound by its links, and takes few cores by design.
            if what.cores and what.cores < LOW_CORE_SHARE * (trace.cores or 0) and not what.collective:
                low_core.add_op(what.op, duration_us)
            if what.conversion:
                conversions.add_op(what.op, duration_us)
        if gap_us > 0:
            keep = heapq.heappush if len(longest) < _MOST_GAPS else heapq.heappushpop
            keep(longest, (gap_us, device.count + (what.role != "device"), what.op))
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
