"""The one step from a trace to timings, spans, ops and a timeline, whether it was imported or taken here."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import count, groupby, islice, pairwise

from kprof.records.ops import Op
from kprof.records.result import Measurement
from kprof.records.timeline import Slice
from kprof.records.timing import OTHER, Evidence, Span, Timing
from kprof.records.warning import ResultWarning
from kprof.traces.columns import Coded
from kprof.traces.intervals import union
from kprof.traces.kernel_names import short_name
from kprof.traces.phases import TimedOp, TracePhase, median_run, split_phases, timed_ops
from kprof.traces.summary import EAGER, TraceSummary
from kprof.traces.totals import TimeSum, summarise_trace, trace_warnings
from kprof.traces.trace import OpInfo, OpLabel, Trace

# For an imported trace, over all its phases.
MAX_OPS, MAX_SPANS = 12_000, 8_000
SMALLER = "(smaller)"


def imported_measurement(trace: Trace) -> tuple[Measurement, TraceSummary]:
    """Every phase, bounded in size."""
    phases = split_phases(trace)
    summary = summarise_trace(trace, phases)
    result = Measurement(warnings=list(trace_warnings(trace, summary)))
    limits = _row_limits({phase.name: len(phase.middle[0]) for phase in phases})
    for phase, totals in zip(phases, summary.phases, strict=True):
        own = phase_measurement(trace, phase, "imported", limits[phase.name], MAX_SPANS // len(phases))
        if totals.timed_ops < totals.device_ops:
            message = f"its time covers only {totals.timed_ops:,} of its {totals.device_ops:,} ops"
            own.timings[0].warnings.append(_lower_bound(message))
        elif phase.partial or (trace.launch_coverage < 1 and phase.name.startswith(EAGER)):
            own.timings[0].warnings.append(_lower_bound("some of its launches have no kernels in the trace"))
        if totals.device_us:
            result.timings += own.timings
            result.spans += own.spans
        result.ops += own.ops
        result.timeline += own.timeline
        result.warnings += own.warnings
    return result, summary


def timings_without_steps(trace: Trace) -> list[Timing]:
    """Makes the trace forget its steps and ranks, and times the phases that it has then."""
    without = lru_cache(1000)(lambda context: context._replace(step=None, rank=0))
    trace.context = Coded(map(without, trace.context))
    timings = []
    for phase in split_phases(trace):
        timings.append(_timing(phase, "imported"))
        ops = (op for op in phase.middle[0] if trace.info[op].role == "device")
        if trace.launch_coverage < 1 or not all(trace.duration_us[op] >= 0 for op in ops):
            timings[-1].warnings.append(_lower_bound("some of its ops have no time in the trace"))
    return timings


def _lower_bound(message: str) -> ResultWarning:
    return ResultWarning("coverage", message, "Read it as a lower bound.")


def _timing(phase: TracePhase, evidence: Evidence) -> Timing:
    return Timing(phase=phase.name, samples_ms=[_ms(us) for us in phase.samples_us], evidence=evidence)


def phase_measurement(
    trace: Trace,
    phase: TracePhase,
    evidence: Evidence,
    max_ops: int = sys.maxsize,
    max_spans: int = sys.maxsize,
) -> Measurement:
    """Each run's device time is a sample. The spans, ops and timeline are those of the median run."""
    result = Measurement(
        timings=[_timing(phase, evidence)],
        spans=_spans(trace, phase, evidence, max_spans),
        timeline=list(_timeline(trace, phase, max_ops)),
    )
    if len(phase.middle[0]) <= max_ops:
        result.ops += _each_op(trace, phase, evidence)
    else:
        result.ops += _grouped_ops(trace, phase, evidence, max_ops)
        message = (
            f"{phase.name} has {len(phase.middle[0]):,} ops, so the `ops` table adds up those that are "
            f"alike, and the timeline holds the first {max_ops:,}"
        )
        next_step = "Totals cover them all. Set `start` and `end` to see a part op by op."
        result.warnings.append(ResultWarning("grouped_ops", message, next_step))
    return result


def busy_ms(trace: Trace, phase: TracePhase) -> list[float]:
    """For each run, the time in which any stream ran a kernel or a copy."""
    timed = ([op for op in run if trace.duration_us[op] >= 0] for run in phase.runs)
    return [
        union((trace.start_us[op], trace.start_us[op] + trace.duration_us[op]) for op in run) / 1e3
        for run in timed
    ]


def label_by_op_class(trace: Trace) -> None:
    """For a step whose layers are not known: an op's name becomes its stage, and its class its layer kind."""
    trace.label = Coded(OpLabel(info.op, info.op_class) for info in trace.info)


