"""The report's section for a diffusion model or a user's module: eager beside replay."""

import re
from collections.abc import Callable, Iterator

from kprof.kinds.replay.facts import ForwardPass, ReplayFacts, replay_ratio
from kprof.kinds.replay.findings import agreement, findings, forward_pass, main_timing, saving
from kprof.records.rates import grouped_rates
from kprof.records.run import JobView
from kprof.records.timing import REMAINDER, Span
from kprof.report.advice import by_kind
from kprof.report.colours import swatch
from kprof.report.formatting import count, duration, percent
from kprof.report.grouping import grouped
from kprof.report.parts import Part, Section, Swatch, Table, Tile
from kprof.report.timed import breakdown_table, standard_charts, timings_table
from kprof.traces.summary import EAGER, REPLAY

_MAX_ROWS = 40
_ITERATION = re.compile(r"(eval|solver)(\d+)\.?(.*)")


def section(job: JobView[ReplayFacts]) -> Section:
    facts = job.facts
    medians = {timing.phase: timing.median_ms for timing in job.result.timings}
    main = main_timing(job, facts)
    timings = sorted(job.result.timings, key=lambda timing: timing is not main)
    split = [timing for timing in timings if by_kind(job, timing.phase)]
    blocks: list[Part] = [*standard_charts(job, [timing.phase for timing in timings])]
    blocks += [breakdown_table(job, timing, folded=timing is not split[0], by_op=True) for timing in split]
    phases = [timing.phase for timing in split]
    if phases and facts.evaluations:
        blocks.append(_stage_table(job, phases, "Blocks, over all evaluations", _block, "stages"))
        blocks.append(_stage_table(job, phases, "Inside the blocks, by part and layer kind", _part, "parts"))
        blocks.append(_stage_table(job, phases, "Each resnet, attention and sampler", _member, "members"))
        title = "Evaluations and solver updates"
        blocks.append(_stage_table(job, phases, title, _iteration, "iterations", ranked=False))
    elif phases:
        if facts.forward:
            blocks.append(_stage_table(job, phases, "Layers", _layer, "layers"))
        blocks.append(_stage_table(job, phases, "Stages, by self time", lambda span: span.stage, "stages"))
    blocks += [_model_table(job, facts.forward)] if facts.forward else []
    blocks += [_ops_table(job), _replay_table(job, facts), timings_table(job)]
    return Section(list(findings(job, facts)), list(_tiles(job, facts, medians)), blocks, phase=main.phase)


def _tiles(job: JobView[ReplayFacts], facts: ReplayFacts, medians: dict[str, float]) -> Iterator[Tile]:
    for phase, ms in medians.items():
        each = f"{duration(ms / facts.evaluations)} a step" if facts.evaluations else ""
        yield Tile(phase.capitalize(), duration(ms), each)
    if ratio := replay_ratio(job.result.timings):
        yield Tile("Saved by replay", percent(1 - ratio.median), f"{saving(ratio)} round by round".strip())
    if facts.capture_ms is not None:
        yield Tile("Capture, once", duration(facts.capture_ms), facts.method)
        yield Tile("Replayed ops", count(facts.op_count))


def _model_table(job: JobView[ReplayFacts], forward: ForwardPass) -> Table:
    rows = [
        ["Timed", forward_pass(forward)],
        ["Inputs made from", f"{', '.join(forward.made_from)}, outside the timer"],
        ["Parameters", count(forward.parameters)],
    ]
    return Table("Model", (), rows, anchor=job.anchor("model"), text_columns=2)


