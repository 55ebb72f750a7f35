"""Variants in sentences and tables: for the page and the terminal."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kprof.records.run import JobView
from kprof.records.timing import REMAINDER
from kprof.records.variants import OutputAgreement, VariantOutcome, VariantPhase
from kprof.records.verdict import WORST_FIRST
from kprof.report.formatting import UNKNOWN, count, duration, percent, ratio_range, shortened
from kprof.report.parts import CodeBlock, Finding, Section, Table

_MAX_CHARACTERS, _LOG_CHARACTERS = 300, 6000
_AGREES = {True: "yes", False: "no", None: "not known"}


def with_variants(section: Section, job: JobView) -> Section:
    """Their findings follow the job's first, and their tables come before its own."""
    if not (outcomes := ranked(job.entry.variants, section.phase)):
        return section
    anchor = job.anchor("variants")
    findings = [Finding(sentence(outcome), anchor, next_step(outcome), in_view=True) for outcome in outcomes]
    tables = [_times(outcomes, anchor), _outputs(outcomes), _stages(outcomes), _warnings(outcomes)]
    return replace(
        section,
        findings=[*section.findings[:1], *findings, *section.findings[1:]],
        blocks=[*(table for table in tables if table.rows), *_logs(job), *section.blocks],
    )


def ranked(outcomes: Sequence[VariantOutcome], phase: str | None = None) -> list[VariantOutcome]:
    """Those to recommend come first, by their time in this phase, or else in their best. Then the others."""

    def order(outcome: VariantOutcome) -> tuple[bool, bool, float]:
        rows = [row for row in outcome.phases if row.phase == phase] or outcome.phases
        best = min((row.ratio for row in rows if row.ratio), default=float("inf"))
        return not any(outcome.recommended(row.phase) for row in rows), outcome.agrees is False, best

    return sorted(outcomes, key=order)


def sentence(outcome: VariantOutcome, phase: str | None = None) -> str:
    """With `phase`, that one leads. Otherwise the worst does."""
    name = f"Variant {outcome.name}"
    if outcome.status != "ok":
        return (
            f"{name} {'failed' if outcome.status == 'failed' else 'was skipped'}: {_short(outcome.reason)}."
        )
    rows = sorted(outcome.phases, key=lambda row: (row.phase != phase, WORST_FIRST.index(row.verdict)))
    times, outputs = "; ".join(map(_time, rows)), _agreement(outcome.agreement)
    text = f"{name}{', round by round' * (outcome.alternation == 'rounds')}: {times}. {outputs}."
    if outcome.agrees is False:
        text = f"{name} disagrees with the base. {outputs}. As for its time, {times}."
    if outcome.alternation == "processes":
        text += " The two do not fit in memory together, so whole processes took turns."
    return text


def next_step(outcome: VariantOutcome) -> str | None:
    if outcome.agrees is False:
        return "Do not use it, unless you accept that difference: then raise `variant_tolerance`."
    if outcome.changes and any(outcome.recommended(row.phase) for row in outcome.phases):
        costs = {"slower": "is slower", "inconclusive": "may be slower"}
        but = " and ".join(
            f"{row.phase} {costs[row.verdict]}" for row in outcome.phases if row.verdict in costs
        )
        lines = " and ".join(f"`{line}`" for line in config_lines(outcome))
        return f"Set {lines} to use it" + (f", though {but}." if but else ".")
    return outcome.step_to_a_verdict


def config_lines(outcome: VariantOutcome) -> list[str]:
    """What to put in the experiment. JSON is YAML too."""
    return [
        f"{key}: {value if _is_word(value) else json.dumps(value, ensure_ascii=False)}"
        for key, value in outcome.changes.items()
    ]


def _is_word(value: object) -> bool:
    reserved = ("true", "false", "yes", "no", "on", "off", "null")
    return isinstance(value, str) and value.isidentifier() and value.lower() not in reserved


def _time(row: VariantPhase) -> str:
    if not (row.ratio and row.ci_low and row.ci_high):
        state = "failed" if row.verdict == "failed" else f"is {row.verdict}"
        return f"{row.phase} {state} ({_short(row.reason)})"
    if row.verdict == "inconclusive" and not row.bounded:
        return f"{row.phase} is undecided (its pairs of processes differ too much to bound it)"
    interval = ratio_range(row.ci_low, row.ci_high)
    if row.verdict in ("same", "inconclusive"):
        verdict = "the same" if row.verdict == "same" else "undecided"
        return f"{row.phase} is {verdict} ({interval} times as long)"
    text = f"{row.phase} is slower, taking {row.ratio:.2f} times as long ({interval})"
    if row.verdict == "faster":
        gain = ratio_range(1 / row.ci_high, 1 / row.ci_low)
        text = f"{row.phase} is {1 / row.ratio:.2f} times as fast ({gain})"
    if row.stages and row.stages[0].stage != REMAINDER and not row.reason:  # A reason doubts them.
        top = row.stages[0]
        text += f", with {top.stage} going from {duration(top.old_ms)} to {duration(top.new_ms)}"
    return text


