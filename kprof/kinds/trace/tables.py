"""The tables of a trace that the terminal and the page share. A column that is all unknown is left out."""

from collections.abc import Sequence

from kprof.report.formatting import UNKNOWN, count, microseconds, percent, scaled, size
from kprof.traces.kernel_names import short_name
from kprof.traces.summary import MATRIX_CLASSES, PhaseSummary, ShapeTotal, Total, TraceSummary

Rows = list[dict[str, str]]


def share(part: float | None, whole: float | None) -> str:
    return percent(part / whole) if part is not None and whole else UNKNOWN


def class_rows(phase: PhaseSummary) -> Rows:
    rows = [
        _total_cells("Class", total.name, total, phase.device_us)
        | {"FLOPs": scaled(total.flops or None, "FLOP"), "Bytes": size(total.bytes)}
        | {"With shapes": share(total.counted_us or None, total.time_us)}
        | {"Could save": microseconds(total.saving_us)}
        for total in phase.by_class
    ]
    return _known(rows)


def shape_rows(phase: PhaseSummary, most: int) -> Rows:
    rows = [
        {"Shape": shape.name, "Type": shape.dtype or UNKNOWN, "Calls": count(shape.count)}
        | {"Time": microseconds(shape.time_us), "Share": share(shape.time_us, phase.device_us)}
        | {"Runs at": runs_at(shape), "Could save": microseconds(shape.saving_us)}
        for shape in phase.by_shape[:most]
    ]
    return _known(rows)


def runs_at(shape: ShapeTotal) -> str:
    if shape.roof_share:
        return f"{percent(shape.roof_share)} of {shape.bound}"
    if shape.ideal_us:
        return "above the roof"
    matrix = shape.op_class in MATRIX_CLASSES
    amount, unit = (shape.flops, "FLOP/s") if matrix else (shape.bytes, "B/s")
    return scaled(amount / shape.time_us * 1e6, unit) if shape.time_us else UNKNOWN


def phase_rows(summary: TraceSummary) -> Rows:
    rows = []
    for phase in summary.phases:
        spread = f"{microseconds(phase.p10_us)} to {microseconds(phase.p90_us)}" if phase.p10_us else UNKNOWN
        labelled = count(phase.labelled_ops) + (f" from {phase.labels_from}" if phase.labels_from else "")
        rows.append(
            {
                "Phase": phase.phase,
                "Runs": count(phase.runs),
                "Ops": count(phase.device_ops),
                "Labelled": labelled,
            }
            | {"Device time": microseconds(phase.device_us), "p10 to p90": spread}
            | {"Idle": microseconds(phase.gap_us if phase.idle_us is None else phase.idle_us)}
        )
    return _known(rows)


def idle_rows(summary: TraceSummary, most: int) -> Rows:
    return [
        {
            "While idle, the host ran": total.name,
            "Gaps": count(total.count),
            "Time": microseconds(total.time_us),
        }
        | {"Share": share(total.time_us, summary.gap_us)}
        for total in summary.idle[:most]
    ]


def rank_rows(summary: TraceSummary) -> Rows:
    slowest = summary.slowest_rank if _ranks_differ(summary) else None
    rows = [
        {
            "Rank": rank.name + " (slowest)" * (rank.name == slowest),
            "Ops": count(rank.device_ops),
        }
        | {"Compute": microseconds(rank.compute_us), "Communication": microseconds(rank.communication_us)}
        | {"Not hidden": microseconds(rank.exposed_us), "Waiting": microseconds(rank.wait_us)}
        for rank in summary.ranks
    ]
    return _known(rows)


def _ranks_differ(summary: TraceSummary) -> bool:
    """A rank with missing kernels or times would only look fast."""
    if summary.coverage < 1 or (summary.launch_coverage or 1) < 0.99:
        return False
    compute_us = [rank.compute_us for rank in summary.ranks] or [0]
    return any(rank.wait_us for rank in summary.ranks) or max(compute_us) > 1.02 * min(compute_us)


def total_rows(title: str, totals: Sequence[Total], whole_us: float | None) -> Rows:
    """Of ops or kernels, under their short names."""
    return [_total_cells(title, short_name(total.name), total, whole_us) for total in totals]


def _total_cells(title: str, name: str, total: Total, whole_us: float | None) -> dict[str, str]:
    time = {"Time": microseconds(total.time_us), "Share": share(total.time_us, whole_us)}
    return {title: name, "Ops": count(total.count), **time}


def _known(rows: Rows) -> Rows:
    columns = [name for name in (rows[0] if rows else ()) if any(row[name] != UNKNOWN for row in rows)]
    return [{name: row[name] for name in columns} for row in rows]
