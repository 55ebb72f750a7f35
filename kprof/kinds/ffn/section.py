"""The report's section for a feed-forward job."""

from collections.abc import Iterator

from kprof.kinds.ffn.facts import GATE_ACCELERATOR, GATE_GGML, FfnFacts, FfnStage, as_ranges
from kprof.kinds.ffn.findings import findings, stage_name
from kprof.kinds.ffn.rates import (
    gate_rates,
    graph_timing,
    layer_rates,
    model_timing,
    stage_rates,
    total_rate,
)
from kprof.kinds.ffn.whole_step import beside_llm
from kprof.measure.breakdown import coverage
from kprof.records.rates import Rate
from kprof.records.run import JobView
from kprof.records.stats import P99_SAMPLES
from kprof.records.timing import Span
from kprof.report import charts
from kprof.report.colours import SERIES
from kprof.report.formatting import UNKNOWN, count, duration, interval, number, percent, size
from kprof.report.parts import Cells, Chart, Section, Swatch, Table, Tile
from kprof.report.timed import bandwidth_cells, layer_chart, rate_tiles, timings_table

_COLOURS = dict(zip(("gate", "up", "activation", "down", "gate_up"), SERIES, strict=False))
_GAIN_COLUMNS = ("Speed-up", "95% interval", "Saved per layer", "Saved per token")
_MAX_BARS = 12


def section(job: JobView[FfnFacts]) -> Section:
    facts = job.facts
    beside = beside_llm(job)
    blocks = [
        _bandwidth_chart(job),
        *layer_chart(job, "Each layer by stage", graph_timing(job.result).phase, _stage_swatch),
        _stage_table(job, facts),
        _totals_table(job, facts),
        *beside.blocks,
        _gate_table(job, facts),
        _layer_table(job, facts),
        timings_table(job),
        _setup_table(job, facts),
    ]
    found, tiles = [*findings(job), *beside.findings], list(_tiles(job, facts))
    return Section(found, tiles, blocks, phase=model_timing(job.result).phase)


def _tiles(job: JobView[FfnFacts], facts: FfnFacts) -> Iterator[Tile]:
    whole, graph = model_timing(job.result), total_rate(graph_timing(job.result), job.ceilings)
    ms, layers = total_rate(whole, job.ceilings).ms, facts.layers
    yield Tile("FFN of the whole model", duration(ms), f"{whole.evidence}, {facts.model_layers} layers")
    speed = f"{number(Rate.tokens_per_s_at(ms, facts.tokens))} tokens/s"
    yield Tile("The FFN alone allows", speed, whole.evidence)
    yield Tile("One layer", duration(graph.ms / len(layers)), f"mean of {len(layers)} timed")
    yield from rate_tiles(graph, ["Weights read at"])


def _stage_swatch(span: Span) -> Swatch:
    return Swatch(str(span.part), _COLOURS[str(span.part)])


def _bandwidth_chart(job: JobView[FfnFacts]) -> Chart:
    matmuls = [found for found in stage_rates(job.result, job.ceilings) if found.first.weight_bytes]
    bars = []
    for found in sorted(matmuls, key=lambda found: -found.total_ms)[:_MAX_BARS]:
        label, speed = f"{stage_name(found.first, job.facts)} {found.first.type}", found.rate.gb_per_s or 0
        bars.append(charts.Bar(label, speed, number(speed), _COLOURS[found.first.part]))
    note, limit = "The stage that takes most time comes first.", None
    if len(bars) < len(matmuls):
        note += f" The table has {len(matmuls) - len(bars)} more."
    if ceiling := job.ceilings.get("bandwidth"):
        limit = ceiling.per_second / 1e9
        note += f" The dashed line is the measured ceiling, {number(limit)} GB/s."
    return Chart("How fast each matmul reads its weights", charts.bars({"": bars}, "GB/s", limit), note)


def _shape(stage: FfnStage) -> str:
    matrix = " \N{MULTIPLICATION SIGN} ".join(map(count, stage.shape[-2:]))
    return f"{stage.experts_read} of {stage.shape[0]} experts, {matrix}" if stage.experts_read else matrix


def _stage_table(job: JobView[FfnFacts], facts: FfnFacts) -> Table:
    rates = stage_rates(job.result, job.ceilings)
    total_ms = sum(found.total_ms for found in rates)
    rows: list[Cells] = []
    for found in rates:
        stage, s = found.first, found.summary
        what = {"Stage": stage_name(stage, facts), "Type": stage.type, "Shape": _shape(stage)}
        times = {"Median": duration(s.median), "p90": duration(s.p90), "p99": duration(s.p99)}
        layers, share = count(len(found.stages)), percent(found.total_ms / total_ms)
        rows.append({**what, "Layers": layers, **times, "Share": share, **bandwidth_cells(found.rate)})
    note = (
        "One call, over the samples of all layers that have this type and shape. Bytes are the weights read; "
        "an activation's are its inputs and output, which stay in the cache, so it has no ceiling. "
        f"p99 needs {P99_SAMPLES} samples."
    )
    if facts.top_k:
        note += (
            f" Each token goes to {facts.top_k} experts, chosen uniformly and anew for each sample. "
            "The router and the weighted sum of the experts are not run."
        )
    return Table.of("Stages", rows, note, job.anchor("stages"), text_columns=3)


