"""The report's section for a language-model job."""

from collections.abc import Iterator
from dataclasses import replace

from kprof.kinds.llm.beside import beside_findings, beside_tables
from kprof.kinds.llm.causes import causes, evidence_rows
from kprof.kinds.llm.experiment import CHARTED_JOBS, experiment_section, is_charted
from kprof.kinds.llm.facts import HOST_WAIT, LlmFacts, moe_rates, part_rate
from kprof.kinds.llm.findings import findings, is_random
from kprof.records.rates import step_rate
from kprof.records.run import JobView
from kprof.records.timing import Timing
from kprof.report.colours import swatch
from kprof.report.formatting import count, duration, number, size
from kprof.report.parts import Cells, Part, Section, Table, Tile
from kprof.report.timed import breakdown_table, rate_cells, rate_tiles, standard_charts, timings_table

# Rows of the MoE table: the parts that each adds up, its colour and its name.
_EXPERTS = ("experts", "gate", "up", "down")
_MOE_ROWS = (
    (("router",), "router", "router"),
    (("shared_expert",), "shared_expert", "shared expert"),
    (_EXPERTS, "experts", "expert matmuls together"),
    *(((part,), "experts", f"of which {part}") for part in _EXPERTS[1:]),
    (("moe",), "ffn", "rest of the block"),
)


def section(job: JobView[LlmFacts]) -> Section:
    facts = job.facts
    timings = job.result.by_phase
    experiment, charted = experiment_section(job), is_charted(job)
    blocks: list[Part] = [*experiment.blocks]
    if charted:
        blocks += standard_charts(job, ["decode", "prefill"])
    else:
        blocks.append(f"Only {CHARTED_JOBS} jobs of a run get charts: the first of each experiment.")
    if any(timing.method == "chains" for timing in timings.values()):
        blocks.append("There is no per-layer view on MLX: all layers' blocks of one kind are timed together.")
    for phase in ("decode", "prefill"):
        if timings[phase].method:
            blocks.append(_breakdown_table(job, timings[phase]))
            blocks += _moe_table(job, timings[phase])
    blocks += [*beside_tables(job), _routing_table(job), timings_table(job), _model_table(job, facts)]
    lead, *others = findings(job, charted)
    found = [lead, *causes(job, facts), *beside_findings(job), *others, *experiment.findings]
    return Section(found, list(_tiles(job, facts, timings)), blocks, phase="decode")


def _tiles(job: JobView[LlmFacts], facts: LlmFacts, timings: dict[str, Timing]) -> Iterator[Tile]:
    single = "Decode, one step" if "decode_pipelined" in timings else "Decode"
    prefill = "Prefill, eager" if facts.deployment else "Prefill"
    names = {"decode_pipelined": "Decode, pipelined", "decode": single, "prefill": prefill}
    for phase in (phase for phase in names if phase in timings):
        rate, tokens = step_rate(job.result, timings[phase], job.ceilings), timings[phase].tokens
        speed = f"{number(rate.tokens_per_s_at(rate.ms, tokens))} tokens/s"
        yield Tile(names[phase], speed, f"{duration(rate.ms)} a step")
    yield from rate_tiles(step_rate(job.result, timings["decode"], job.ceilings), ["Bandwidth in decode"])
    yield Tile(
        "Peak memory", size(facts.peak_bytes), f"{facts.peak_method}; weights {size(facts.weight_bytes)}"
    )
    note = "with quantising" if job.result.settings["quantize"] else ""
    yield Tile("Load time", duration(facts.load_ms), "making random weights" if is_random(job) else note)
    if (made := facts.deployment) and made.compile_ms:
        yield Tile("Compile time", duration(made.compile_ms), "from torch's cache" * made.from_compile_cache)


def _breakdown_table(job: JobView[LlmFacts], timing: Timing) -> Table:
    table = breakdown_table(job, timing, folded=timing.phase == "prefill")
    if timing.method == "op_classes":
        note = (
            "The layers of this step cannot be told apart, so its own kernels are classed by name, and "
            "a fused one counts under one class. Attention's projections are under gemm. "
            "Bytes and FLOPs are known for the whole step only. "
        )
        note += table.note.replace("The layers add", "The classes add")
        table = replace(table, columns=("Op class", *table.columns[1:]), note=note)
    if any((span.phase, span.layer_kind) == (timing.phase, HOST_WAIT) for span in job.result.spans):
        note = (
            f"Times are those of the GPU's kernels in profiled steps. {HOST_WAIT} is the uninstrumented step "
            "less the time in which the GPU was busy, so it is what makes the parts add up. "
        )
        table = replace(table, note=note + table.note)
    return table


def _moe_table(job: JobView[LlmFacts], timing: Timing) -> Iterator[Table]:
    moe = moe_rates(job.result, timing, job.ceilings)
    if not moe or not moe.block:
        return
    rows: list[Cells] = []
    for parts, kind, name in _MOE_ROWS:
        if rate := part_rate(job.result, timing.phase, parts, job.ceilings):
            rows.append({"Part": swatch(kind, name), **rate_cells(rate, moe.block.ms)})
    rows.append({"Part": "whole block", **rate_cells(moe.block, moe.block.ms)})
    note = "Shares are of the MoE blocks' time."
    if timing.method == "chains":
        note += " The rest is a difference of two timings, so noise can make it negative."
    yield Table.of(f"Inside the MoE blocks in {timing.phase}", rows, note, folded=timing.phase == "prefill")


def _routing_table(job: JobView[LlmFacts]) -> Table:
    rows = [
        {
            "Phase": timing.phase,
            "Experts read": count(moe.routing.experts_read),
            "Bytes per expert": size(moe.routing.bytes_per_expert),
            "Expert bytes per token": size(moe.expert_bytes_per_token),
            "GB/s in the MoE block": number(moe.block.gb_per_s if moe.block else None),
            "Expert GB/s over the step": number(moe.over_step.gb_per_s),
        }
        for timing in reversed(job.result.timings)
        if (moe := moe_rates(job.result, timing, job.ceilings))
    ]
    title = "Experts chosen by random weights" if is_random(job) else "Experts chosen by the router"
    note = "Summed over all layers. An expert that several tokens chose is read once."
    return Table.of(title, rows, note, job.anchor("routing"))


def _model_table(job: JobView[LlmFacts], facts: LlmFacts) -> Table:
    settings, sizes = job.result.settings, facts.architecture.model_dump(exclude_none=True)
    peaks = f"{size(facts.peak_bytes)} in prefill and decode, {size(facts.load_peak_bytes)} in loading"
    rows = [
        ["Model", settings["model"] + ", with random weights" * is_random(job)],
        ["Context and batch", f"{settings['context']:,} tokens, batch {settings['batch']}"],
        ["Architecture", ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in sizes.items())],
        ["Parameters", count(facts.parameters)],
        ["Weights", ", ".join(f"{size(total)} as {name}" for name, total in facts.weight_types.items())],
        ["Activations", str(job.result.dtype)],
        *([name[0].upper() + name[1:], value] for name, value in facts.implementation.items()),
        ["Peak memory", f"{peaks} ({facts.peak_method})"],
        *evidence_rows(job, facts),
    ]
    return Table("Model", (), rows, anchor=job.anchor("model"), text_columns=2, folded=True)
