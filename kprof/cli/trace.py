"""`kprof trace`: the totals of one trace. It loads no numeric library."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from kprof.traces.summary import PhaseSummary, Total, TraceSummary

_ROWS = 12


def trace(
    file: Annotated[
        Path,
        typer.Argument(help="A Tenstorrent CSV or PyTorch profiler JSON, plain or gzipped, or its folder."),
    ],
    start: Annotated[str | None, typer.Option(metavar="SIGNPOST", help="Begin at this signpost.")] = None,
    end: Annotated[str | None, typer.Option(metavar="SIGNPOST", help="Stop at this signpost.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as one JSON object.")] = False,
) -> None:
    """Show where the device time of a trace goes."""
    from kprof.traces.formats import read_trace
    from kprof.traces.phases import split_phases
    from kprof.traces.totals import summarise_trace, trace_warnings

    read = read_trace(file, start, end)
    summary = summarise_trace(read, split_phases(read))
    warnings = list(trace_warnings(read, summary))
    if as_json:
        extras = {"evidence": "imported", "warnings": [asdict(warning) for warning in warnings]}
        print(json.dumps(asdict(summary) | extras, indent=1))
    else:
        encoding = sys.stdout.encoding
        print("\n".join(_lines(summary)).encode(encoding, "replace").decode(encoding))
    for warning in warnings:
        print(f"kprof: {warning.message}. {warning.next_step}", file=sys.stderr)


def _lines(summary: "TraceSummary") -> Iterator[str]:
    device = f" from {summary.device}" if summary.device else ""
    devices = f", {summary.devices} devices" if summary.devices > 1 else ""
    yield f"{summary.source_format} trace{device}{devices}. Times are imported, in us."
    rows = [["device ops", f"{summary.device_ops:,}", _us(summary.device_us)]]
    rows.append(["gaps", "", _us(summary.gap_us)])
    if summary.busy_us is not None:
        rows.append(["busy", "", _us(summary.busy_us)])
    rows.append(["host ops", f"{summary.host_ops:,}", _us(summary.host_us)])
    yield from _table(["whole range", "count", "time"], rows)
    yield from _totals("op", summary.by_op, summary.device_us)
    yield from _totals("copy", summary.copies, None)
    if len(summary.phases) > 1 or summary.phases[0].runs > 1:
        header = ["phase (median run)", "runs", "ops", "labelled", "device time", "gaps"]
        yield from _table(header, [_phase_row(phase) for phase in summary.phases])
    main = summary.main_phase
    if main.labelled_ops:
        for title, totals in (("stage", main.by_stage), ("layer kind", main.by_kind)):
            if [total.name for total in totals] != ["other"]:
                yield from _totals(f"{title} in {main.phase}", totals, main.device_us)


def _phase_row(phase: "PhaseSummary") -> list[str]:
    counts = [f"{count:,}" for count in (phase.runs, phase.device_ops, phase.labelled_ops)]
    return [phase.phase, *counts, _us(phase.device_us), _us(phase.gap_us)]


def _totals(title: str, totals: Sequence["Total"], whole_us: float | None) -> Iterator[str]:
    rows = [
        [total.name, f"{total.count:,}", _us(total.time_us)]
        + ([f"{total.time_us / whole_us:.1%}" if total.time_us is not None else "-"] if whole_us else [])
        for total in totals[:_ROWS]
    ]
    if rows:
        largest = f" (largest {_ROWS})" if len(totals) > _ROWS else ""
        yield from _table([title + largest, "count", "time", "share"][: len(rows[0])], rows)


def _table(header: list[str], rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    yield ""
    for name, *figures in (header, *rows):
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])


def _us(us: float | None) -> str:
    return "-" if us is None else f"{us:,.3f}"
