"""The tables and charts of timings and spans, for every kind that has them."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from markupsafe import Markup

from kprof.measure.breakdown import coverage
from kprof.records.rates import Rate, grouped_rates, step_rate
from kprof.records.run import JobView
from kprof.records.stats import P99_SAMPLES
from kprof.records.timing import Span, Timing
from kprof.report import charts
from kprof.report.advice import by_kind
from kprof.report.colours import layer_colour, swatch
from kprof.report.formatting import UNKNOWN, change, count, duration, interval, number, percent, scaled, size
from kprof.report.grouping import grouped
from kprof.report.parts import Cells, Chart, Swatch, Table, Tile

_STOPPED = {"interval": "tight interval", "budget": "time budget", "count": "sample count"}


def bandwidth_cells(rate: Rate) -> Cells:
    share = percent(rate.bandwidth_share)
    return {"Bytes": size(rate.bytes or None), "GB/s": number(rate.gb_per_s), "Of bandwidth": share}


def rate_cells(rate: Rate, step_ms: float) -> Cells:
    time = {"Time": duration(rate.ms), "Share": percent(rate.ms / step_ms)}
    compute = {"FLOPs": scaled(rate.flops or None, "FLOP"), "Of matmul peak": percent(rate.matmul_share)}
    return {**time, **bandwidth_cells(rate), **compute}


def rate_tiles(rate: Rate, labels: Sequence[str] = ("Bandwidth", "Compute")) -> Iterator[Tile]:
    """With one label, there is a tile of the bandwidth only."""
    bandwidth = rate.gb_per_s and rate.gb_per_s * 1e9, "B/s", rate.bandwidth_share
    compute = rate.flops_per_s, "FLOP/s", rate.matmul_share
    for label, (amount, unit, share) in zip(labels, (bandwidth, compute), strict=False):
        if amount:
            yield Tile(label, scaled(amount, unit), f"{percent(share)} of the ceiling" if share else "")


def timings_table(job: JobView, folded: bool = False) -> Table:
    rows, note = [], f"p99 needs {P99_SAMPLES} samples."
    if (processes := max((timing.processes for timing in job.result.timings), default=1)) > 1:
        note += f" The samples are of {processes} processes, and the interval covers the spread between them."
    for timing in job.result.timings:
        s = timing.summary()
        spread = {"Mean": s.mean, "Std": s.std, "p10": s.p10, "p90": s.p90, "p99": s.p99}
        row = {"Phase": timing.phase, "Evidence": timing.evidence, "Median": number(s.median)}
        row |= {"95% interval": interval(s), **{name: number(value) for name, value in spread.items()}}
        if timing.tokens:
            row["Tokens/s"] = number(Rate.tokens_per_s_at(s.median, timing.tokens))
        stopped = _STOPPED[timing.stopped_by] if timing.evidence == "measured" else UNKNOWN
        rows.append(row | {"Samples": count(s.samples), "Stopped by": stopped})
    return Table.of("Timings, in ms", rows, note, job.anchor("timings"), text_columns=2, folded=folded)


def breakdown_table(job: JobView, timing: Timing, folded: bool = False, by_op: bool = False) -> Table:
    """`by_op`: every module was timed, and bytes were counted for each op."""
    whole = step_rate(job.result, timing, job.ceilings)
    kinds = by_kind(job, timing.phase).items()
    rows: list[Cells] = [{"Layer kind": swatch(kind), **rate_cells(rate, whole.ms)} for kind, rate in kinds]
    rows.append({"Layer kind": "whole step", **rate_cells(whole, whole.ms)})
    spans = [span for span in job.result.spans if span.phase == timing.phase]
    note = _tokens_note(whole, timing)
    note += f"The layers add up to {percent(coverage(spans))} of the uninstrumented step"
    if by_op:
        note += f", and all stages to {percent(coverage(spans, stages=True))}"
    note += "; other is the remainder, and can be negative. "
    if any(span.part == "moe" for span in job.result.spans):
        note += "In a MoE layer, ffn is what the block does beside its router and experts. "
    if cost := timing.instrumented_ratio():
        note += f"Timing them changed the step by {change(cost)}. "
    if timing.method == "chains":
        note += "Each layer kind was timed over all layers at once, on inputs recorded from the step. "
        note += "The copies that make each block wait for the one before were timed alone, and taken off. "
    if timing.bytes:
        counted = "each op's inputs and outputs, even if cached" if by_op else "the tensors"
        note += f"Bytes and FLOPs are counted from {counted}, not read from hardware counters."
    return Table.of(f"Breakdown of {timing.phase}", rows, note, job.anchor(timing.phase), folded=folded)


def _tokens_note(whole: Rate, timing: Timing) -> str:
    """Findings speak of tokens/s, and the rows of a breakdown do not."""
    if not timing.tokens:
        return ""
    text = f"The whole step is {number(whole.tokens_per_s_at(whole.ms, timing.tokens))} tokens/s"
    if allowed := whole.tokens_per_s_at(whole.bandwidth_ms, timing.tokens):
        text += f", and would be {number(allowed)} at the bandwidth ceiling"
    return f"{text}. "


def standard_charts(job: JobView, phases: list[str]) -> Iterator[Chart]:
    """`phases` are those to draw, the most important first. A chart with nothing to show is left out."""
    rates = {phase: found for phase in phases if (found := by_kind(job, phase))}
    if rates:
        times_ms = {phase: {kind: r.ms for kind, r in found.items()} for phase, found in rates.items()}
        yield Chart("Where the time goes", share_bars(times_ms), anchor=job.anchor("shares"))
        first = next(iter(rates))
        yield from layer_chart(job, f"Each layer in {first}", first, lambda span: swatch(span.layer_kind))
    yield from _roofline(job, phases, rates)
    note = "In the order taken, with the median, its 95% interval and a histogram."
    yield samples_chart(job.result.timings, note)


def share_bars(
    phases_ms: Mapping[str, Mapping[str, float]], colour: Callable[[str], str] = layer_colour
) -> Markup:
    """Each name's share of each phase."""
    panels = {}
    for phase, times_ms in phases_ms.items():
        total = sum(times_ms.values())
        panels[f"{phase}, {duration(total)}"] = [
            charts.Bar(name, ms / total, percent(ms / total), colour(name)) for name, ms in times_ms.items()
        ]
    return charts.bars(panels, "%")


