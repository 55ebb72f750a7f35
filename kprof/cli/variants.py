"""The regression check of `kprof run`: its options, its closing lines and its exit status."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kprof.redaction import printable

if TYPE_CHECKING:
    from kprof.records.variants import VariantOutcome

FailOnRegression = Annotated[
    bool,
    typer.Option(
        "--fail-on-regression",
        help="Exit with 1 if a variant is slower, disagrees, fails or is skipped, or if there is none.",
    ),
]
FailOnInconclusive = Annotated[
    bool, typer.Option("--fail-on-inconclusive", help="As --fail-on-regression, and no verdict fails too.")
]


def check(reports: Path, fail_on_inconclusive: bool = False, run_failed: bool = False) -> int:
    """Of the variants that this run's config has. Those of a copied report were another run's to check."""
    from kprof.records.run import INDEX, Run

    run = Run.read(reports / INDEX) if (reports / INDEX).is_file() else None
    entries = [entry for entry in run.entries if entry.machine not in run.copied] if run else []
    checked = [(entry.job, outcome) for entry in entries for outcome in entry.variants]
    regressed = [(job, outcome) for job, outcome in checked if outcome.regressed]
    undecided = [(job, outcome) for job, outcome in checked if outcome.undecided]
    if run_failed and not regressed:  # The folder may be that of an earlier run.
        _say("Check failed: a part of the run failed.")
        return 1
    if not checked:
        _say("Check failed: no variant was checked. Give an experiment `variants`: see docs/compare.md.")
        return 1
    failed = bool(regressed or (fail_on_inconclusive and undecided))
    clear = f"{len(checked) - len(regressed) - len(undecided)} of {len(checked)}"
    _say(f"Check {'failed' if failed else 'passed'}. Variants known to be right and no slower: {clear}.")
    for job, outcome in (*regressed, *undecided):
        _say(f"  {job} with {outcome.name}: {', '.join(_faults(outcome))}")
    for step in dict.fromkeys(filter(None, (outcome.step_to_a_verdict for _, outcome in undecided))):
        _say(step)
    if undecided and not failed:
        _say("What is undecided may hide a regression: --fail-on-inconclusive fails on it.")
    return int(failed)


def _faults(outcome: "VariantOutcome") -> Iterator[str]:
    """In a few words, since the run's summary has the figures."""
    if outcome.status != "ok":
        yield outcome.status
        return
    if not outcome.agrees:
        yield "its outputs could not be compared" if outcome.agrees is None else "its outputs disagree"
    for row in (row for row in outcome.phases if row.verdict not in ("same", "faster")):
        ratio = f" ({row.ratio:.2f} times as long)" if row.verdict == "slower" else ""
        yield f"{row.phase} {row.verdict}{ratio}"


def _say(line: str) -> None:
    print(printable(line).rstrip())
