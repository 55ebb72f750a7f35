"""The report's section for a comparison of implementations."""

import itertools
from collections.abc import Iterator

from kprof.kinds.kernel.experiment import experiment_section
from kprof.kinds.kernel.facts import (
    BASELINE,
    COMPILED,
    LAUNCH,
    MLX,
    TRITON,
    KernelFacts,
    ceiling_share,
    speedups,
)
from kprof.kinds.kernel.findings import by_speed, findings
from kprof.records.rates import step_rate
from kprof.records.run import JobView
from kprof.report import charts
from kprof.report.advice import least_ms
from kprof.report.formatting import (
    UNKNOWN,
    count,
    duration,
    number,
    percent,
    ratio_range,
    scaled,
    size,
    times,
)
from kprof.report.parts import Chart, Part, Section, Swatch, Table, Tile
from kprof.report.timed import rate_tiles, timings_table
from kprof.tuning.configs import BEST, config_label

_COLOURS = {BASELINE: "#9aa0a6", BEST: "#56b4e9", COMPILED: "#0072b2", MLX: "#009e73"}
_COLOURS |= dict.fromkeys((TRITON, LAUNCH), "#d55e00")
_ALTERNATIVE_COLOURS = ("#cc79a7", "#e69f00", "#7b68c8", "#999933")


def section(job: JobView[KernelFacts]) -> Section:
    facts, experiment, spare = job.facts, experiment_section(job), itertools.cycle(_ALTERNATIVE_COLOURS)
    colours = {each.name: _COLOURS.get(each.name) or next(spare) for each in facts.implementations}
    blocks: list[Part] = [_times_table(job, facts, colours), _untimed_table(job, facts)]
    blocks += [*_charts(job, colours), *_compiled_table(job, facts), *experiment.blocks]
    blocks += [timings_table(job, folded=True), _about_table(job, facts)]
    fastest = next((timing.phase for timing in by_speed(job)), None)
    return Section([*findings(job, facts), *experiment.findings], list(_tiles(job, facts)), blocks, fastest)


def _tiles(job: JobView[KernelFacts], facts: KernelFacts) -> Iterator[Tile]:
    if ordered := by_speed(job):
        best, rate = ordered[0], step_rate(job.result, ordered[0], job.ceilings)
        yield Tile("Fastest", best.phase, duration(rate.ms))
        if best.phase != BASELINE and (gain := speedups(job.result.timings).get(best.phase)):
            yield Tile("Speed-up", times(gain.median), f"over {BASELINE}, round by round")
        yield from rate_tiles(rate)
    if facts.target and facts.compiled and (occupancy := facts.compiled.occupancy) is not None:
        yield Tile("Triton's occupancy", percent(occupancy), f"compiled for {facts.target.name}")


def _times_table(job: JobView[KernelFacts], facts: KernelFacts, colours: dict[str, str]) -> Table:
    gains, limit = speedups(job.result.timings), None
    rows: list[list[str | Swatch]] = []
    for timing in by_speed(job):
        summary, rate = timing.summary(), step_rate(job.result, timing, job.ceilings)
        gain, (share, limit) = gains.get(timing.phase), ceiling_share(rate)
        speedup = [times(gain.median), ratio_range(gain.low, gain.high)] if gain else [UNKNOWN] * 2
        speedup = ["baseline", UNKNOWN] if timing.phase == BASELINE else speedup
        spread = map(duration, (summary.median, summary.mean, summary.std))
        rates = number(rate.gb_per_s), scaled(rate.flops_per_s, "FLOP/s"), percent(share)
        rows.append([Swatch(timing.phase, colours[timing.phase]), *spread, *speedup, *rates])
    device = job.result.device.name if job.result.device else "the device"
    note = f"On {device}, at {_shape(facts.shape)}. "
    if smaller := {key: v for key, v in facts.full_shape.items() if facts.shape.get(key) != v}:
        note += f"A GPU would be timed at {_shape(smaller)}. "
    elif "dtype" not in facts.shape and job.result.dtype:
        note += f"The inputs are {job.result.dtype}. "
    note += "Samples are interleaved, and each " + (
        "follows a cache flush. "
        if facts.cache == "cold"
        else "follows an untimed run, so data in the cache can take a rate past the ceiling. "
    )
    note += "Speed-ups are taken round by round, so they can differ from the ratio of the medians. "
    note += "All rates use the same bytes and FLOPs, even where an implementation moves more."
    if facts.clock == "events" and job.result.dtype == "float32" and facts.compiled:
        note += " In float32, Triton's tl.dot uses TF32 by default. PyTorch and the ceiling do not."
    ceiling = {"bandwidth": "Of bandwidth", "matmul": "Of matmul peak"}.get(limit or "", "Of ceiling")
    columns = ("Implementation", "Median", "Mean", "Std", "Speed-up", "95% interval", "GB/s", "FLOP/s")
    return Table("Checked and timed", (*columns, ceiling), rows, note, job.anchor("timed"))


