"""`kprof compare`: two runs side by side, for a terminal, a pull request or a program."""

import json
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kprof.errors import KprofError
from kprof.redaction import one_line

if TYPE_CHECKING:
    from kprof.report.parts import Section, Table

_WIDTH = 110
_MAX_MARKDOWN_ROWS = 60  # In each table. GitHub refuses a comment of more than 65,536 characters.
# What Markdown reads as markup, and what GitHub makes a mention, a reference, a link or an emoji of.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$@#!]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])|:\S|www\.|^(?:[-+=]|\d+[.)]$)")


def compare(
    old: Annotated[Path, typer.Argument(help="The baseline's `reports` folder, or a trace.")],
    new: Annotated[Path, typer.Argument(help="The `reports` folder or the trace to compare with it.")],
    fail_on_regression: Annotated[
        bool,
        typer.Option(
            "--fail-on-regression",
            help="Exit with 1 if a baseline job is slower, missing, skipped, failed or wrong, "
            "and with 2 if nothing matches or the hardware differs.",
        ),
    ] = False,
    fail_on_inconclusive: Annotated[
        bool,
        typer.Option("--fail-on-inconclusive", help="As --fail-on-regression, and `inconclusive` fails too."),
    ] = False,
    threshold: Annotated[
        float, typer.Option(metavar="R", help="The smallest change that counts: 0.05 is 5%.")
    ] = 0.05,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the rows as a JSON list.")] = False,
) -> None:
    """Say which jobs got faster or slower between two runs, and in which stages."""
    from kprof.cli.trace_pair import jobs_or_trace
    from kprof.compare.verdicts import compare as compare_folders
    from kprof.report.compare import section

    if markdown and as_json:
        raise KprofError("give either --markdown or --json")
    comparison = compare_folders(old, new, threshold, jobs_or_trace)
    fail_on_regression |= fail_on_inconclusive
    if threshold >= 1:
        print(f"kprof: a threshold of {threshold:g} is {threshold:.0%}; 0.05 is 5%", file=sys.stderr)
    if as_json:
        print(json.dumps([row.model_dump() for row in comparison.rows], indent=1))
    else:
        print("\n".join((_markdown if markdown else _terminal)(section(comparison))))
    if (reason := comparison.why_incomparable()) and (as_json or fail_on_regression):
        print(f"kprof: {one_line(reason)}", file=sys.stderr)
    elif fail_on_regression and (undecided := comparison.undecided()):
        share = f"{len(undecided)} of {len(comparison.rows)}"
        effect = "fails" if fail_on_inconclusive else "does not fail"
        print(f"kprof: {share} verdicts are inconclusive, which {effect} the check", file=sys.stderr)
    raise typer.Exit(comparison.exit_status(fail_on_inconclusive) if fail_on_regression else 0)


def _tables(section: "Section") -> Iterator[tuple["Table", int, list[list[str]]]]:
    """Each with its number of text columns and its rows, header first, less the columns that are empty."""
    from kprof.report.parts import Table

    for table in (block for block in section.blocks if isinstance(block, Table)):
        used = [index for index in range(len(table.columns)) if any(row[index] for row in table.rows)]
        rows = [[one_line(str(row[index])) for index in used] for row in (table.columns, *table.rows)]
        yield table, sum(index < table.text_columns for index in used), rows


def _terminal(section: "Section") -> Iterator[str]:
    from kprof.report.formatting import aligned

    for finding in section.findings:
        yield one_line(" ".join(filter(None, (finding.text, finding.next_step))))
    for table, left, rows in _tables(section):
        yield from ("", table.title)
        # A long note would push the figures off the screen, so it goes last.
        order = sorted(range(len(rows[0])), key=lambda index: rows[0][index] == "Note")
        text_columns = [order.index(index) for index in range(left)]
        yield from aligned([[row[index] for index in order] for row in rows], text_columns)
        yield from textwrap.wrap(table.note, _WIDTH)


def _markdown(section: "Section") -> Iterator[str]:
    yield from ("### kprof", "")
    for finding in section.findings:
        yield " ".join(filter(None, ("-", _escaped(one_line(finding.text)), finding.next_step)))
    for table, left, (header, *rows) in _tables(section):
        yield from ("", f"#### {table.title}", "", f"| {' | '.join(header)} |")
        yield f"| {' | '.join('---' if index < left else '---:' for index in range(len(header)))} |"
        for row in rows[:_MAX_MARKDOWN_ROWS]:
            yield f"| {' | '.join(_escaped(cell, in_table=True) for cell in row)} |"
        left_out = len(rows) - _MAX_MARKDOWN_ROWS
        if note := f"{f'{left_out} more rows are left out. ' if left_out > 0 else ''}{table.note}".strip():
            yield from ("", note)


def _escaped(text: str, in_table: bool = False) -> str:
    """Each word that could be taken for markup is set as code: a backslash does not stop a mention."""

    def word(match: re.Match[str]) -> str:
        found = match[0]
        if not _MARKUP.search(found) or re.fullmatch(r"[-+][\d.,]+%?", found):
            return found
        fence = "`" * (1 + max(map(len, re.findall("`+", found)), default=0))
        pad = " " if "`" in found else ""
        # A table's cells are cut apart before code is read.
        return f"{fence}{pad}{found.replace('|', chr(92) + '|') if in_table else found}{pad}{fence}"

    return re.sub(r"\S+", word, text.strip())