def samples_chart(timings: Sequence[Timing], note: str) -> Chart:
    rows = [(timing.phase, timing.samples_ms, timing.summary()) for timing in timings]
    return Chart("Samples", charts.samples(rows, "ms"), note)


def layer_chart(job: JobView, title: str, phase: str, series: Callable[[Span], Swatch]) -> Iterator[Chart]:
    times = grouped_rates(job.result, phase, lambda s: None if s.layer is None else (series(s), s.layer), {})
    if stacks := grouped(times, lambda key: key[0]):
        heights = [(name.colour, {key[1]: times[key].ms for key in keys}) for name, keys in stacks.items()]
        yield Chart(title, charts.stacked_bars(heights, "layer", "ms"), "", [*stacks], job.anchor("layers"))


def _roofline(job: JobView, phases: list[str], rates: Mapping[str, Mapping[str, Rate]]) -> Iterator[Chart]:
    bandwidth, matmul = job.ceilings.get("bandwidth"), job.ceilings.get(job.result.dtype or "")
    wholes = {t.phase: {"whole step": step_rate(job.result, t, job.ceilings)} for t in job.result.timings}
    points: dict[str, list[tuple[float, float, str]]] = {}
    legend = {}
    for phase in phases:
        counted = any(r.bytes for r in rates.get(phase, {}).values())
        for kind, r in (rates if counted else wholes)[phase].items():
            if r.flops and r.bytes and r.flops_per_s:
                legend[kind] = swatch(kind)
                point = r.flops / r.bytes, r.flops_per_s / 1e9, layer_colour(kind)
                points.setdefault(phase, []).append(point)
    if bandwidth and matmul and points:
        signs = ", ".join(f"{sign} {phase}" for sign, phase in zip(charts.MARKER_SIGNS, points, strict=False))
        roof = f"{scaled(bandwidth.per_second, 'B/s')}, and {scaled(matmul.per_second, 'FLOP/s')}"
        svg = charts.roofline([*points.values()], bandwidth.per_second / 1e9, matmul.per_second / 1e9)
        note = f"{signs}. The roof is measured: {roof} in {matmul.dtype}."
        yield Chart("Roofline", svg, note, [*legend.values()])