def _row_limits(lengths: dict[str, int]) -> dict[str, int]:
    """How many rows each phase may have. What a short one does not need goes to the longer ones."""
    limits: dict[str, int] = {}
    for name in sorted(lengths, key=lengths.__getitem__):
        limits[name] = min(lengths[name], (MAX_OPS - sum(limits.values())) // (len(lengths) - len(limits)))
    return limits


def _us_by_label(ops: Iterable[TimedOp]) -> dict[tuple[str, str], float]:
    times_us: dict[tuple[str, str], float] = defaultdict(float)
    for _, info, label, us, _ in ops:
        if info.role == "device" and us >= 0:
            times_us[label.stage or OTHER, label.layer_kind or OTHER] += us
    return times_us


def _spans(trace: Trace, phase: TracePhase, evidence: Evidence, max_spans: int) -> list[Span]:
    times_us = _us_by_label(median_run(trace, phase))
    if len(times_us) > max_spans:
        kinds = dict(Counter(kind for _, kind in times_us).most_common(max_spans // 10))
        by_time = sorted(times_us, key=times_us.__getitem__, reverse=True)
        for stage, kind in by_time[max_spans - len(kinds) - 1 :]:
            us = times_us.pop((stage, kind))
            times_us[SMALLER, kind if kind in kinds else SMALLER] += us
    # An imported trace can have thousands of runs, too many to store for every stage.
    runs = [] if evidence == "imported" else phase.runs
    samples_us = [_us_by_label(timed_ops(trace, run)) for run in runs]
    layers = {label.stage: label.layer for label in set(trace.label.at(phase.middle[0]))}
    return [
        Span(
            phase=phase.name,
            stage=stage,
            layer_kind=kind,
            layer=layers.get(stage),
            self_ms=us / 1e3,
            samples_ms=[_ms(run[stage, kind]) for run in samples_us],
            evidence=evidence,
        )
        for (stage, kind), us in times_us.items()
    ]


def _each_op(trace: Trace, phase: TracePhase, evidence: Evidence) -> Iterator[Op]:
    positions = count(1)
    for op in median_run(trace, phase):
        time, gap = TimeSum(), TimeSum()
        time.add(op.duration_us)
        gap.add(op.gap_us)
        row = _op(phase, evidence, op.info, op.label, time, gap)
        row.position = next(positions) if op.info.role == "device" else None
        yield row


def _grouped_ops(trace: Trace, phase: TracePhase, evidence: Evidence, max_rows: int) -> list[Op]:
    """Ops that are alike and share a label make one row. The smallest rows make one for each role."""
    alike: dict[tuple[OpInfo, OpLabel], tuple[TimeSum, TimeSum]] = defaultdict(lambda: (TimeSum(), TimeSum()))
    for _, info, label, duration_us, gap_us in median_run(trace, phase):
        time, gap = alike[info, label]
        time.add(duration_us)
        gap.add(gap_us)
    kept = sorted(alike, key=lambda key: alike[key][0].total_us, reverse=True)[: max_rows - 3]
    rows = {key: alike.pop(key) for key in kept}
    for (info, _), sums in alike.items():
        smaller = rows.setdefault((OpInfo(info.role, SMALLER), OpLabel()), (TimeSum(), TimeSum()))
        for whole, part in zip(smaller, sums, strict=True):
            whole.merge(part)
    return [_op(phase, evidence, *key, *sums) for key, sums in rows.items()]


def _op(
    phase: TracePhase, evidence: Evidence, info: OpInfo, label: OpLabel, time: TimeSum, gap: TimeSum
) -> Op:
    ideal_us = info.ideal_us and info.ideal_us * (time.timed or time.count)
    work = info.work if info.carries_work else None
    described = {name: value for name, value in info._asdict().items() if name in Op.model_fields}
    if info.role != "device" or info.op == SMALLER:
        del described["op_class"]
    return Op(
        **described,
        stage=label.stage,
        layer_kind=label.layer_kind,
        flops=work and work.flops * time.count,
        bytes=work and (work.bytes * time.count or None),
        phase=phase.name,
        count=time.count,
        time_ms=time.time_us and _ms(time.time_us),
        gap_ms=gap.time_us and _ms(gap.time_us),
        ideal_ms=ideal_us and _ms(ideal_us),
        ideal_share=round(ideal_us / time.time_us, 6) if ideal_us and time.time_us else None,
        evidence=evidence,
    )


def _ms(us: float) -> float:
    return round(us / 1e3, 9)


def _timeline(trace: Trace, phase: TracePhase, max_rows: int) -> Iterator[Slice]:
    """The median run from time 0: a track of ops, and beside it a track of their stages."""
    tracks: dict[str, list[tuple[float, float, TimedOp]]] = defaultdict(list)
    end_us = 0.0
    for op in islice(median_run(trace, phase), max_rows):
        if op.info.role == "host" or not op.duration_us >= 0:
            continue
        if trace.streams:
            start_us = trace.start_us[op.row]
            end_us = start_us + trace.duration_us[op.row]
        else:
            start_us = end_us + (op.gap_us if op.gap_us >= 0 else 0)
            end_us = start_us + op.duration_us
        tracks[trace.streams[op.row].name if trace.streams else "ops"].append((start_us, end_us, op))
    origin_us = min((start_us for placed in tracks.values() for start_us, _, _ in placed), default=0)
    for track, placed in tracks.items():
        placed.sort(key=lambda item: item[0])
        # Kernels of one stream can overlap a little, and Perfetto would drop them.
        clipped = [(start, min(end, after[0]), op) for (start, end, op), after in pairwise(placed)]
        clipped.append(placed[-1])
        slices = [
            (track, short_name(op.info.op) if op.info.kernel else op.info.op, op.label, start, end)
            for start, end, op in clipped
        ]
        for label, group in groupby(clipped, lambda item: item[2].label):
            if label.stage:
                members = list(group)
                slices.append((f"{track}, stages", label.stage, label, members[0][0], members[-1][1]))
        for name, text, label, start_us, end_us in slices:
            yield Slice(
                track=f"{phase.name}: {name}",
                name=text,
                layer_kind=label.layer_kind or OTHER,
                start_us=round(start_us - origin_us, 3),
                duration_us=round(round(end_us - origin_us, 3) - round(start_us - origin_us, 3), 3),
            )