def _untimed_table(job: JobView[KernelFacts], facts: KernelFacts) -> Table:
    timed = {timing.phase for timing in job.result.timings}
    rows = [
        [
            each.name,
            # With `repeats`, one that was measured here may not have been in every process.
            each.outcome.replace("_", " ").replace("measured", "unsteady"),
            (each.reason or UNKNOWN).replace("`", ""),
        ]
        for each in facts.implementations
        if each.name not in timed
    ]
    return Table("Not timed", ("Implementation", "Outcome", "Why"), rows, "", job.anchor("untimed"), 3)


def _charts(job: JobView[KernelFacts], colours: dict[str, str]) -> Iterator[Chart]:
    ordered, bars = by_speed(job), []
    for name, gain in speedups(ordered).items():
        low = None if name == BASELINE else gain.low
        bars.append(charts.Bar(name, gain.median, times(gain.median), colours[name], low, gain.high))
    if len(bars) > 1:
        svg = charts.bars({"": bars}, "times the baseline's speed", compact=True)
        yield Chart(f"Speed-up over {BASELINE}", svg, "Round by round, with 95% intervals. Longer is faster.")
    if ordered:
        limit_ms = least_ms(step_rate(job.result, ordered[0], job.ceilings))
        note = "Each dot is a sample, and the bar is their median."
        note += " The dashed line is the time that the ceiling allows." * bool(limit_ms)
        rows = [(timing.phase, timing.samples_ms, colours[timing.phase]) for timing in ordered]
        yield Chart("Samples", charts.strips(rows, "ms", limit_ms), note)


def _compiled_table(job: JobView[KernelFacts], facts: KernelFacts) -> Iterator[Table]:
    row, target = facts.compiled, facts.target
    if not (row and target and row.shared_bytes is not None):
        return
    limit = f" ({row.occupancy_limit})" if row.occupancy_limit else ""
    figures = map(count, (row.shared_bytes, row.registers, row.spill_bytes))
    note = f"Read from the compiler, at {_shape(facts.full_shape)}."
    if target.stand_in:
        note += f" The figures are modelled: they are {target.architecture}'s. Occupancy is not known."
    columns = (_config_title(facts), "Shared bytes", "Registers", "Spilled bytes", "Occupancy (limit)")
    cells = [config_label(facts.config), *figures, percent(row.occupancy) + limit]
    yield Table(f"Triton, compiled for {target.name}", columns, [cells], note, job.anchor("compiled"))


def _about_table(job: JobView[KernelFacts], facts: KernelFacts) -> Table:
    rows = [["Kernel", facts.kernel]]
    for each in facts.implementations:
        form = each.form
        if each.name in (TRITON, LAUNCH):
            form = f"{_config_title(facts)}: {config_label(facts.config)}"
        if text := " ".join(filter(None, [form, each.reason if each.outcome == "measured" else None])):
            rows.append([each.name, text.replace("`", "")])
    exact = "" if any(warning.code == "not_float64" for warning in job.result.warnings) else " in float64"
    checked = f"against the reference{exact}, at the shape that is timed"
    if facts.check_shape is not None:
        checked = f"against the reference{exact} at {_shape(facts.check_shape)}, and again at the shape timed"
    rows.append(["Output checked", checked])
    for timing in job.result.timings[:1]:
        source = "" if facts.bytes_from == "kernel" else " (each input and output once)"
        flops = f"{scaled(timing.flops, 'FLOP')}, " if timing.flops else ""
        rows.append(["Counted work", f"{flops}{size(timing.bytes)}{source}"])
        rows.append(["Timed by", "device events" if facts.clock == "events" else "the host's clock"])
    return Table("What was compared", (), rows, anchor=job.anchor("about"), text_columns=2, folded=True)


def _config_title(facts: KernelFacts) -> str:
    return "The sweep's winner" if facts.tuned else "Default config"


def _shape(shape: dict[str, object]) -> str:
    return ", ".join(f"{key}={value}" for key, value in shape.items()) or "its only shape"
