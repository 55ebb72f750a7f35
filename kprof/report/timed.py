"""The tables and charts of timings and spans, for every kind that has them."""

from collections.abc import Iterator, Mapping

from kprof.measure.breakdown import coverage
from kprof.records.rates import Rate, grouped_rates, step_rate
from kprof.records.run import JobView
from kprof.records.stats import P99_SAMPLES
from kprof.records.timing import OTHER, Timing
from kprof.report import charts
from kprof.report.canvas import swatch
from kprof.report.figures import UNKNOWN, change, count, duration, interval, number, percent, scaled, size
from kprof.report.parts import Chart, Swatch, Table

RATE_COLUMNS = ("Time", "Share", "Bytes", "GB/s", "Of bandwidth", "FLOPs", "Of matmul peak")
_STOPPED = {"interval": "tight interval", "budget": "time budget", "count": "sample count"}


def by_kind(job: JobView, phase: str) -> dict[str, Rate]:
    """Slowest first, and `other` last."""
    rates = grouped_rates(job.result, phase, lambda span: span.layer_kind, job.ceilings)
    return dict(sorted(rates.items(), key=lambda item: (item[0] == OTHER, -item[1].ms)))


def rate_cells(rate: Rate, step_ms: float) -> list[str]:
    return [
        duration(rate.ms),
        percent(rate.ms / step_ms),
        size(rate.bytes or None),
        number(rate.gb_per_s),
        percent(rate.bandwidth_share),
        scaled(rate.flops or None, "FLOP"),
        percent(rate.matmul_share),
    ]


def timings_table(job: JobView) -> Table:
    rows, note = [], f"p99 needs {P99_SAMPLES} samples."
    if (processes := max((timing.processes for timing in job.result.timings), default=1)) > 1:
        note += f" The samples are of {processes} processes, and the interval covers the spread between them."
    for timing in job.result.timings:
        s = timing.summary()
        figures = [number(value) for value in (s.mean, s.std, s.p10, s.p90, s.p99)]
        rows.append(
            [
                timing.phase,
                timing.evidence,
                number(s.median),
                interval(s),
                *figures,
                count(s.samples),
                _STOPPED[timing.stopped_by] if timing.evidence == "measured" else UNKNOWN,
            ]
        )
    return Table(
        "Timings, in ms",
        (
            "Phase",
            "Evidence",
            "Median",
            "95% interval",
            "Mean",
            "Std",
            "p10",
            "p90",
            "p99",
            "Samples",
            "Stopped by",
        ),
        rows,
        note=note,
        anchor=job.anchor("timings"),
        text_columns=2,
    )


def breakdown_table(job: JobView, timing: Timing, folded: bool = False, by_op: bool = False) -> Table:
    """`by_op`: any module was taken apart, and bytes were counted for each op."""
    whole = step_rate(job.result, timing, job.ceilings)
    rows: list[list[str | Swatch]] = [
        [swatch(kind), *rate_cells(rate, whole.ms)] for kind, rate in by_kind(job, timing.phase).items()
    ]
    spans = [span for span in job.result.spans if span.phase == timing.phase]
    note = f"The layers add up to {percent(coverage(spans))} of the step timed by itself"
    if by_op:
        note += f", and all stages to {percent(coverage(spans, stages=True))}"
    note += "; other is the signed rest. "
    if any(span.part == "moe" for span in job.result.spans):
        note += "In a MoE layer, ffn is what the block does beside its router and experts. "
    if cost := timing.instrumented_ratio():
        note += f"Timing them changed the step by {change(cost)}. "
    if timing.method == "chains":
        note += "Each kind was timed as one chain over all layers, on inputs recorded from the step. "
    if timing.bytes:
        counted = "each op's inputs and outputs, even if cached" if by_op else "the tensors"
        note += f"Bytes and FLOPs are counted from {counted}, not read from hardware counters."
    return Table(
        f"Breakdown of {timing.phase}",
        ("Layer kind", *RATE_COLUMNS),
        [*rows, ["whole step", *rate_cells(whole, whole.ms)]],
        note=note,
        anchor=job.anchor(timing.phase),
        folded=folded,
    )


def standard_charts(job: JobView, phases: list[str]) -> Iterator[Chart]:
    """`phases` are those to draw, the most important first. A chart with nothing to show is left out."""
    rates = {phase: found for phase in phases if (found := by_kind(job, phase))}
    kinds = list(dict.fromkeys(kind for found in rates.values() for kind in found))
    if rates:
        yield Chart("Where the time goes", charts.shares(rates, kinds), anchor=job.anchor("shares"))
        yield from _layer_chart(job, next(iter(rates)))
    yield from _roofline(job, phases, rates)
    note = "In the order taken, with the median, its 95% interval and a histogram."
    yield Chart("Samples", charts.samples(job.result.timings), note)


def by_layer(job: JobView, phase: str) -> dict[tuple[int, str], Rate]:
    return grouped_rates(
        job.result, phase, lambda s: None if s.layer is None else (s.layer, s.layer_kind), job.ceilings
    )


def _layer_chart(job: JobView, phase: str) -> Iterator[Chart]:
    if times := by_layer(job, phase):
        legend = [swatch(kind) for kind in dict.fromkeys(kind for _, kind in times)]
        yield Chart(
            f"Each layer in {phase}", charts.layers(times), legend=legend, anchor=job.anchor("layers")
        )


def _roofline(job: JobView, phases: list[str], rates: Mapping[str, Mapping[str, Rate]]) -> Iterator[Chart]:
    bandwidth, matmul = job.ceilings.get("bandwidth"), job.ceilings.get(job.result.dtype or "")
    wholes = {t.phase: {"whole step": step_rate(job.result, t, job.ceilings)} for t in job.result.timings}
    points = {
        phase: usable
        for phase in phases
        if (usable := {k: r for k, r in rates.get(phase, wholes[phase]).items() if r.bytes and r.flops_per_s})
    }
    if bandwidth and matmul and points:
        marks = ", ".join(f"{sign} {phase}" for (_, sign), phase in zip(charts.MARKERS, points, strict=False))
        yield Chart(
            "Roofline",
            charts.roofline(points, bandwidth.per_second, matmul.per_second),
            f"{marks}. The roof is measured: {scaled(bandwidth.per_second, 'B/s')}, and "
            f"{scaled(matmul.per_second, 'FLOP/s')} in {matmul.dtype}.",
            [swatch(kind) for kind in dict.fromkeys(kind for found in points.values() for kind in found)],
        )
