"""The report's section for a sweep of a script."""

from collections.abc import Iterator

from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.tuned_section import winners_blocks
from kprof.records.run import JobView
from kprof.report.formatting import UNKNOWN, count, duration, percent, plural
from kprof.report.parts import Finding, Part, Section, Table, Tile
from kprof.tuning.configs import config_label
from kprof.tuning.launches import ScriptLaunch

_MAX_ROWS, _MAX_FINDINGS = 300, 3


def script_section(job: JobView[SweepFacts]) -> Section:
    facts, launches = job.facts, job.facts.launches or []
    limit = facts.shared_limits[-1]
    fitting = sum(launch.runs(limit) for launch in launches)
    tiles = [
        Tile("Target", facts.target.name, str(facts.target.architecture)),
        Tile("Shared memory per block", f"{limit:,} B"),
        Tile("Launches that fit", f"{fitting:,} of {len(launches):,}"),
    ]
    blocks: list[Part] = (
        [_launches_table(job, launches, limit), _configs_table(launches, limit)] if launches else []
    )
    if facts.gaps:
        rows = [[f"{gap.file}:{gap.line}" if gap.line else gap.file, gap.reason] for gap in facts.gaps]
        blocks.append(Table("Not followed", ("Where", "Why"), rows, text_columns=2))
    return Section(list(_findings(job, launches, fitting)), tiles, [*blocks, *winners_blocks(job)])


def _findings(job: JobView[SweepFacts], launches: list[ScriptLaunch], fitting: int) -> Iterator[Finding]:
    facts, anchor = job.facts, job.anchor("launches" if launches else "")
    text = f"{fitting:,} of the {len(launches):,} Triton launches of {facts.kernel} fit {facts.target.name}"
    if facts.target.stand_in:
        text += f" (modelled: compiled for {facts.target.architecture} in its place)"
    problems = facts.unfit()
    for problem in problems[:_MAX_FINDINGS]:
        yield Finding(f"On {facts.target.name}, {problem}.", anchor)
    if launches:
        yield Finding(f"{text}.", anchor)
    if facts.winners:
        text = f"Winners were stored for {plural(len(facts.winners), 'autotuner key')}. "
        text += "A script has no reference, so a fault that all configs share would not be seen."
        yield Finding(text, anchor, 'Call `kprof.use_tuned("reports/tuned")` to start with them.')
    elif launches and not facts.target.present and not facts.target.stand_in:
        text = f"Nothing was timed: this machine has no {facts.target.name}."
        yield Finding(text, anchor, "Run the same config on that GPU to tune the launches.")


def _launches_table(job: JobView[SweepFacts], launches: list[ScriptLaunch], limit: int) -> Table:
    rows, timed = [], any(launch.finalists() for launch in launches)
    for launch in launches[:_MAX_ROWS]:
        sizes = [row.shared_bytes for row in launch.rows if row.shared_bytes is not None]
        fit = "unknown" if launch.guessed_at else f"{len(launch.fitting(limit))} of {len(launch.rows)}"
        rows.append([launch.name, f"{launch.file}:{launch.line}", launch.key or "", fit])
        rows[-1] += [count(min(sizes, default=None)), count(max(sizes, default=None))]
        if timed:
            best = next(iter(launch.finalists()), None)
            rows[-1] += [config_label(best.config), duration(best.final_ms)] if best else [UNKNOWN] * 2
    columns = ("Kernel", "Defined at", "Autotuner's key", "Configs that fit", "Least shared bytes", "Most")
    note = "In the order of their first launch."
    note += " The five fastest configs of each were timed again, in turns, after cache flushes." * timed
    return Table("Launches", (*columns, *("Fastest", "Time") * timed), rows, note, job.anchor("launches"), 3)


def _configs_table(launches: list[ScriptLaunch], limit: int) -> Table:
    pairs = sorted(
        ((each, row) for each in launches for row in each.rows), key=lambda p: p[1].outcome == "fits"
    )
    rows = []
    for launch, row in pairs[:_MAX_ROWS]:
        outcome, reason = launch.verdict(row)
        share = None if row.shared_bytes is None else row.shared_bytes / limit
        sizes = [count(row.shared_bytes), percent(share)]
        rows.append([outcome, launch.label, config_label(row.config), *sizes, reason or ""])
    title = "Every config" if len(rows) == len(pairs) else f"{len(rows)} of the {len(pairs):,} configs"
    columns = ("Outcome", "Launch", "Config", "Shared bytes", "Of limit", "Reason")
    return Table(title, columns, rows, "`tables/sweeps.csv` has every row.", text_columns=6, folded=True)
