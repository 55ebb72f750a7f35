"""The report's section for an estimate."""

from collections.abc import Iterator
from dataclasses import replace

from kprof.hardware.sheets import SHEETS
from kprof.kinds.estimate import tables
from kprof.kinds.estimate.facts import EstimateFacts
from kprof.kinds.estimate.findings import findings
from kprof.records.run import JobView
from kprof.report.colours import SERIES
from kprof.report.formatting import scaled, size
from kprof.report.parts import Chart, Part, Section, Swatch, Table, Tile
from kprof.report.throughput import throughput_chart

_MAX_CHARTS = 6


def section(job: JobView[EstimateFacts]) -> Section:
    facts = job.facts
    blocks: list[Part] = [
        *list(_charts(facts))[:_MAX_CHARTS],
        tables.SCOPE,
        *tables.notes(facts),
        replace(tables.steps_table(facts), anchor=job.anchor("steps")),
        replace(tables.memory_table(facts), anchor=job.anchor("memory")),
        tables.parts_table(facts),
        _sheets_table(facts),
    ]
    tiles = [Tile("Parameters", scaled(facts.parameters, "").replace("G", "B"), "of the language model")]
    return Section(list(findings(job)), tiles, blocks)


def _charts(facts: EstimateFacts) -> Iterator[Chart]:
    for context in facts.estimated[0].curves:
        fitting = [each for each in facts.estimated if each.curves[context]]
        for start in range(0, len(fitting), len(SERIES)):
            drawn = fitting[start : start + len(SERIES)]
            curves = [
                {batch: (1e3 / ms, 1e3 * batch / ms / each.tensor_parallel) for batch, ms in points.items()}
                for each in drawn
                for points in [each.curves[context]]
            ]
            yield Chart(
                f"Decode at context {context:,}, modelled",
                throughput_chart(curves),
                "The batch doubles from 1, at the right, up to the most that fits or 1,024.",
                [
                    Swatch(f"{each.label_in('decode')}, to batch {max(points):,}", colour)
                    for each, points, colour in zip(drawn, curves, SERIES, strict=False)
                ],
            )


def _sheets_table(facts: EstimateFacts) -> Table:
    sheets = [
        SHEETS[name] for name in dict.fromkeys(each.target for each in facts.estimated) if name in SHEETS
    ]
    rows = [
        {
            "GPU": sheet.title,
            "Source": sheet.source,
            "Not confirmed": ", ".join(sheet.unconfirmed),
            "Memory": size(sheet.memory_bytes),
            "Bandwidth": scaled(sheet.bytes_per_s, "B/s"),
            "Link": scaled(sheet.link_bytes_per_s, "B/s"),
        }
        | {name: scaled(sheet.flops_per_s.get(name), "FLOP/s") for name in ("float16", "fp8", "int8", "fp4")}
        for sheet in sheets
    ]
    return Table.of("Data sheets", rows, "Dense rates. A link's is one way.", text_columns=3, folded=True)
