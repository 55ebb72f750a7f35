"""The tidy tables of `reports/tables/`. Every row starts with its experiment, its job and the job's axes."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from kprof.kinds.ffn.table import FFN_COLUMNS, ffn_rows
from kprof.kinds.kernel.table import KERNEL_COLUMNS, kernel_rows
from kprof.kinds.llm.moe import moe_rates
from kprof.kinds.replay.facts import replay_ratio
from kprof.kinds.sweep.facts import SWEEP_COLUMNS
from kprof.records.machine import Ceiling
from kprof.records.ops import OP_COLUMNS
from kprof.records.rates import step_rate
from kprof.records.result import Result
from kprof.records.run import Entry, Run
from kprof.records.store import write_atomically

Row = dict[str, object]
Ceilings = Mapping[str, Ceiling]


@dataclass(frozen=True)
class Table:
    columns: str  # Separated by spaces.
    rows: Callable[[Entry, Result | None, Ceilings], Iterable[Row]]


def _jobs(entry: Entry, result: Result | None, ceilings: Ceilings) -> Iterator[Row]:
    row: Row = entry.model_dump()
    if result:
        row |= {"finished_at": result.finished_at, "host": result.host.name, "dtype_run": result.dtype}
        row["device_name"] = result.device and result.device.name
    if result and result.replay:
        ratio, agreement = replay_ratio(result.timings), result.replay.agreement
        row |= result.replay.model_dump(include={"capture_ms", "op_count"})
        row |= {"dispatch_share": ratio and 1 - ratio.median, "finite": all(result.replay.finite.values())}
        row |= {"replay_identical": agreement and agreement.identical}
    if result and result.llm:
        row |= result.llm.model_dump(include={"load_ms", "peak_bytes", "weight_bytes"})
    yield row


def _timings(entry: Entry, result: Result | None, ceilings: Ceilings) -> Iterator[Row]:
    if not result:
        return
    for timing in result.timings:
        summary, whole, moe = (
            timing.summary(),
            step_rate(result, timing, ceilings),
            moe_rates(result, timing, ceilings),
        )
        yield {
            **timing.model_dump(include={"phase", "evidence", "bytes", "flops"}),
            "backend": result.backend,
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
            "tokens_per_s": timing.tokens and timing.tokens / summary.median * 1e3,
            "gb_per_s": whole.gb_per_s,
            "bandwidth_share": whole.bandwidth_share,
            "ceiling_tokens_per_s": whole.tokens_per_s_at(whole.bandwidth_ms, timing.tokens),
            "bytes_per_expert": moe and moe.routing.bytes_per_expert,
            "expert_bytes_per_token": moe and moe.expert_bytes_per_token,
            "moe_gb_per_s": moe and moe.block and moe.block.gb_per_s,
            "warnings": " ".join(warning.code for warning in timing.warnings),
        }


def _breakdown(entry: Entry, result: Result | None, ceilings: Ceilings) -> Iterator[Row]:
    for span in result.spans if result else []:
        yield {"backend": result and result.backend, **span.model_dump(exclude={"samples_ms"})}


def _sweeps(entry: Entry, result: Result | None, ceilings: Ceilings) -> list[Row]:
    return result.sweep.table() if result and result.sweep else []


def _ops(entry: Entry, result: Result | None, ceilings: Ceilings) -> list[Row]:
    return [op.model_dump() for op in result.ops] if result else []


TABLES = {
    "jobs": Table(
        "kind status reason result finished_at host device_name dtype_run load_ms peak_bytes weight_bytes "
        "capture_ms op_count dispatch_share finite replay_identical",
        _jobs,
    ),
    "timings": Table(
        "backend phase median_ms ci_low_ms ci_high_ms samples evidence "
        "mean_ms std_ms p10_ms p90_ms p99_ms tokens_per_s bytes flops gb_per_s bandwidth_share "
        "ceiling_tokens_per_s bytes_per_expert expert_bytes_per_token moe_gb_per_s warnings "
        "processes",
        _timings,
    ),
    "breakdown": Table("backend phase stage layer_kind self_ms bytes flops evidence layer part", _breakdown),
    "ffn": Table(FFN_COLUMNS, ffn_rows),
    "sweeps": Table(SWEEP_COLUMNS, _sweeps),
    "ops": Table(OP_COLUMNS, _ops),
    "kernels": Table(KERNEL_COLUMNS, kernel_rows),
}


def table_paths(folder: Path) -> list[Path]:
    return [folder / "tables" / f"{name}.csv" for name in TABLES]


def write_tables(folder: Path, run: Run, results: Mapping[str, Result]) -> None:
    def rows(table: Table) -> Iterator[Row]:
        for entry in run.entries:
            result = results.get(entry.job)
            for row in table.rows(entry, result, run.ceilings(result, entry.machine)):
                yield {"experiment": entry.experiment, "job": entry.job, **entry.axes, **row}

    for path, table in zip(table_paths(folder), TABLES.values(), strict=True):
        write_table(path, run, table.columns, rows(table))


def write_table(path: Path, run: Run, own_columns: str, rows: Iterable[Row]) -> None:
    axes = [axis for entry in run.entries for axis in entry.axes]
    columns = list(dict.fromkeys(["experiment", "job", *axes, *own_columns.split()]))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    write_atomically(path, text.getvalue())


def _cell(value: object) -> object:
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"  # A spreadsheet would run it as a formula.
    return float(f"{value:.9g}") if isinstance(value, float) else value