def _agreement(found: OutputAgreement | None) -> str:
    if not found or found.agrees is None:
        return "Its outputs could not be compared" + (f": {found.reason}" if found else "")
    if found.positions:
        text = f"The top token is the same at {found.same_top_tokens} of {found.positions} positions"
        text += f", with a KL divergence of {found.kl_divergence:.2g}"
        return text if found.agrees else f"{text}: {found.reason}"
    if found.error is None:
        return f"{str(found.reason)[0].upper()}{str(found.reason)[1:]}"
    if found.agrees:
        return f"Its outputs agree, with a relative error of {found.error:.2g}" + (
            f" ({found.reason})" if found.reason else ""
        )
    return f"Its outputs have a relative error of {found.error:.2g}, and {found.tolerance:g} is allowed"


def _times(outcomes: Sequence[VariantOutcome], anchor: str) -> Table:
    def rows() -> Iterator[list[str]]:
        for outcome in outcomes:
            if outcome.status != "ok":
                yield [outcome.name, UNKNOWN, outcome.status, UNKNOWN, _short(outcome.reason), *[UNKNOWN] * 5]
            for row in outcome.phases:
                yield [
                    *(outcome.name, row.phase, row.verdict, _AGREES[outcome.agrees], _short(row.reason)),
                    *(duration(row.base_ms), duration(row.variant_ms)),
                    UNKNOWN if row.ratio is None else f"{row.ratio:.2f}",
                    *(ratio_range(row.ci_low, row.ci_high), count(row.pairs)),
                ]

    threshold = next((outcome.threshold for outcome in outcomes if outcome.threshold), None)
    note = (
        "Measured in turns with the base, in fresh pairs of processes. The ratio is the variant's time over "
        "the base's, round by round, so it can differ from that of the medians. A variant's intervals hold "
        "together at 95%, and cover the difference between two processes. Slower or faster: the interval "
        f"excludes 1, and the ratio is beyond {(threshold or 0) * 100:g}%. Same: all of it is within that."
    )
    columns = ("Variant", "Phase", "Verdict", "Agrees", "Note", "Base's", "Variant's", "Ratio", "Interval")
    return Table("Variants", (*columns, "Pairs"), list(rows()), note if threshold else "", anchor, 5)


def _outputs(outcomes: Sequence[VariantOutcome]) -> Table:
    rows = []
    for outcome in outcomes:
        if found := outcome.agreement:
            row = {"Variant": outcome.name, "Changes": ", ".join(config_lines(outcome)) or "none"}
            row |= {"Agrees": _AGREES[found.agrees], "Note": _short(found.reason)}
            if found.positions:
                row["Same top token"] = f"{found.same_top_tokens} of {found.positions}"
                row["KL divergence"] = f"{found.kl_divergence:.2g}"
            elif found.error is not None:
                row |= {"Relative error": f"{found.error:.2g}", "Allowed": f"{found.tolerance:g}"}
            rows.append(row)
    return Table.of("Outputs of the variants, against the base's", rows, text_columns=4)


def _stages(outcomes: Sequence[VariantOutcome]) -> Table:
    rows = [
        [outcome.name, row.phase, one.stage, duration(one.old_ms), duration(one.new_ms), percent(one.share)]
        for outcome in outcomes
        for row in outcome.phases
        for one in row.stages
    ]
    note = "A stage's time is its share of the step, times the base's step and, for the variant, the ratio."
    note += " Where the verdict is inconclusive, the change itself may be noise."
    columns = ("Variant", "Phase", "Stage", "Base's", "Variant's", "Of the change")
    return Table("Stages that the variants change", columns, rows, note, text_columns=3)


def _warnings(outcomes: Sequence[VariantOutcome]) -> Table:
    rows = [[outcome.name, w.message, w.next_step] for outcome in outcomes for w in outcome.warnings]
    return Table("Warnings about the variants", ("Variant", "Warning", "Next step"), rows, text_columns=3)


def _logs(job: JobView) -> Iterator[CodeBlock]:
    for outcome in job.entry.variants:
        if outcome.log and (log := (job.folder / outcome.log).read_text(encoding="utf-8").strip()):
            yield CodeBlock(f"The end of the log of variant {outcome.name}", log[-_LOG_CHARACTERS:])


def _short(text: str | None) -> str:
    return shortened(" ".join((text or "").split()), _MAX_CHARACTERS).rstrip(".")
