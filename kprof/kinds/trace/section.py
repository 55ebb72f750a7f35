"""The report's section for an imported trace."""

from collections.abc import Callable, Iterator, Sequence

from markupsafe import Markup

from kprof.kinds.trace import tables
from kprof.kinds.trace.beside import estimate_findings, estimate_tables
from kprof.kinds.trace.facts import TraceFacts
from kprof.kinds.trace.findings import findings
from kprof.kinds.trace.tables import share
from kprof.records.ops import Op
from kprof.records.run import JobView
from kprof.records.timing import OTHER
from kprof.report import charts
from kprof.report.colours import NEUTRAL, layer_colour, swatch
from kprof.report.formatting import UNKNOWN, count, duration, microseconds, percent, plural, scaled, shortened
from kprof.report.grouping import grouped
from kprof.report.parts import Cells, Chart, Part, Section, Swatch, Table, Tile
from kprof.report.timed import layer_chart, samples_chart, share_bars, timings_table
from kprof.traces.kernel_names import short_name
from kprof.traces.summary import MATRIX_CLASSES, PhaseSummary, Total

_FORMATS = {"tenstorrent": "Tenstorrent", "pytorch": "PyTorch profiler", "nsight": "Nsight Systems"}
_BARS, _OP_ROWS = 11, 25


def section(job: JobView[TraceFacts]) -> Section:
    facts = job.facts
    main = facts.main_phase
    blocks: list[Part] = [*_charts(job, main), _phases_table(job, facts)]
    for phase in sorted(facts.phases, key=lambda phase: phase is not main):
        blocks += _work_tables(job, phase, folded=phase is not main)
    blocks += estimate_tables(facts.estimates, job.anchor)
    note = (
        "Over the whole range, from the thread that launched the next op. The profiler itself slows the host."
    )
    blocks.append(Table.of("Idle time", tables.idle_rows(facts, _BARS), note, job.anchor("idle")))
    note = (
        "Over the whole range. Communication is not hidden while no other kernel runs. Waiting is the time "
        "by which a rank's collectives outlast the same ones on the last rank to arrive."
    )
    blocks.append(Table.of("Ranks", tables.rank_rows(facts), note, job.anchor("ranks")))
    for phase in sorted(facts.phases, key=lambda phase: phase is not main):
        blocks += _breakdowns(job, phase, folded=phase is not main)
    blocks += [_op_types_table(job, main), _ops_table(job, main), _gaps_table(job, main)]
    note = "Over the whole range. They count as busy time, not as device time."
    columns = ("Copy", "Count", "Time")
    blocks.append(Table("Copies", columns, _total_rows(facts.copies), note, job.anchor("copies")))
    note, columns = "Over the whole range. They do not count as device time.", ("Op", "Count", "Host time")
    blocks.append(Table("Host ops", columns, _total_rows(facts.host), note, job.anchor("host")))
    if any(len(timing.samples_ms) > 1 for timing in job.result.timings):
        blocks.append(timings_table(job))
    blocks.append(_source_table(job, facts))
    found = [*findings(facts, job.anchor), *estimate_findings(facts.estimates, job.anchor)]
    return Section(found, list(_tiles(facts)), blocks, phase=main.phase)


def _tiles(facts: TraceFacts) -> Iterator[Tile]:
    main = facts.main_phase
    source = _FORMATS.get(facts.source_format, facts.source_format)
    devices = plural(max(facts.devices, 1), "device")
    yield Tile("Imported from", facts.device or source, f"{source}, {devices}" if facts.device else devices)
    runs = f", median of {main.runs:,} runs" if main.runs > 1 else ""
    time = "Host time" if facts.host_only else "Device time"
    yield Tile(f"{time} in {main.phase}", microseconds(main.device_us), f"{main.device_ops:,} ops{runs}")
    if not facts.host_only:
        yield Tile(f"Gaps in {main.phase}", microseconds(main.gap_us), "idle between ops")
    if facts.busy_us is not None:
        busy = share(facts.busy_us, facts.busy_us + (facts.gap_us or 0))
        yield Tile("Busy", microseconds(facts.busy_us), f"{busy} of the whole range")
    if facts.timed_ops < facts.device_ops:
        yield Tile("Ops with a time", f"{facts.timed_ops:,} of {facts.device_ops:,}", "the rest are unknown")
    if facts.host:
        yield Tile("Host ops", microseconds(facts.host_us), f"{facts.host_ops:,} ops")


def _charts(job: JobView[TraceFacts], main: PhaseSummary) -> Iterator[Chart]:
    if not main.device_us:
        return
    if main.by_class:
        yield Chart("Time by class", _bars(main, main.by_class))
    yield from _roofline(job.facts, main)
    if _named(main.by_kind):
        yield Chart("Where the time goes", _bars(main, main.by_kind), anchor=job.anchor("shares"))
    layers = list(
        layer_chart(job, f"Each layer in {main.phase}", main.phase, lambda span: swatch(span.layer_kind))
    )
    yield from layers
    if _named(main.by_stage) and not layers:
        yield Chart("Device time by stage", _bars(main, main.by_stage, _last_part))
    yield Chart("Device time by op", _bars(main, main.by_op, short_name))
    if repeated := [timing for timing in job.result.timings if len(timing.samples_ms) > 1]:
        yield samples_chart(repeated, "The device time of each run, in the order run.")


