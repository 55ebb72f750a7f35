"""The report's section for a feed-forward job."""

from collections.abc import Iterator

from kprof.kinds.ffn.charts import ffn_charts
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
from kprof.report.figures import UNKNOWN, count, duration, interval, number, percent, size
from kprof.report.parts import Section, Table, Tile
from kprof.report.timed import timings_table

_RATE_COLUMNS = ("Bytes", "GB/s", "Of bandwidth")


def section(job: JobView[FfnFacts]) -> Section:
    facts = job.facts
    beside = beside_llm(job)
    blocks = [
        *ffn_charts(job),
        _stage_table(job, facts),
        _totals_table(job, facts),
        *beside.blocks,
        _gate_table(job, facts),
        _layer_table(job, facts),
        timings_table(job),
        _setup_table(job, facts),
    ]
    said, tiles = [*findings(job), *beside.findings], list(_tiles(job, facts))
    return Section(said, tiles, blocks, phase=model_timing(job.result).phase)


def _tiles(job: JobView[FfnFacts], facts: FfnFacts) -> Iterator[Tile]:
    whole, walk = model_timing(job.result), total_rate(graph_timing(job.result), job.ceilings)
    ms, layers = total_rate(whole, job.ceilings).ms, facts.layers
    yield Tile("FFN of the whole model", duration(ms), f"{whole.evidence}, {facts.model_layers} layers")
    yield Tile(
        "The FFN alone allows", f"{number(Rate.tokens_per_s_at(ms, facts.tokens))} tokens/s", whole.evidence
    )
    yield Tile("One layer", duration(walk.ms / len(layers)), f"mean of {len(layers)} timed")
    share = f"{percent(walk.bandwidth_share)} of the ceiling" if walk.bandwidth_share else ""
    yield Tile("Weights read at", f"{number(walk.gb_per_s)} GB/s", share)


def _rate_cells(rate: Rate) -> list[str]:
    return [size(rate.bytes), number(rate.gb_per_s), percent(rate.bandwidth_share)]


def _shape(stage: FfnStage) -> str:
    matrix = " \N{MULTIPLICATION SIGN} ".join(map(count, stage.shape[-2:]))
    return f"{stage.experts_read} of {stage.shape[0]} experts, {matrix}" if stage.experts_read else matrix


def _stage_table(job: JobView[FfnFacts], facts: FfnFacts) -> Table:
    rates = stage_rates(job.result, job.ceilings)
    total_ms = sum(found.total_ms for found in rates)
    rows = [
        [
            stage_name(found.first, facts),
            found.first.type,
            _shape(found.first),
            count(len(found.stages)),
            *map(duration, (found.summary.median, found.summary.p90, found.summary.p99)),
            percent(found.total_ms / total_ms),
            *_rate_cells(found.rate),
        ]
        for found in rates
    ]
    note = (
        "One call, over the samples of all layers that have this type and shape. Bytes are the weights read; "
        "an activation's are its inputs and output, which stay in the cache, so it has no ceiling. "
        f"p99 needs {P99_SAMPLES} samples."
    )
    if facts.top_k:
        note += (
            f" Each token goes to {facts.top_k} experts drawn evenly, and others in the next sample. "
            "The router and the weighted sum of the experts are not run."
        )
    columns = ("Stage", "Type", "Shape", "Layers", "Median", "p90", "p99", "Share", *_RATE_COLUMNS)
    return Table("Stages", columns, rows, note, job.anchor("stages"), text_columns=3)


def _totals_table(job: JobView[FfnFacts], facts: FfnFacts) -> Table:
    walk, whole = graph_timing(job.result), model_timing(job.result)
    named = [] if whole is walk else [(f"Timed layers: {as_ranges(facts.layers)}", walk)]
    rows = []
    for name, timing in [*named, (f"Whole model: {facts.model_layers} layers", whole)]:
        rate = total_rate(timing, job.ceilings)
        rows.append(
            [
                name,
                timing.evidence,
                duration(rate.ms),
                interval(timing.summary()) if timing is walk else UNKNOWN,
                *_rate_cells(rate),
                *(number(rate.tokens_per_s_at(ms, timing.tokens)) for ms in (rate.ms, rate.bandwidth_ms)),
            ]
        )
    note = (
        "The timed layers run in order as one graph. The stages, each timed as a graph of its own, add up to "
        f"{percent(coverage(job.result.spans))} of that. Tokens/s leave out attention and all else in a step."
    )
    if whole is not walk:
        note += " A layer that was not timed is given the time of those with the same types and shapes."
    columns = ("Evidence", "Time", "95% interval, ms", *_RATE_COLUMNS, "Tokens/s", "At the ceiling")
    return Table("FFN totals", ("Layers", *columns), rows, note, job.anchor("totals"), text_columns=2)


def _gate_table(job: JobView[FfnFacts], facts: FfnFacts) -> Table:
    gate, rows = facts.gate, []
    types = (
        s.type
        for s in facts.stages
        if (s.block, s.part) == (gate.block, gate.part) and s.layer in gate.layers
    )
    for found in gate_rates(job.result, job.ceilings):
        own = [duration(found.summary.median), *_rate_cells(found.rate)]
        if found.run.phase == GATE_GGML:
            rows.append([found.run.name, ", ".join(dict.fromkeys(types)), *own, *[UNKNOWN] * 4])
        else:
            saved = map(duration, (found.saved_per_layer_ms, found.saved_per_token_ms))
            speedup = number(found.speedup.median), interval(found.speedup)
            rows.append([found.run.name, "F32", *own, *speedup, *saved])
    note = (
        f"Per layer, over layers {as_ranges(gate.layers)}, interleaved, with the cache emptied before each "
        "sample. Dequantising is not timed. Speed-up and savings are against ggml, so a negative saving is a "
        f"loss. The saving per token is modelled: that of {gate.model_layers} layers, over the tokens."
    )
    for run in gate.runs:
        if run.reason:
            note += f" The {run.name} was not timed: {run.reason}."
        elif run.phase == GATE_ACCELERATOR:
            note += (
                " The accelerator holds the weights; its time includes sending inputs and fetching outputs."
            )
    columns = ("Median", *_RATE_COLUMNS, "Speed-up", "95% interval", "Saved per layer", "Saved per token")
    title = f"The {gate.part} matmul, dequantised to float32"
    return Table(title, ("Run by", "Type", *columns), rows, note, job.anchor("gate"), text_columns=2)


def _layer_table(job: JobView[FfnFacts], facts: FfnFacts) -> Table:
    rows = [
        [
            str(layer),
            ", ".join(
                f"{stage_name(s, facts)} {s.type}"
                for s in facts.stages
                if s.layer == layer and s.weight_bytes
            ),
            duration(rate.ms),
            *_rate_cells(rate),
        ]
        for layer, rate in layer_rates(job.result, job.ceilings).items()
    ]
    note = "The table `ffn` has every stage of every layer."
    columns = ("Layer", "Types", "Time", *_RATE_COLUMNS)
    return Table("Each layer", columns, rows, note, job.anchor("each-layer"), text_columns=2, folded=True)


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
        ["Weights gone through", size(facts.cycled_bytes)],
        ["Activation", f"{facts.activation}, {facts.activation_source}"],
        ["ggml", f"{build.version} (commit {build.commit}), from {build.path or 'ggml-python'}"],
        ["CPU features", ", ".join(build.features)],
        [
            "Check",
            f"within {error:.2g} of gguf.dequantize and numpy, relative ({facts.tolerance} allowed)",
        ],
    ]
    return Table("Weights and ggml", (), rows, text_columns=2, folded=True)
