"""A comparison in sentences and tables: for the report's baseline section, a terminal and Markdown."""

from collections import Counter
from collections.abc import Iterator

from kprof.records.comparison import BROKEN, COMPARISON_COLUMNS, Change, Comparison
from kprof.records.ratio import ASSUMED_SPREAD, SLOPE_PROCESSES, SPREAD_PROCESSES
from kprof.report.figures import UNKNOWN, duration, percent
from kprof.report.parts import Finding, Section, Table

__all__ = ["ANCHOR", "COMPARISON_COLUMNS", "section"]

ANCHOR = "baseline"  # The id that the page gives this section.
_ORDER = (*BROKEN, "slower", "faster", "inconclusive", "same")
_MOST_FINDINGS = 8
_MOST_JOBS = 3
_MOST_CHARACTERS = 200
_NOTABLE = 1.05  # The yardstick's ratio from which it is mentioned.


def section(comparison: Comparison) -> Section:
    rows = sorted(comparison.rows, key=lambda row: _ORDER.index(row.verdict))
    tables = (_verdicts(comparison, rows), _stages(rows), _differences(comparison), _asides(comparison))
    return Section(list(_findings(comparison, rows)), blocks=[table for table in tables if table.rows])


def _findings(comparison: Comparison, rows: list[Change]) -> Iterator[Finding]:
    counts = ", ".join(f"{n} {verdict}" for verdict, n in Counter(row.verdict for row in rows).items())
    if obstacle := comparison.obstacle():
        next_step = "Measure both on one kind of machine." if comparison.matched else "Check the two folders."
        yield Finding(f"The runs cannot be compared, since {obstacle}.", ANCHOR, next_step)
    yield Finding(f"Against the baseline: {counts or 'no times to compare, and nothing broke'}.", ANCHOR)
    notable = [row for row in rows if row.verdict not in ("same", "inconclusive")]
    for row in notable[:_MOST_FINDINGS] if comparison.matched else []:
        yield Finding(_sentence(row), ANCHOR)
    if open_rows := [row for row in rows if row.verdict == "inconclusive" and row.ratio and not obstacle]:
        if any(row.assumed_spread and row.evidence == "measured" for row in open_rows):
            text = f"With fewer than {SPREAD_PROCESSES} processes in a run, only a large change shows."
            yield Finding(
                text, ANCHOR, f"Set `repeats` to {2 * SLOPE_PROCESSES} in both; a sweep has no repeats."
            )
        elif any(not row.assumed_spread for row in open_rows):
            text = f"Inconclusive means that noise hides whether the change is within {_limit(comparison)}."
            yield Finding(text, ANCHOR, "Raise `repeats`, or use a quieter machine.")
    if reused := sum(row.ci_low == row.ci_high == 1 and row.evidence == "measured" for row in rows):
        text = (
            f"For {reused} of the times, both runs hold the same stored result: nothing was measured again."
        )
        yield Finding(text, ANCHOR, "If what they time has changed, list its files under `depends`.")


def _sentence(row: Change) -> str:
    what = row.job + (f" {row.phase}" if row.phase else "")
    if row.ratio is None:
        state = "now fails" if row.verdict == "failed" else f"is now {row.verdict}"
        return f"{what} {state}" + (f": {_short(row.reason).rstrip('.')}." if row.reason else ".")
    text = f"{what} is {row.verdict}: it takes {row.ratio:.2f} times as long ({_interval(row)})."
    if row.stages:
        top = row.stages[0]
        text += (
            f" {top.stage} went from {duration(top.old_ms)} to {duration(top.new_ms)},"
            f" which is {percent(top.share)} of the change."
        )
    return text


def _verdicts(comparison: Comparison, rows: list[Change]) -> Table:
    note = (
        "The ratio is new time over old, with each process counted once. All intervals hold together at 95%. "
        f"Slower or faster: the interval excludes 1, and the ratio is beyond {_limit(comparison)}. "
        "Same: the whole interval is within that."
    )
    if assumed := sorted({row.evidence or "" for row in rows if row.assumed_spread} & set(ASSUMED_SPREAD)):
        spreads = " and ".join(f"{ASSUMED_SPREAD[evidence]:.0%} where {evidence}" for evidence in assumed)
        note += f" With fewer than {SPREAD_PROCESSES} processes, their spread is assumed: {spreads}."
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
    if (moved := row.yardstick_ratio) and max(moved, 1 / moved) > _NOTABLE:
        how = f"{max(moved, 1 / moved) - 1:.0%} {'slower' if moved > 1 else 'faster'}"
        remarks.append(f"processor {how}: {'ratio adjusted' if row.adjusted else 'interval widened'}")
    return "; ".join(remarks)


def _stages(rows: list[Change]) -> Table:
    cells = [
        [
            row.job,
            row.phase or UNKNOWN,
            s.stage,
            s.layer_kind,
            duration(s.old_ms),
            duration(s.new_ms),
            percent(s.share),
        ]
        for row in rows
        for s in row.stages
    ]
    note = "A stage's new time is its new share of the step, times the old step and the ratio."
    if any(row.stages and row.verdict == "inconclusive" for row in rows):
        note += " Where the verdict is inconclusive, the change itself may be noise."
    columns = ("Job", "Phase", "Stage", "Layer kind", "Old", "New", "Of the change")
    return Table("Stages that account for the change", columns, cells, note, text_columns=4)


def _differences(comparison: Comparison) -> Table:
    cells = []
    for one in comparison.differences:
        jobs = ", ".join(one.jobs) if len(one.jobs) <= _MOST_JOBS else f"{len(one.jobs)} jobs"
        cells.append([one.group, one.name, _short(one.old or UNKNOWN), _short(one.new or UNKNOWN), jobs])
    return Table("What differs", ("What", "Name", "Old", "New", "In"), cells, text_columns=5)


def _asides(comparison: Comparison) -> Table:
    cells = [[aside.job, aside.reason] for aside in comparison.asides]
    return Table("Without a verdict", ("Job", "Why"), cells, text_columns=2)


def _interval(row: Change) -> str:
    return UNKNOWN if row.ci_low is None or row.ci_high is None else f"{row.ci_low:.2f} to {row.ci_high:.2f}"


def _limit(comparison: Comparison) -> str:
    return f"{comparison.threshold * 100:g}%"


def _short(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _MOST_CHARACTERS else f"{line[:_MOST_CHARACTERS]}…"