def _roofline(facts: TraceFacts, main: PhaseSummary) -> Iterator[Chart]:
    """The roof is that of the type with the most time, so matmuls in other types are left off."""
    shapes = [shape for shape in main.by_shape if shape.roof_share and shape.flops]
    shapes = sorted(shapes, key=lambda shape: -shape.time_us)[:_OP_ROWS]
    if not facts.roof or not shapes:
        return
    peaks = facts.roof.flops_per_s
    dtype = next(
        (s.dtype for s in shapes if s.op_class in MATRIX_CLASSES and s.dtype),
        max(peaks, key=peaks.__getitem__),
    )
    shapes = [shape for shape in shapes if shape.op_class not in MATRIX_CLASSES or shape.dtype == dtype]
    points = [(s.flops / s.bytes, s.flops / s.time_us / 1e3, layer_colour(s.op_class)) for s in shapes]
    svg = charts.roofline([points], facts.roof.bytes_per_s / 1e9, peaks[dtype] / 1e9)
    note = (
        f"Each point is a shape in {main.phase}. The roof is the {facts.roof.title}'s data sheet: "
        f"{scaled(facts.roof.bytes_per_s, 'B/s')}, and {scaled(peaks[dtype], 'FLOP/s')} in {dtype}."
    )
    yield Chart("Roofline", svg, note, [swatch(name) for name in dict.fromkeys(s.op_class for s in shapes)])


def _work_tables(job: JobView[TraceFacts], phase: PhaseSummary, folded: bool) -> Iterator[Table]:
    def anchor(name: str) -> str:
        return "" if folded else job.anchor(name)

    classes: list[Cells] = [{**row, "Class": swatch(row["Class"])} for row in tables.class_rows(phase)]
    note = "FLOPs and bytes are modelled, for the share of the class's time that has shapes. " * bool(
        phase.by_shape
    )
    note += job.facts.no_roofline or ""
    yield Table.of(f"Classes in {phase.phase}", classes, note, anchor("classes"), folded=folded)
    shapes = [
        {"Shape": shape.name, "Kernel": shortened(shape.kernel, 48)} | row
        for row, shape in zip(tables.shape_rows(phase, _OP_ROWS), phase.by_shape, strict=False)
    ]
    note = (
        "Ranked by what could be saved at the data sheet's rates, which is modelled and an upper limit. "
        "One above the roof found its data in a cache, or did less than its shapes say."
    ) * bool(job.facts.roof)
    yield Table.of(f"Shapes in {phase.phase}", shapes, note, anchor("shapes"), text_columns=3, folded=folded)
    others = tables.total_rows("Kernel", phase.other[:_BARS], phase.device_us)
    note = "Add a pattern under `op_classes` to give one a class."
    yield Table.of(f"The class other in {phase.phase}", others, note, folded=True)


def _bars(phase: PhaseSummary, totals: Sequence[Total], shorten: Callable[[str], str] = str) -> Markup:
    """The largest by name and the remainder as one bar, so that shares are of the whole phase."""
    shown: dict[str, float] = {}
    for total in totals[:_BARS]:
        name = shorten(total.name)
        shown[total.name if name in shown else name] = total.time_us or 0
    if (smaller_us := (phase.device_us or 0) - sum(shown.values())) > 1e-3:
        shown["(smaller)"] = smaller_us
    times_ms = {phase.phase: {name: us / 1e3 for name, us in shown.items()}}
    return share_bars(
        times_ms, layer_colour if totals is phase.by_kind or totals is phase.by_class else lambda _: NEUTRAL
    )


def _last_part(stage: str) -> str:
    """Long paths differ at their ends."""
    return stage if len(stage) <= charts.LABEL_CHARACTERS else f"…{stage[1 - charts.LABEL_CHARACTERS :]}"


def _named(totals: Sequence[Total]) -> bool:
    return any(total.name != OTHER for total in totals)


def _total_rows(totals: Sequence[Total]) -> list[list[str]]:
    return [[total.name, count(total.count), microseconds(total.time_us)] for total in totals]


def _phases_table(job: JobView[TraceFacts], facts: TraceFacts) -> Table:
    rows = tables.phase_rows(facts)
    if len(rows) > 1 or facts.phases[0].runs > 1:
        whole = {
            "Phase": "whole range",
            "Ops": count(facts.device_ops),
            "Device time": microseconds(facts.device_us),
        }
        rows.append({name: (whole | {"Idle": microseconds(facts.gap_us)}).get(name, "") for name in rows[0]})
    note = (
        "Times are imported. A phase's figures are those of its median run. Device time is the sum of the "
        "kernels' times. A step's idle time includes the wait before its first op."
    )
    return Table.of("Phases", rows, note, job.anchor("phases"))


