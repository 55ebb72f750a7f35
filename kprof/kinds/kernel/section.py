"""The report's section for a comparison of implementations."""

from collections.abc import Iterator
from dataclasses import replace

from kprof.kinds.kernel import charts as kernel_charts
from kprof.kinds.kernel.across import across
from kprof.kinds.kernel.facts import BASELINE, LAUNCH, TRITON, KernelFacts, ceiling_share, speedups
from kprof.kinds.kernel.findings import bounds, by_speed, findings
from kprof.kinds.sweep.findings import times
from kprof.records.rates import step_rate
from kprof.records.run import JobView
from kprof.report.figures import UNKNOWN, count, duration, number, percent, scaled, size
from kprof.report.parts import Chart, Section, Swatch, Table, Tile
from kprof.report.timed import timings_table
from kprof.tuning.configs import config_label


def section(job: JobView[KernelFacts]) -> Section:
    facts = job.facts
    colours = kernel_charts.colours(each.name for each in facts.implementations)
    summary, said = across(job)
    blocks: list[Table | Chart | str] = [_times_table(job, facts, colours)] if job.result.timings else []
    blocks += [*_untimed_table(job, facts), *_charts(job, colours), *_compiled_table(job, facts), *summary]
    if job.result.timings:
        blocks.append(replace(timings_table(job), folded=True))
    blocks.append(_about_table(job, facts))
    fastest = next((timing.phase for timing in by_speed(job)), None)
    return Section([*findings(job, facts), *said], list(_tiles(job, facts)), blocks, phase=fastest)


def _tiles(job: JobView[KernelFacts], facts: KernelFacts) -> Iterator[Tile]:
    if ordered := by_speed(job):
        best, rate = ordered[0], step_rate(job.result, ordered[0], job.ceilings)
        yield Tile("Fastest", best.phase, duration(rate.ms))
        if best.phase != BASELINE and (gain := speedups(job.result.timings).get(best.phase)):
            yield Tile("Speed-up", times(gain.median), f"over {BASELINE}")
        for label, amount, unit, share in (
            ("Bandwidth", rate.gb_per_s and rate.gb_per_s * 1e9, "B/s", rate.bandwidth_share),
            ("Compute", rate.flops_per_s, "FLOP/s", rate.matmul_share),
        ):
            if amount:
                yield Tile(label, scaled(amount, unit), f"{percent(share)} of the ceiling" if share else "")
    if facts.target and facts.compiled and facts.compiled.occupancy is not None:
        yield Tile(
            "Triton's occupancy", percent(facts.compiled.occupancy), f"compiled for {facts.target.name}"
        )


def _times_table(job: JobView[KernelFacts], facts: KernelFacts, colours: dict[str, str]) -> Table:
    gains, limit = speedups(job.result.timings), None
    rows: list[list[str | Swatch]] = []
    for timing in by_speed(job):
        summary, rate = timing.summary(), step_rate(job.result, timing, job.ceilings)
        gain, (share, limit) = gains.get(timing.phase), ceiling_share(rate)
        rows.append(
            [
                Swatch(timing.phase, colours[timing.phase]),
                *map(duration, (summary.median, summary.mean, summary.std)),
                "baseline" if timing.phase == BASELINE else times(gain.median if gain else None),
                bounds(gain) if gain and timing.phase != BASELINE else UNKNOWN,
                number(rate.gb_per_s),
                scaled(rate.flops_per_s, "FLOP/s"),
                percent(share),
            ]
        )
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
    note += "Every rate is of the same counted work, whatever more an implementation moves."
    if facts.clock == "events" and job.result.dtype == "float32" and facts.compiled:
        note += " In float32, Triton's tl.dot uses TF32 by default. PyTorch and the ceiling do not."
    ceiling = {"bandwidth": "Of bandwidth", "matmul": "Of matmul peak"}.get(limit or "", "Of ceiling")
    columns = ("Implementation", "Median", "Mean", "Std", "Speed-up", "95% interval", "GB/s", "FLOP/s")
    return Table("Right, and timed", (*columns, ceiling), rows, note, job.anchor("timed"))


def _untimed_table(job: JobView[KernelFacts], facts: KernelFacts) -> Iterator[Table]:
    timed = {timing.phase for timing in job.result.timings}
    rows = [
        [
            each.name,
            # With `repeats`, one that was measured here may not have been in every process.
            each.outcome.replace("_", "\N{NO-BREAK SPACE}").replace("measured", "unsteady"),
            (each.reason or UNKNOWN).replace("`", ""),
        ]
        for each in facts.implementations
        if each.name not in timed
    ]
    if rows:
        columns = ("Implementation", "Outcome", "Why")
        yield Table("Not timed", columns, rows, anchor=job.anchor("untimed"), text_columns=3)


def _charts(job: JobView[KernelFacts], colours: dict[str, str]) -> Iterator[Chart]:
    ordered, gains = by_speed(job), speedups(job.result.timings)
    if len(gains) > 1:
        svg = kernel_charts.speedups({t.phase: gains[t.phase] for t in ordered if t.phase in gains}, colours)
        yield Chart(
            f"Speed-up over {BASELINE}", svg, "Round by round, with the 95% interval. Longer is faster."
        )
    if ordered:
        rate = step_rate(job.result, ordered[0], job.ceilings)
        least_ms = max(rate.bandwidth_ms or 0, rate.matmul_ms or 0) or None
        note = "Each dot is a sample, and the bar is their median."
        note += " The dashed line is the time that the ceiling allows." * bool(least_ms)
        yield Chart("Samples", kernel_charts.samples(ordered, colours, least_ms), note)


def _compiled_table(job: JobView[KernelFacts], facts: KernelFacts) -> Iterator[Table]:
    row, target = facts.compiled, facts.target
    if not (row and target and row.shared_bytes is not None):
        return
    limit = f" ({row.occupancy_limit})" if row.occupancy_limit else ""
    figures = map(count, (row.shared_bytes, row.registers, row.spill_bytes))
    note = f"Read from the compiler, at {_shape(facts.full_shape)}."
    if target.stand_in:
        note += f" The figures are modelled: they are {target.architecture}'s. Occupancy is not known."
    yield Table(
        f"Triton, compiled for {target.name}",
        (_config_title(facts), "Shared bytes", "Registers", "Spilled bytes", "Occupancy (limit)"),
        [[config_label(facts.config), *figures, percent(row.occupancy) + limit]],
        note,
        job.anchor("compiled"),
    )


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
    rows.append(["Answers checked", checked])
    for timing in job.result.timings[:1]:
        source = "" if facts.bytes_from == "kernel" else " (each input and output once)"
        flops = f"{scaled(timing.flops, 'FLOP')}, " if timing.flops else ""
        rows.append(["Work, counted", f"{flops}{size(timing.bytes)}{source}"])
        rows.append(["Timed by", "device events" if facts.clock == "events" else "the host's clock"])
    return Table("What was compared", (), rows, anchor=job.anchor("about"), text_columns=2, folded=True)


def _config_title(facts: KernelFacts) -> str:
    return "The sweep's winner" if facts.tuned else "Default config"


def _shape(shape: dict[str, object]) -> str:
    return ", ".join(f"{key}={value}" for key, value in shape.items()) or "its only shape"
