"""Makes timings, spans, ops and a timeline of a trace, all bounded in size."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby, islice, pairwise

from kprof.records.ops import Op
from kprof.records.result import Measurement
from kprof.records.timeline import Slice
from kprof.records.timing import OTHER, Span, Timing
from kprof.records.warning import ResultWarning
from kprof.traces.phases import Phase, Step, split_phases, steps
from kprof.traces.summary import PhaseSummary, TraceSummary
from kprof.traces.totals import Tally, summarise_trace, trace_warnings
from kprof.traces.trace import Label, Trace, What

# Each is shared among the phases.
MOST_OPS, MOST_SPANS = 12_000, 8_000
SMALLER = "(smaller)"


def measurement(trace: Trace) -> tuple[Measurement, TraceSummary]:
    phases = split_phases(trace)
    facts = summarise_trace(trace, phases)
    result = Measurement(warnings=list(trace_warnings(trace, facts)))
    rooms = _rooms({phase.name: len(phase.middle[0]) for phase in phases})
    for phase, found in zip(phases, facts.phases, strict=True):
        room = rooms[phase.name]
        if found.device_us:
            result.timings.append(_timing(phase, found))
            result.spans += _spans(trace, phase, MOST_SPANS // len(phases))
        result.timeline += _timeline(trace, phase, room)
        if len(phase.middle[0]) <= room:
            result.ops += _each_op(trace, phase)
        else:
            result.ops += _grouped_ops(trace, phase, room)
            message = (
                f"{phase.name} has {len(phase.middle[0]):,} ops, so the `ops` table adds up those that are "
                f"alike, and the timeline holds the first {room:,}"
            )
            next_step = "Totals cover them all. Set `start` and `end` to see a part op by op."
            result.warnings.append(ResultWarning(code="grouped_ops", message=message, next_step=next_step))
    return result, facts


def _timing(phase: Phase, facts: PhaseSummary) -> Timing:
    timing = Timing(
        phase=phase.name, samples_ms=[round(us / 1e3, 9) for us in phase.samples_us], evidence="imported"
    )
    if facts.timed_ops < facts.device_ops:
        message = f"its time is that of {facts.timed_ops:,} of its {facts.device_ops:,} ops"
        timing.warnings.append(
            ResultWarning(code="coverage", message=message, next_step="Read it as a lower bound.")
        )
    return timing


def _rooms(lengths: dict[str, int]) -> dict[str, int]:
    """How many rows each phase may have. What a short one does not need goes to the longer ones."""
    rooms: dict[str, int] = {}
    for name in sorted(lengths, key=lengths.__getitem__):
        rooms[name] = min(lengths[name], (MOST_OPS - sum(rooms.values())) // (len(lengths) - len(rooms)))
    return rooms


def _spans(trace: Trace, phase: Phase, room: int) -> list[Span]:
    times_us: dict[tuple[str, str], float] = defaultdict(float)
    for step in steps(trace, phase):
        if step.what.role == "device" and step.duration_us >= 0:
            times_us[step.label.stage or OTHER, step.label.layer_kind or OTHER] += step.duration_us
    if len(times_us) > room:
        kinds = dict(Counter(kind for _, kind in times_us).most_common(room // 10))
        for stage, kind in sorted(times_us, key=times_us.__getitem__, reverse=True)[room - len(kinds) - 1 :]:
            us = times_us.pop((stage, kind))
            times_us[SMALLER, kind if kind in kinds else SMALLER] += us
    return [
        Span(phase=phase.name, stage=stage, layer_kind=kind, self_ms=us / 1e3, evidence="imported")
        for (stage, kind), us in times_us.items()
    ]


def _each_op(trace: Trace, phase: Phase) -> Iterator[Op]:
    position = 0
    for step in steps(trace, phase):
        time, gap = Tally(), Tally()
        time.add(step.duration_us)
        gap.add(step.gap_us)
        position += step.what.role == "device"
        yield _op(phase, step.what, step.label, time, gap, position if step.what.role == "device" else None)


def _grouped_ops(trace: Trace, phase: Phase, room: int) -> list[Op]:
    """Ops that are alike and share a label make one row. The smallest rows make one for each role."""
    times_us: dict[tuple[What, Label], float] = defaultdict(float)
    for step in steps(trace, phase):
        times_us[step.what, step.label] += step.duration_us if step.duration_us >= 0 else 0
    kept = sorted(times_us, key=times_us.__getitem__, reverse=True)[: room - 3]
    rows = {key: (Tally(), Tally()) for key in kept}
    for step in steps(trace, phase):
        time, gap = rows.get((step.what, step.label)) or rows.setdefault(
            (What(step.what.role, SMALLER), Label()), (Tally(), Tally())
        )
        time.add(step.duration_us)
        gap.add(step.gap_us)
    return [_op(phase, what, label, time, gap) for (what, label), (time, gap) in rows.items()]


def _op(phase: Phase, what: What, label: Label, time: Tally, gap: Tally, position: int | None = None) -> Op:
    ideal_us = what.ideal_us and what.ideal_us * (time.timed or time.count)
    return Op(
        **{name: value for name, value in what._asdict().items() if name in Op.model_fields},
        **label._asdict(),
        phase=phase.name,
        position=position,
        count=time.count,
        time_ms=_ms(time.time_us),
        gap_ms=_ms(gap.time_us),
        ideal_ms=_ms(ideal_us),
        ideal_share=round(ideal_us / time.time_us, 6) if ideal_us and time.time_us else None,
        evidence="imported",
    )


def _ms(us: float | None) -> float | None:
    return None if us is None else round(us / 1e3, 9)


def _timeline(trace: Trace, phase: Phase, room: int) -> Iterator[Slice]:
    """The median run from time 0: a track of ops, and beside it a track of their stages."""
    tracks: dict[str, list[tuple[float, float, Step]]] = defaultdict(list)
    end_us = 0.0
    for step in islice(steps(trace, phase), room):
        if step.what.role == "host" or not step.duration_us >= 0:
            continue
        if trace.streams:
            start_us = trace.start_us[step.row]
            end_us = start_us + trace.duration_us[step.row]
        else:
            start_us = end_us + (step.gap_us if step.gap_us >= 0 else 0)
            end_us = start_us + step.duration_us
        tracks[trace.streams[step.row].name if trace.streams else "ops"].append((start_us, end_us, step))
    origin_us = min((start_us for placed in tracks.values() for start_us, _, _ in placed), default=0)
    for track, placed in tracks.items():
        placed.sort(key=lambda item: item[0])
        # Kernels of one stream can overlap a little, and Perfetto would drop them.
        clipped = [(start, min(end, after[0]), step) for (start, end, step), after in pairwise(placed)]
        clipped.append(placed[-1])
        slices = [(track, step.what.op, step.label, start, end) for start, end, step in clipped]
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