def _breakdowns(job: JobView[TraceFacts], phase: PhaseSummary, folded: bool) -> Iterator[Table]:
    for title, totals in (("Layer kind", phase.by_kind), ("Stage", phase.by_stage)):
        if _named(totals):
            rows: list[list[str | Swatch]] = [
                [name if title == "Stage" else swatch(name), *cells, share(total.time_us, phase.device_us)]
                for total, (name, *cells) in zip(totals, _total_rows(totals), strict=True)
            ]
            note = "`other` is time outside any label. " if any(t.name == OTHER for t in totals) else ""
            if sum(total.count for total in totals) < phase.device_ops:
                note += f"These are the {len(totals)} largest: `breakdown.csv` has more."
            heading = f"Breakdown of {phase.phase} by {title.lower()}"
            anchor = "" if folded else job.anchor(title.lower().replace(" ", "-"))
            yield Table(heading, (title, "Ops", "Time", "Share"), rows, note, anchor, folded=folded)


def _op_types_table(job: JobView[TraceFacts], main: PhaseSummary) -> Table:
    few, converting = ({t.name: t.time_us for t in totals} for totals in (main.low_core, main.conversions))
    extras = {"On few cores": few, "Converting layouts": converting}
    extras = {title: times_us for title, times_us in extras.items() if times_us}
    rows = []
    for total, cells in zip(main.by_op, _total_rows(main.by_op), strict=True):
        more = [microseconds(found[total.name]) if total.name in found else "" for found in extras.values()]
        rows.append([short_name(total.name), *cells[1:], share(total.time_us, main.device_us), *more])
    partial = sum(total.count for total in main.by_op) < main.device_ops
    columns, note = ("Op", "Count", "Time", "Share", *extras), f"These are the {len(rows)} largest." * partial
    return Table(f"Ops of {main.phase} by name", columns, rows, note, job.anchor("op-names"))


def _ops_table(job: JobView[TraceFacts], main: PhaseSummary) -> Table:
    """Ops that differ only in position and label make one row. An empty column is left out."""
    own = [op for op in job.result.ops if (op.phase, op.role) == (main.phase, "device")]
    timed = [op for op in own if op.time_ms is not None]
    alike = grouped(timed, lambda op: (op.op, op.kernel, *_details(op).values()))
    rows = []
    for ops in sorted(alike.values(), key=_ms, reverse=True)[:_OP_ROWS]:
        modelled = all(op.ideal_share for op in ops)
        row = {
            "Op": short_name(ops[0].op),
            "Class": ops[0].op_class or "",
            "Count": count(sum(op.count for op in ops)),
            "Time": duration(_ms(ops)),
            "Of ideal": percent(sum(op.ideal_ms or 0 for op in ops) / _ms(ops)) if modelled else "",
        }
        rows.append(row | _details(ops[0]))
    columns = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
    note = "`ops.csv` has the others too, and each op's stage. "
    if "Of ideal" in columns:
        note += "Of ideal is the time that the file's performance model gives, over the time taken. "
    if "Shapes" not in columns:
        note += "The trace records no shapes."
    cells = [[row[name] or UNKNOWN for name in columns] for row in rows]
    return Table(f"The slowest ops of {main.phase}", columns, cells, note, job.anchor("ops"), len(columns))


def _details(op: Op) -> dict[str, str]:
    details = {
        "Cores": op.cores,
        "Grid": op.grid,
        "Shapes": op.shapes,
        "Dtype": op.dtype,
        "Memory": op.memory,
        "Fidelity": op.math_fidelity,
        "Kernel": shortened(short_name(op.kernel or ""), 56),
    }
    return {name: str(value or "").replace(" -> ", " → ") for name, value in details.items()}


def _ms(ops: list[Op]) -> float:
    return sum(op.time_ms or 0 for op in ops)


def _gaps_table(job: JobView[TraceFacts], main: PhaseSummary) -> Table:
    rows = [
        [short_name(gap.op), count(gap.position), microseconds(gap.gap_us), share(gap.gap_us, main.gap_us)]
        for gap in main.gaps
    ]
    columns = ("Before", "Position", "Gap", "Of all gaps")
    return Table(f"The longest gaps in {main.phase}", columns, rows, anchor=job.anchor("gaps"))


def _source_table(job: JobView[TraceFacts], facts: TraceFacts) -> Table:
    settings = job.result.settings
    start, end = (f"'{settings[key]}'" if settings[key] else f"the file's {key}" for key in ("start", "end"))
    rows = [
        ["File", settings["file"]] if settings["file"] else ["Script", settings["script"]],
        ["Capture", settings.get("capture") or "none"],
        ["Range", f"from {start} to {end}"],
        ["Devices", count(facts.devices)],
        ["Replays or graph launches", count(facts.replays)],
        ["Captured ops, which did not run", count(facts.captured_ops)],
        ["Host ops", count(facts.host_ops)],
        ["Signposts", ", ".join(facts.signposts) or "none"],
    ]
    return Table("Trace", (), rows, text_columns=2, folded=True)
