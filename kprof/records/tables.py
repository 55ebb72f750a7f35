"""The tidy tables of `reports/tables/`. Every row starts with its experiment, its job and the job's axes."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping

from kprof.kinds import KINDS
from kprof.records.columns import column_names
from kprof.records.facts import Row
from kprof.records.ops import OP_COLUMNS
from kprof.records.rates import step_rate
from kprof.records.run import Entry, JobView, Run
from kprof.records.variants import VARIANT_COLUMNS, variant_rows
from kprof.redaction import printable

# The columns that kinds add go in place of `{}`.
_SHARED = {
    "jobs": "kind status reason result finished_at host device_name dtype_run {} compile_ms recompiles "
    "peak_method",
    "timings": "backend phase median_ms ci_low_ms ci_high_ms samples evidence "
    "mean_ms std_ms p10_ms p90_ms p99_ms tokens_per_s bytes flops gb_per_s bandwidth_share "
    "ceiling_tokens_per_s {} warnings processes",
    "breakdown": "backend phase stage layer_kind self_ms bytes flops evidence layer part",
    "ops": OP_COLUMNS,
    "variants": VARIANT_COLUMNS,
}
# A spreadsheet would run such text. With quotes before it, it is escaped too, so that escaping can be undone.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def table_columns() -> dict[str, str]:
    """Of every table: the shared ones, and each kind's own."""
    added: dict[str, list[str]] = {name: [] for name in _SHARED}
    for kind in KINDS.values():
        for name, columns in kind.facts().columns.items():
            added.setdefault(name, []).append(columns)
    return {name: _SHARED.get(name, "{}").format(" ".join(columns)) for name, columns in added.items()}


def table_files() -> list[str]:
    return [f"tables/{name}.csv" for name in table_columns()]


def table_texts(run: Run, jobs: Mapping[str, JobView]) -> Iterator[tuple[str, str]]:
    """Each table's file, and its text."""
    for file, (name, columns) in zip(table_files(), table_columns().items(), strict=True):
        rows = (
            {"experiment": entry.experiment, "job": entry.job, **entry.axes, **row}
            for entry in run.entries
            for row in _rows(name, entry, jobs.get(entry.job))
        )
        yield file, table_text(run, columns, rows)


def _rows(table: str, entry: Entry, job: JobView | None) -> Iterable[Row]:
    if table == "variants":
        return variant_rows(entry.variants)
    if not job:
        return [entry.model_dump()] if table == "jobs" else []
    result = job.result
    match table:
        case "jobs":
            row: Row = {
                "finished_at": result.finished_at,
                "host": result.host.name,
                "dtype_run": result.dtype,
            }
            row["device_name"] = result.device and result.device.name
            return [entry.model_dump() | row | job.facts.job_cells(job)]
        case "timings":
            return _timings(job)
        case "breakdown":
            return (
                {"backend": result.backend, **span.model_dump(exclude={"samples_ms"})}
                for span in result.spans
            )
        case "ops":
            return (op.model_dump() for op in result.ops)
    return job.facts.table_rows(job, table) if table in job.facts.columns else []


def _timings(job: JobView) -> Iterator[Row]:
    for timing in job.result.timings:
        summary, whole = timing.summary(), step_rate(job.result, timing, job.ceilings)
        yield {
            **timing.model_dump(include={"phase", "evidence", "bytes", "flops"}),
            "backend": job.result.backend,
            "median_ms": summary.median,
            "ci_low_ms": summary.low,
            "ci_high_ms": summary.high,
            "samples": summary.samples,
            "processes": timing.processes,
            "mean_ms": summary.mean,
            "std_ms": summary.std,
            "p10_ms": summary.p10,
            "p90_ms": summary.p90,
            "p99_ms": summary.p99,
            "tokens_per_s": whole.tokens_per_s_at(summary.median, timing.tokens),
            "gb_per_s": whole.gb_per_s,
            "bandwidth_share": whole.bandwidth_share,
            "ceiling_tokens_per_s": whole.tokens_per_s_at(whole.bandwidth_ms, timing.tokens),
            "warnings": " ".join(warning.code for warning in timing.warnings),
            **job.facts.timing_cells(job, timing),
        }


def table_text(run: Run, own_columns: str, rows: Iterable[Row]) -> str:
    axes = [axis for entry in run.entries for axis in entry.axes]
    columns = list(dict.fromkeys(["experiment", "job", *axes, *column_names(own_columns)]))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    value = printable(value) if isinstance(value, str) else value
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return float(f"{value:.9g}") if isinstance(value, float) else value


def unescaped(cell: str) -> str:
    """The text that a cell was written from."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