def _replay_table(job: JobView[ReplayFacts], facts: ReplayFacts) -> Table:
    rows = [["Replay", f"{facts.method}: failed with {facts.failure}" if facts.failure else facts.method]]
    unit = "kernels" if facts.method == "CUDA graph" else "ops"
    counts = f"{count(facts.eager_op_count)} ops in eager, {count(facts.op_count)} {unit} in the replay"
    finite = ", ".join(f"{'' if ok else 'not '}finite in {phase}" for phase, ok in facts.finite.items())
    rows += [["Count", counts], ["Output", finite]]
    if facts.agreement:
        rows.append(["The replay's output", agreement(facts)])
    if facts.unlabelled or any(span.phase == REPLAY for span in job.result.spans):
        rows.append(["Labels", facts.unlabelled or f"taken from {EAGER} by position: the sequences match"])
    return Table("Capture", (), rows, anchor=job.anchor("capture"), text_columns=2)


def _iteration(span: Span) -> str | None:
    found = _ITERATION.fullmatch(span.stage)
    return found[1] + found[2] if found else None


def _block(span: Span) -> str:
    """`down_blocks.1` of `eval3.down_blocks.1.resnets.0.conv1`."""
    found = _ITERATION.fullmatch(span.stage)
    if not found or not found[3]:
        return {"eval": "(between the blocks)", "solver": "solver"}[found[1]] if found else span.stage
    first, *rest = found[3].split(".")
    return f"{first}.{rest[0]}" if rest and rest[0].isdigit() else first


def _member(span: Span) -> str:
    """`down_blocks.1.resnets.0` of `eval3.down_blocks.1.resnets.0.conv1`."""
    block = _block(span)
    below = re.search(rf"\.{re.escape(block)}(\.[^.]+(\.\d+)?)", span.stage)
    return block + below[1] if below and "block" in block else block


def _part(span: Span) -> str:
    """`resnets: conv` of the same."""
    inside = _member(span).removeprefix(_block(span))
    return f"{inside.split('.')[1] if inside else 'outside them'}: {span.layer_kind}"


def _layer(span: Span) -> str:
    """`encoder.layers.3` of `encoder.layers.3.fc1`. What is in no layer goes by its kind."""
    found = re.match(r".*?\.\d+(?=\.|$)", span.stage)
    return (
        found[0] if found else span.stage if span.stage == REMAINDER else f"outside them: {span.layer_kind}"
    )


def _stage_table(
    job: JobView[ReplayFacts],
    phases: list[str],
    title: str,
    key: Callable[[Span], str | None],
    anchor: str,
    ranked: bool = True,
) -> Table:
    times = [{name: rate.ms for name, rate in grouped_rates(job.result, p, key, {}).items()} for p in phases]
    totals = [sum(span.self_ms for span in job.result.spans if span.phase == phase) for phase in phases]
    names = list(dict.fromkeys(name for found in times for name in found))
    slowest = sorted(names, key=lambda name: (name == REMAINDER, -times[0].get(name, 0)))[:_MAX_ROWS]
    rows = [[name] for name in (slowest if ranked else names)]
    for found, total in zip(times, totals, strict=True):
        for row in rows:
            row += [duration(ms := found.get(row[0])), percent(None if ms is None else ms / total)]
    note = ""
    if len(rows) < len(names):
        note = f"The {len(rows)} slowest of {len(names):,}; the `breakdown` table has all."
    columns = ("Stage", *(column for phase in phases for column in (phase.capitalize(), "Share")))
    return Table(title, columns, rows, note, job.anchor(anchor), folded=not ranked)


def _ops_table(job: JobView[ReplayFacts]) -> Table:
    groups = grouped((op for op in job.result.ops if op.time_ms is not None), lambda o: (o.op, o.layer_kind))
    times = {key: sum(op.time_ms or 0 for op in ops) for key, ops in groups.items()}
    rows: list[list[str | Swatch]] = []
    for (name, kind), ms in sorted(times.items(), key=lambda item: -item[1])[: _MAX_ROWS // 2]:
        figures = count(len(groups[name, kind])), duration(ms), percent(ms / sum(times.values()))
        rows.append([name, swatch(kind) if kind else "", *figures])
    columns = ("Op", "Layer kind", "Count", "Time", "Share")
    note = "The `ops` table lists every op with its stage and shapes."
    return Table("Slowest replayed ops", columns, rows, note, text_columns=2, folded=True)
