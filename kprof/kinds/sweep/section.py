"""The report's section for a sweep."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from kprof.kinds.sweep.experiment import shape_sweeps, shapes_section
from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.final import DEFAULT, FINALISTS, not_slower
from kprof.kinds.sweep.findings import findings, limit_cost
from kprof.kinds.sweep.paste import offered, triton_configs
from kprof.kinds.sweep.script_section import script_section
from kprof.kinds.sweep.tuned_section import tuned_file_section
from kprof.records.rates import rate
from kprof.records.run import JobView
from kprof.report import charts
from kprof.report.formatting import UNKNOWN, count, duration, number, percent, scaled, size, times
from kprof.report.grouping import grouped
from kprof.report.parts import Chart, CodeBlock, Part, Section, Table, Tile
from kprof.report.timed import rate_tiles, timings_table
from kprof.tuning.configs import ConfigRow, config_label

_MAX_ROWS = 300
_MAX_HEATMAPS = 3
_ORDER = ("wrong", "failed", "measured", "verified", "fits", "rejected")
_SCREENING = {
    "early": "by Triton's compiler, stopped once memory is laid out",
    "full": "by compiling each config in full",
    "none": "not at all: no Triton kernel was seen in a dry run of the launch",
}


def section(job: JobView[SweepFacts]) -> Section:
    facts = job.facts
    if facts.launches is not None:
        return script_section(job)
    shapes, tuned, top = shapes_section(job), tuned_file_section(job), facts.finalists()[:FINALISTS]
    funnel = charts.bars({"": [charts.Bar(step, left, count(left)) for step, left in _funnel(facts).items()]})
    blocks: list[Part] = [
        *shapes.blocks,
        *([_top_table(job, facts, top)] if top else []),
        Chart("Funnel", funnel, "Configs left after each step.", anchor=job.anchor("funnel")),
        *_heatmaps(facts),
        *([_limits_table(job, facts)] if len(facts.shared_limits) > 1 else []),
        timings_table(job),
        _configs_table(job, facts),
        _about_table(facts),
        *_autotune_lists(job, top),
        *tuned.blocks,
    ]
    found = [*findings(job, facts), *shapes.findings, *tuned.findings]
    return Section(found, list(_tiles(job, facts, top)), blocks, config_label(top[0].config) if top else None)


def _tiles(job: JobView[SweepFacts], facts: SweepFacts, top: list[ConfigRow]) -> Iterator[Tile]:
    target = facts.target
    built_for = f"modelled on {target.architecture}" if target.stand_in else target.architecture
    notes = [built_for, "" if target.present else "not present"]
    yield Tile("Target", target.name, ", ".join(filter(None, notes)))
    if facts.shared_limits:
        yield Tile("Shared memory per block", f"{facts.shared_limits[-1]:,} B")
        rejected = sum(row.outcome == "rejected" for row in facts.rows)
        yield Tile("Rejected", f"{rejected:,} of {len(facts.rows):,}", percent(rejected / len(facts.rows)))
    if not (top and (ms := top[0].final_ms)):
        yield Tile("Fastest", "not timed")
        return
    yield Tile("Fastest", duration(ms), f"{times(top[0].speedup)} the default" if top[0].speedup else "")
    yield from rate_tiles(rate(ms, facts.bytes, facts.flops, job.result.dtype, job.ceilings))


def _funnel(facts: SweepFacts) -> dict[str, int]:
    counts, whole = Counter(row.outcome for row in facts.rows), math.prod(map(len, facts.space.values()))
    steps = {"in the space": whole}
    if facts.valid_configs < whole:
        steps["meet the constraints"] = facts.valid_configs
    if len(facts.rows) < facts.valid_configs:
        steps["tried"] = len(facts.rows)
    if facts.screening != "none":
        steps["fit the GPU"] = sum(
            row.outcome != "rejected" and row.shared_bytes is not None for row in facts.rows
        )
    if facts.target.present:
        return steps | {"checked and timed": counts["measured"], "timed again": len(facts.finalists())}
    compiled = sum(row.registers is not None and row.outcome != "rejected" for row in facts.rows)
    return steps | {"compiled in full": compiled, "correct in interpreter": counts["verified"]}


def _heatmaps(facts: SweepFacts) -> Iterator[Chart]:
    fastest = min((row.median_ms for row in facts.rows if row.median_ms), default=None)

    def slowdown(rows: list[ConfigRow]) -> tuple[float | None, str]:
        best = min((row.median_ms for row in rows if row.median_ms), default=None)
        # The palest shade is three times the fastest config's time.
        return (math.log(best / fastest, 3), times(best / fastest)) if best and fastest else (None, UNKNOWN)

    def fit(rows: list[ConfigRow]) -> tuple[float | None, str]:
        fitting = sum(row.outcome not in ("rejected", "failed") for row in rows)
        return 1 - fitting / len(rows) if fitting else None, f"{fitting} of {len(rows)}"

    title, note = "Configs that fit", "Of those with these values. A stronger colour is more."
    if fastest:
        title = "Best time"
        note = "The best config with these values, against the fastest of all. A stronger colour is faster."
    varied: list[tuple[str, list[Any]]] = [item for item in facts.space.items() if len(item[1]) > 1]
    # An odd one out is paired with the first, or with nothing.
    varied += [varied[0] if len(varied) > 1 else ("", [None])] if len(varied) % 2 else []
    for axes in list(zip(varied[::2], varied[1::2], strict=True))[:_MAX_HEATMAPS]:
        groups = grouped(facts.rows, partial(_position, *axes))
        cells = {position: (slowdown if fastest else fit)(rows) for position, rows in groups.items()}
        names = " and ".join(name for name, _ in axes if name)
        yield Chart(f"{title}, by {names}", charts.heatmap(cells, *axes), note)


def _position(x: tuple[str, list[Any]], y: tuple[str, list[Any]], row: ConfigRow) -> tuple[int, int]:
    return x[1].index(row.config.get(x[0])), y[1].index(row.config.get(y[0]))


def _resources(facts: SweepFacts, row: ConfigRow) -> dict[str, str]:
    if facts.screening == "none":
        return {}
    share = None if row.shared_bytes is None else row.shared_bytes / facts.shared_limits[-1]
    occupancy = percent(row.occupancy) + (f" ({row.occupancy_limit})" if row.occupancy_limit else "")
    cells = {"Shared bytes": count(row.shared_bytes), "Of limit": percent(share)}
    cells |= {"Registers": count(row.registers), "Spilled bytes": count(row.spill_bytes)}
    return cells | {"Occupancy (limit)": occupancy}


def _varied(facts: SweepFacts, rows: Sequence[ConfigRow]) -> list[str]:
    """The parameters worth a column."""
    names = [key for key, values in facts.space.items() if any([r.config.get(key)] != values for r in rows)]
    return names or list(facts.space)


def _top_table(job: JobView[SweepFacts], facts: SweepFacts, top: list[ConfigRow]) -> Table:
    shared = Counter(row.rank for row in facts.finalists())
    ranked = [(f"{row.rank}{' (tie)' * (shared[row.rank] > 1)}", row) for row in top]
    if facts.default_row and facts.default_row.final_ms:
        default_is = not_slower(facts, job.result.timings).get(DEFAULT, "")
        remark = {"faster than": " (faster)", "as fast as": " (tie)"}.get(default_is, "")
        ranked.append((f"default{remark}", facts.default_row))
    varied = _varied(facts, [row for _, row in ranked])
    rows = []
    for rank, row in ranked:
        config = [str(row.config.get(name, UNKNOWN)) for name in varied]
        resources = _resources(facts, row).values()
        rows.append([rank, *config, duration(row.final_ms), times(row.speedup), *resources])
    note = "Timed again, interleaved, each after a cache flush. Configs that tie share a rank."
    columns = ("Rank", *varied, "Time", "Over default", *_resources(facts, top[0]))
    return Table("Fastest configs", columns, rows, note, job.anchor("top"))


def _limits_table(job: JobView[SweepFacts], facts: SweepFacts) -> Table:
    rows = []
    for limit in facts.shared_limits:
        fitting = sum(row.under(limit).outcome not in ("rejected", "failed") for row in facts.rows)
        rows.append([count(limit), f"{fitting:,} of {len(facts.rows):,}"])
        if facts.finalists():
            best = next(iter(facts.finalists(limit)), None)
            rows[-1] += [config_label(best.config), duration(best.final_ms)] if best else [UNKNOWN] * 2
            rows[-1].append(percent(limit_cost(facts, limit)))
    columns = ("Shared bytes allowed", "Configs that fit", "Fastest config", "Time", "Costs")[: len(rows[0])]
    return Table("What each limit costs", columns, rows, anchor=job.anchor("limits"), text_columns=3)


def _configs_table(job: JobView[SweepFacts], facts: SweepFacts) -> Table:
    ordered = sorted(
        facts.rows, key=lambda r: (_ORDER.index(r.outcome), r.median_ms or 0, r.shared_bytes or 0)
    )
    if len(ordered) > _MAX_ROWS:
        # The first of every outcome, so that a long list of one does not hide the others.
        outcomes = [[row for row in ordered if row.outcome == outcome] for outcome in _ORDER]
        ordered = [row for rows in outcomes for row in rows[: _MAX_ROWS // sum(map(bool, outcomes))]]
    timed, varied = facts.target.present, _varied(facts, ordered)
    rows = []
    for row in ordered:
        cells = [row.outcome, *(str(row.config[name]) for name in varied), *[number(row.median_ms)] * timed]
        rows.append([*cells, *_resources(facts, row).values(), _remark(row)])
    columns = ("Outcome", *varied, *["Median, ms"] * timed, *_resources(facts, ordered[0]), "Reason")
    note = "Registers, spills and occupancy need a full compile. " if facts.screening != "none" else ""
    if facts.target.stand_in:
        note = f"The figures are modelled: they are {facts.target.architecture}'s. Occupancy is not known. "
    total = len(facts.rows)
    title = "Every config" if len(rows) == total else f"{len(rows)} of the {total:,} configs"
    note += "`tables/sweeps.csv` has every row."
    return Table(title, columns, rows, note, job.anchor("configs"), len(columns), folded=True)


def _remark(row: ConfigRow) -> str:
    text = row.reason or ""
    if row.same_as:
        other = {name: value for name, value in row.same_as.items() if row.config.get(name) != value}
        text = f"same binary as with {config_label(other)}"
    return text


def _about_table(facts: SweepFacts) -> Table:
    target = facts.target
    rows = [
        ["Kernel", facts.kernel],
        ["Shape", config_label(facts.shape) if facts.shape else UNKNOWN],
        ["Space", "; ".join(f"{name} {', '.join(map(str, values))}" for name, values in facts.space.items())],
        ["Default config", config_label(facts.default)],
        ["Pruned", _SCREENING[facts.screening]],
        ["Output checked", facts.checked or "no"],
    ]
    if facts.flops or facts.bytes:
        rows.append(["Counted work", f"{scaled(facts.flops, 'FLOP')}, {size(facts.bytes)}"])
    if target.sms and target.bandwidth_gb_s:
        rows.append(["Data sheet", f"{target.sms} SMs, {target.bandwidth_gb_s:,.0f} GB/s"])
    return Table("Kernel and target", (), rows, text_columns=2, folded=True)


def _autotune_lists(job: JobView[SweepFacts], top: list[ConfigRow]) -> Iterator[CodeBlock]:
    fitting = [row for row in job.facts.rows if row.outcome in ("fits", "verified")]
    lists = {"Each shape's fastest": [one.finalists()[0] for one in shape_sweeps(job)], "The fastest": top}
    if not top and len(fitting) <= _MAX_ROWS:
        lists["Those that fit, unranked"] = fitting
    for title, rows in lists.items():
        if (rows := offered(rows, job.facts.rows)) and job.facts.screening != "none":
            code = triton_configs(rows, job.facts.autotuned, job.facts.kernel)
            yield CodeBlock(f"{title}, for triton.autotune", code)