def _totals_table(job: JobView[FfnFacts], facts: FfnFacts) -> Table:
    graph, whole = graph_timing(job.result), model_timing(job.result)
    named = [] if whole is graph else [(f"Timed layers: {as_ranges(facts.layers)}", graph)]
    rows = []
    for name, timing in [*named, (f"Whole model: {facts.model_layers} layers", whole)]:
        rate = total_rate(timing, job.ceilings)
        row: Cells = {"Layers": name, "Evidence": timing.evidence, "Time": duration(rate.ms)}
        row["95% interval, ms"] = interval(timing.summary()) if timing is graph else UNKNOWN
        row |= bandwidth_cells(rate) | {"Tokens/s": number(rate.tokens_per_s_at(rate.ms, timing.tokens))}
        rows.append(row | {"At the ceiling": number(rate.tokens_per_s_at(rate.bandwidth_ms, timing.tokens))})
    note = (
        "The timed layers run in order as one graph. The stages, each timed as a graph of its own, add up to "
        f"{percent(coverage(job.result.spans))} of that. Tokens/s leave out attention and all else in a step."
    )
    if whole is not graph:
        note += " A layer that was not timed is given the time of those with the same types and shapes."
    return Table.of("FFN totals", rows, note, job.anchor("totals"), text_columns=2)


def _gate_table(job: JobView[FfnFacts], facts: FfnFacts) -> Table:
    gate, rows = facts.gate, []
    stages = [s for s in facts.stages if (s.block, s.part) == (gate.block, gate.part)]
    types = ", ".join(dict.fromkeys(stage.type for stage in stages if stage.layer in gate.layers))
    for found in gate_rates(job.result, job.ceilings):
        saved = map(duration, (found.saved_per_layer_ms, found.saved_per_token_ms))
        gains = [number(found.speedup.median), interval(found.speedup), *saved]
        stored, gains = (types, [UNKNOWN] * 4) if found.run.phase == GATE_GGML else ("F32", gains)
        row: Cells = {"Run by": found.run.name, "Type": stored, "Median": duration(found.summary.median)}
        rows.append(row | bandwidth_cells(found.rate) | dict(zip(_GAIN_COLUMNS, gains, strict=True)))
    note = (
        f"Per layer, over layers {as_ranges(gate.layers)}, interleaved, with the cache emptied before each "
        "sample. Dequantising is not timed. Speed-ups over ggml are taken round by round, so they can differ "
        "from the ratio of the medians. A saving is a difference of medians, and a negative one is a loss. "
        f"The saving per token is modelled: that of {gate.model_layers} layers, over the tokens."
    )
    for run in gate.runs:
        if run.reason:
            note += f" The {run.name} was not timed: {run.reason}."
        elif run.phase == GATE_ACCELERATOR:
            note += " The accelerator keeps the weights; its time includes copying inputs and outputs."
    title = f"The {gate.part} matmul, dequantised to float32"
    return Table.of(title, rows, note, job.anchor("gate"), text_columns=2)


def _layer_table(job: JobView[FfnFacts], facts: FfnFacts) -> Table:
    rows: list[Cells] = []
    for layer, rate in layer_rates(job.result, job.ceilings).items():
        matmuls = [stage for stage in facts.stages if stage.layer == layer and stage.weight_bytes]
        types = ", ".join(f"{stage_name(stage, facts)} {stage.type}" for stage in matmuls)
        rows.append({"Layer": str(layer), "Types": types, "Time": duration(rate.ms), **bandwidth_cells(rate)})
    note = "The table `ffn` has every stage of every layer."
    return Table.of("Each layer", rows, note, job.anchor("each-layer"), text_columns=2, folded=True)


def _setup_table(job: JobView[FfnFacts], facts: FfnFacts) -> Table:
    build, error = facts.ggml, max(stage.error or 0 for stage in facts.stages)
    layouts: dict[str, dict[str, None]] = {}
    for stage in facts.stages:
        if stage.layout:
            layouts.setdefault(stage.layout, {})[stage.type] = None
    rows = [
        ["Model", f"{job.result.settings['model']} ({facts.architecture})"],
        ["Weights", ", ".join(facts.files) or "quantised by kprof with ggml, without an importance matrix"],
        ["Weight layout", "; ".join(f"{name} for {', '.join(types)}" for name, types in layouts.items())],
        ["Timed weights, all experts", size(facts.cycled_bytes)],
        ["Activation", f"{facts.activation}, {facts.activation_source}"],
        ["ggml", f"{build.version} (commit {build.commit}), from {build.path or 'ggml-python'}"],
        ["CPU features", ", ".join(build.features)],
        ["Error against gguf.dequantize and numpy", f"{error:.2g}, relative ({facts.tolerance} allowed)"],
    ]
    return Table("Weights and ggml", (), rows, text_columns=2, folded=True)
