"""A trace's answer on one screen."""

import textwrap
from collections.abc import Iterator, Sequence

from kprof.kinds.trace import tables
from kprof.kinds.trace.beside import estimate_findings, projection_tables
from kprof.kinds.trace.findings import findings
from kprof.report.formatting import aligned, microseconds, shortened, times
from kprof.traces.estimates import PhaseEstimate
from kprof.traces.summary import STEP_PHASES, PhaseSummary, Total, TraceSummary

WIDTH = 110
_FINDINGS, _SHAPES, _OPS, _CAUSES, _RANKS, _PARTS, _NAME = 3, 5, 6, 3, 8, 6, 48


def lines(summary: TraceSummary, estimates: Sequence[PhaseEstimate] = ()) -> Iterator[str]:
    main, device = summary.main_phase, f" from {summary.device}" if summary.device else ""
    devices = f", {summary.devices} devices" if summary.devices > 1 else ""
    modelled = "FLOPs, bytes and rooflines are" if summary.roof else "FLOPs and bytes are"
    evidence = f"Times are imported; {modelled} modelled." if main.by_shape else "Times are imported."
    yield f"{summary.source_format} trace{device}{devices}. {evidence}"
    yield _whole_range(summary)
    yield ""
    for finding in [*list(findings(summary))[:_FINDINGS], *estimate_findings(estimates)]:
        yield from textwrap.wrap(finding.text, WIDTH, subsequent_indent="  ")
    if len(summary.phases) > 1 or main.runs > 1:
        yield from table(tables.phase_rows(summary))
    yield from table(tables.class_rows(main), f"Class in {main.phase}")
    yield from _parts(main)
    for phase in summary.phases:
        if phase is not main and phase.phase in STEP_PHASES:
            yield _shares(f"Classes in {phase.phase}", phase.by_class[:_PARTS], phase.device_us)
    if summary.idle and (summary.gap_us or 0) > 0.02 * (summary.busy_us or 0):
        yield _shares("While idle, the host ran", summary.idle[:_CAUSES], summary.gap_us, _NAME)
    for each in estimates[:1]:
        # A sliver of a class says nothing of the rest of it.
        telling = (one for one in each.classes if (one.measured_ms or 0) >= 0.01 * each.device_ms)
        if ratios := ", ".join(f"{one.name} {times(one.ratio)}" for one in telling):
            yield f"Time over a good kernel's, where shapes are known: {ratios}"
    yield from _shapes_and_ops(main)
    if len(summary.ranks) > 1:
        yield from table(
            sorted(tables.rank_rows(summary), key=lambda row: "slowest" not in row["Rank"])[:_RANKS]
        )
    for each in estimates[:1]:
        for shown in projection_tables(each):
            yield from table(
                [dict(zip(shown.columns, map(str, row), strict=True)) for row in shown.rows], shown.title
            )
    if summary.no_roofline:
        yield from ("", *textwrap.wrap(summary.no_roofline, WIDTH))


def table(rows: tables.Rows, first_column: str | None = None) -> Iterator[str]:
    if not rows:
        return
    cells = [[first_column or next(iter(rows[0])), *list(rows[0])[1:]], *(list(row.values()) for row in rows)]
    for row in cells:
        row[0] = shortened(row[0], _NAME)
    yield from ("", *aligned(cells))


def _whole_range(summary: TraceSummary) -> str:
    noun = "operators on the host" if summary.host_only else "device ops"
    parts = [f"{summary.device_ops:,} {noun} in {microseconds(summary.device_us)}"]
    times_us = {"copies": summary.copy_us, "busy": summary.busy_us, "gaps": summary.gap_us}
    parts += [f"{name} {microseconds(us)}" for name, us in times_us.items() if us]
    if summary.host:
        parts.append(f"{summary.host_ops:,} host ops in {microseconds(summary.host_us)}")
    return f"Whole range: {', '.join(parts)}."


def _shapes_and_ops(main: PhaseSummary) -> Iterator[str]:
    """Where shapes cover under half of the time, the largest ops take some of their rows."""
    whole_us = main.device_us or 1
    if 2 * sum(total.counted_us for total in main.by_class) >= whole_us:
        yield from table(tables.shape_rows(main, _SHAPES))
        return
    shown = sum(shape.time_us >= 0.01 * whole_us for shape in main.by_shape[: _OPS // 2])
    yield from table(tables.shape_rows(main, shown))
    yield from table(tables.total_rows("Op", main.by_op[: _OPS - shown], main.device_us))


def _parts(main: PhaseSummary) -> Iterator[str]:
    named_kinds = _mostly_named(main.by_kind, main)
    title, totals = ("By layer kind", main.by_kind) if named_kinds else ("By stage", main.by_stage)
    if _mostly_named(totals, main):
        yield _shares(title, totals[:_PARTS], main.device_us)
    if main.other and sum(total.time_us or 0 for total in main.other) >= 0.005 * (main.device_us or 0):
        yield _shares("In the class other", main.other[:3], main.device_us)


def _mostly_named(totals: Sequence[Total], main: PhaseSummary) -> bool:
    return sum(total.time_us or 0 for total in totals if total.name != "other") > 0.1 * (main.device_us or 0)


def _shares(title: str, totals: Sequence[Total], whole_us: float | None, longest: int = 30) -> str:
    """As many as fit on the line."""
    named = [f"{shortened(total.name, longest)} {tables.share(total.time_us, whole_us)}" for total in totals]
    while len(line := f"{title}: {', '.join(named)}") > WIDTH and len(named) > 1:
        named.pop()
    return line
