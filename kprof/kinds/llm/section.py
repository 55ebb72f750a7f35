"""The report's section for a language-model job."""

from collections.abc import Iterator

from kprof.kinds.llm.across import CHARTED_JOBS, across, is_charted
from kprof.kinds.llm.causes import causes, evidence_rows
from kprof.kinds.llm.facts import LlmFacts, moe_rates, part_rate
from kprof.kinds.llm.findings import findings, is_random
from kprof.records.rates import step_rate
from kprof.records.run import JobView
from kprof.records.timing import Timing
from kprof.report.canvas import swatch
from kprof.report.figures import count, duration, number, percent, size
from kprof.report.parts import Chart, Section, Swatch, Table, Tile
from kprof.report.timed import RATE_COLUMNS, breakdown_table, rate_cells, standard_charts, timings_table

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
    timings = {timing.phase: timing for timing in job.result.timings}
    together, charted = across(job), is_charted(job)
    blocks: list[Table | Chart | str] = [*together.blocks]
    if charted:
        blocks += standard_charts(job, ["decode", "prefill"])
    else:
        blocks.append(f"Only {CHARTED_JOBS} jobs of a run get charts: the first of each experiment.")
    if any(timing.method == "chains" for timing in timings.values()):
        blocks.append("There is no per-layer view on MLX: all layers' blocks of one kind are timed together.")
    for phase in ("decode", "prefill"):
        if timings[phase].method:
            blocks.append(breakdown_table(job, timings[phase], folded=phase == "prefill"))
            blocks += _moe_table(job, timings[phase])
    blocks += [*_routing_table(job), timings_table(job), _model_table(job, facts)]
    lead, *others = findings(job, charted)
    said = [lead, *causes(job, facts), *others, *together.findings]
    return Section(said, list(_tiles(job, facts, timings)), blocks, phase="decode")


def _tiles(job: JobView[LlmFacts], facts: LlmFacts, timings: dict[str, Timing]) -> Iterator[Tile]:
    names = {"decode": "Decode", "decode_pipelined": "Decode, pipelined", "prefill": "Prefill"}
    for phase in (phase for phase in names if phase in timings):
        rate, tokens = step_rate(job.result, timings[phase], job.ceilings), timings[phase].tokens
        yield Tile(
            names[phase],
            f"{number(rate.tokens_per_s_at(rate.ms, tokens))} tokens/s",
            f"{duration(rate.ms)} a step",
        )
    decode = step_rate(job.result, timings["decode"], job.ceilings)
    if decode.bandwidth_share:
        yield Tile(
            "Bandwidth in decode",
            f"{number(decode.gb_per_s)} GB/s",
            f"{percent(decode.bandwidth_share)} of the ceiling",
        )
    yield Tile("Peak memory", size(facts.peak_bytes), f"weights {size(facts.weight_bytes)}")
    note = "with quantising" if job.result.settings["quantize"] else ""
    yield Tile("Load time", duration(facts.load_ms), "making random weights" if is_random(job) else note)


def _moe_table(job: JobView[LlmFacts], timing: Timing) -> Iterator[Table]:
    moe = moe_rates(job.result, timing, job.ceilings)
    if not moe or not moe.block:
        return
    rows: list[list[str | Swatch]] = []
    for parts, kind, name in _MOE_ROWS:
        if rate := part_rate(job.result, timing.phase, parts, job.ceilings):
            rows.append([swatch(kind, name), *rate_cells(rate, moe.block.ms)])
    difference = " The rest is a difference of two timings, so noise can make it negative."
    yield Table(
        f"Inside the MoE blocks in {timing.phase}",
        ("Part", *RATE_COLUMNS),
        [*rows, ["whole block", *rate_cells(moe.block, moe.block.ms)]],
        note="Shares are of the MoE blocks' time." + (difference if timing.method == "chains" else ""),
        folded=timing.phase == "prefill",
    )


def _routing_table(job: JobView[LlmFacts]) -> Iterator[Table]:
    rows = [
        [
            timing.phase,
            count(moe.routing.experts_read),
            size(moe.routing.bytes_per_expert),
            size(moe.expert_bytes_per_token),
            number(moe.block.gb_per_s if moe.block else None),
            number(moe.over_step.gb_per_s),
        ]
        for timing in reversed(job.result.timings)
        if (moe := moe_rates(job.result, timing, job.ceilings))
    ]
    if rows:
        yield Table(
            "Experts chosen by random weights" if is_random(job) else "Experts really chosen",
            (
                "Phase",
                "Experts read",
                "Bytes per expert",
                "Expert bytes per token",
                "GB/s in the MoE block",
                "Expert GB/s over the step",
            ),
            rows,
            note="Summed over all layers. An expert that several tokens chose is read once.",
            anchor=job.anchor("routing"),
        )


def _model_table(job: JobView[LlmFacts], facts: LlmFacts) -> Table:
    settings, sizes = job.result.settings, facts.architecture.model_dump(exclude_none=True)
    rows = [
        ["Model", settings["model"] + ", with random weights" * is_random(job)],
        ["Context and batch", f"{settings['context']:,} tokens, batch {settings['batch']}"],
        ["ModelSizes", ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in sizes.items())],
        ["Parameters", count(facts.parameters)],
        ["Weights", ", ".join(f"{size(total)} as {name}" for name, total in facts.weight_types.items())],
        ["Activations", str(job.result.dtype)],
        *([name.capitalize(), value] for name, value in facts.implementation.items()),
        [
            "Peak memory",
            f"{size(facts.peak_bytes)} in prefill and decode, {size(facts.load_peak_bytes)} in loading "
            f"({facts.peak_method})",
        ],
        *evidence_rows(job, facts),
    ]
    return Table("Model", (), rows, anchor=job.anchor("model"), text_columns=2, folded=True)
