"""A comparison in sentences and tables: for the report's baseline section, a terminal and Markdown."""

from collections import Counter
from collections.abc import Iterator

from kprof.compare.comparison import Change, Comparison
from kprof.compare.ratio import ASSUMED_SPREAD, SLOPE_PROCESSES, SPREAD_PROCESSES
from kprof.records.verdict import WORST_FIRST
from kprof.report.formatting import UNKNOWN, duration, percent, ratio_range, shortened
from kprof.report.parts import Finding, Section, Table

ANCHOR = "baseline"  # The id that the page gives this section.
_MAX_FINDINGS = 8
_MAX_JOBS = 3
_MAX_CHARACTERS = 200
_NOTABLE = 1.05  # The calibration loop's ratio from which it is mentioned, even if it changed nothing.
_VISIBLE = 0.01  # The smallest adjustment that is mentioned.


def section(comparison: Comparison) -> Section:
    rows = sorted(comparison.rows, key=lambda row: (WORST_FIRST.index(row.verdict), -(row.ratio or 0)))
    tables = (
        _verdicts(comparison, rows),
        _parts(rows),
        _stages(rows),
        _differences(comparison),
        _without_verdict(comparison),
    )
    return Section(list(_findings(comparison, rows)), blocks=[table for table in tables if table.rows])


def _findings(comparison: Comparison, rows: list[Change]) -> Iterator[Finding]:
    counts = ", ".join(f"{n} {verdict}" for verdict, n in Counter(row.verdict for row in rows).items())
    if reason := comparison.why_incomparable():
        next_step = "Measure both on one kind of machine." if comparison.matched else "Check the two folders."
        yield Finding(f"The runs cannot be compared, since {reason}.", ANCHOR, next_step)
    yield Finding(f"Against the baseline: {counts or 'no times to compare, and nothing broke'}.", ANCHOR)
    notable = [row for row in rows if row.verdict not in ("same", "inconclusive")]
    for row in notable[:_MAX_FINDINGS] if comparison.matched else []:
        yield Finding(_sentence(row), ANCHOR)
    if not reason:
        yield from _caveats(comparison, rows)
    if reused := sum(row.ci_low == row.ci_high == 1 and row.evidence == "measured" for row in rows):
        text = f"For {reused} of the times, both runs use the same stored result: nothing was measured again."
        yield Finding(text, ANCHOR, "If what they time has changed, list its files under `depends`.")


def _caveats(comparison: Comparison, rows: list[Change]) -> Iterator[Finding]:
    """What a reader who stops at the verdicts would miss."""
    if adjusted_away := [row for row in rows if row.unadjusted_verdict == "slower" != row.verdict]:
        row = max(adjusted_away, key=lambda row: row.unadjusted_ratio or 0)
        others = f" The same holds for {len(adjusted_away) - 1} more." if len(adjusted_away) > 1 else ""
        yield Finding(
            f"{_name(row)} took {row.unadjusted_ratio:.2f} times as long as measured, but is not called "
            f"slower: {_calibration(row)}. The machine can cause that, and so can new code, say with threads "
            f"that keep spinning.{others}",
            ANCHOR,
            "Measure both again. If it recurs, suspect the code.",
        )
    if undecided := [row for row in comparison.undecided() if row.ci_high]:
        row = max(undecided, key=lambda row: row.ci_high or 0)
        text = f"Inconclusive does not mean unchanged: {_name(row)} may take {_interval(row)} times as long."
        if any(row.assumed_spread and row.evidence == "measured" for row in undecided):
            text += f" With fewer than {SPREAD_PROCESSES} processes in a run, only a large change shows."
            next_step = f"Set `repeats` to {2 * SLOPE_PROCESSES} in both; a sweep has no repeats."
            yield Finding(text, ANCHOR, next_step)
        elif any(not row.assumed_spread for row in undecided):
            yield Finding(text, ANCHOR, "Raise `repeats`, or use a quieter machine.")
    changed = [row for row in rows if row.verdict in ("slower", "faster")]
    if busy := [row for row in changed if "busy" in row.warnings]:
        text = f"Other work ran while {_name(busy[0])} was timed, and can itself cause such a change."
        yield Finding(text, ANCHOR, "Measure both on an idle machine.")
    moved = {job for one in comparison.differences if one.name == "host" for job in one.jobs}
    if any(row.job in moved for row in changed):
        text = "The runs were on different hosts. No interval covers how two machines of one kind differ."
        yield Finding(text, ANCHOR, "To confirm a small change, measure both on one host.")


def _name(row: Change) -> str:
    return row.job + (f" {row.phase}" if row.phase else "")


def _calibration(row: Change) -> str:
    moved = row.yardstick_ratio or 1
    return f"the calibration loop took {moved:.2f} times as long"


def _sentence(row: Change) -> str:
    what = _name(row)
    if row.ratio is None:
        state = "now fails" if row.verdict == "failed" else f"is now {row.verdict}"
        return f"{what} {state}" + (f": {_short(row.reason).rstrip('.')}." if row.reason else ".")
    text = f"{what} is {row.verdict}: it takes {row.ratio:.2f} times as long ({_interval(row)})."
    if _adjusted(row):
        text += f" That is at equal processor speed: as measured it took {row.unadjusted_ratio:.2f} times as "
        text += f"long, and {_calibration(row)}."
    if row.stages:
        top = row.stages[0]
        text += (
            f" {top.stage} went from {duration(top.old_ms)} to {duration(top.new_ms)},"
            f" which is {percent(top.share)} of the change."
        )
    return text


def _adjusted(row: Change) -> bool:
    return bool(row.ratio and row.unadjusted_ratio and abs(row.ratio / row.unadjusted_ratio - 1) >= _VISIBLE)


def _verdicts(comparison: Comparison, rows: list[Change]) -> Table:
    note = (
        "The ratio is new time over old with each process counted once, so it can differ from that of the "
        "medians. All intervals hold together at 95%, for the noise seen within each run. "
        f"Slower or faster: the interval excludes 1, and the ratio is beyond {_limit(comparison)}. "
        "Same: the whole interval is within that."
    )
    if assumed := sorted({row.evidence or "" for row in rows if row.assumed_spread} & set(ASSUMED_SPREAD)):
        spreads = " and ".join(f"{ASSUMED_SPREAD[evidence]:.0%} where {evidence}" for evidence in assumed)
        note += f" With fewer than {SPREAD_PROCESSES} processes, their spread is assumed: {spreads}."
    if any(map(_mentions_calibration, rows)):
        note += (
            " The calibration loop is fixed work, timed between rounds. Its ratio is `yardstick_ratio` in "
            "the data: above 1, the CPU was slower. "
            "The ratio is adjusted as far as both runs saw the same speeds, and the interval is widened."
        )
    cells = [
        [
            row.job,
            row.phase or UNKNOWN,
            row.verdict,
            _remark(row),
            duration(row.old_ms),
            duration(row.new_ms),
            UNKNOWN if row.ratio is None else f"{row.ratio:.2f}",
            _interval(row),
            f"{row.old_processes}, {row.new_processes}" if row.old_processes else UNKNOWN,
        ]
        for row in rows
    ]
    columns = ("Job", "Phase", "Verdict", "Note", "Old", "New", "Ratio", "Interval", "Processes")
    return Table("Verdicts", columns, cells, note, text_columns=4)


def _remark(row: Change) -> str:
    remarks = [_short(row.reason)] if row.reason else []
    if row.evidence not in (None, "measured"):
        remarks.append(str(row.evidence))
    if _mentions_calibration(row):
        remarks.append(
            f"calibration loop {row.yardstick_ratio:.2f}, without it {row.unadjusted_ratio:.2f} "
            f"and {row.unadjusted_verdict}"
        )
    if row.warnings:
        remarks.append(f"warned of {', '.join(row.warnings)}")
    return "; ".join(remarks)


def _mentions_calibration(row: Change) -> bool:
    if not (moved := row.yardstick_ratio):
        return False
    return max(moved, 1 / moved) > _NOTABLE or _adjusted(row) or row.unadjusted_verdict != row.verdict


def _parts(rows: list[Change]) -> Table:
    cells = [
        [row.job, row.phase or UNKNOWN, one.part, one.name, duration(one.old_ms), duration(one.new_ms)]
        for row in rows
        for one in row.parts
    ]
    columns, note = ("Job", "Phase", "Part", "Name", "Old", "New"), "Of each side's median run."
    return Table("Classes and shapes that changed", columns, cells, note, text_columns=4)


def _stages(rows: list[Change]) -> Table:
    cells = []
    for row in rows:
        for stage in row.stages:
            change = duration(stage.old_ms), duration(stage.new_ms), percent(stage.share)
            cells.append([row.job, row.phase or UNKNOWN, stage.stage, stage.layer_kind, *change])
    note = "A stage's new time is its new share of the step, times the old step and the ratio."
    if any(row.stages and row.verdict == "inconclusive" for row in rows):
        note += " Where the verdict is inconclusive, the change itself may be noise."
    columns = ("Job", "Phase", "Stage", "Layer kind", "Old", "New", "Of the change")
    return Table("Stages that account for the change", columns, cells, note, text_columns=4)


def _differences(comparison: Comparison) -> Table:
    cells = []
    for one in comparison.differences:
        jobs = ", ".join(one.jobs) if len(one.jobs) <= _MAX_JOBS else f"{len(one.jobs)} jobs"
        cells.append([one.group, one.name, _short(one.old or UNKNOWN), _short(one.new or UNKNOWN), jobs])
    return Table("What differs", ("What", "Name", "Old", "New", "In"), cells, text_columns=5)


def _without_verdict(comparison: Comparison) -> Table:
    cells = [[note.job, note.reason] for note in comparison.notes]
    return Table("Without a verdict", ("Job", "Why"), cells, text_columns=2)


def _interval(row: Change) -> str:
    return ratio_range(row.ci_low, row.ci_high)


def _limit(comparison: Comparison) -> str:
    return f"{comparison.threshold * 100:g}%"


def _short(text: str) -> str:
    return shortened(" ".join(text.split()), _MAX_CHARACTERS)
