"""The regression check of `kprof run`: its options, its closing lines and its exit status."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kprof.redaction import printable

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
    from kprof.report.variants import next_step, sentence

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
    counts = f"{len(regressed)} regressed and {len(undecided)} undecided, of {len(checked)}"
    _say(f"Check {'failed' if failed else 'passed'}: {counts} variant{'s' * (len(checked) > 1)}.")
    for job, outcome in regressed:
        _say(f"  {job}: {sentence(outcome)}")
    for job, outcome in undecided:
        _say(f"  {job}: {sentence(outcome)} {next_step(outcome) or ''}")
    if undecided and not failed:
        _say("An undecided variant may hide a regression. --fail-on-inconclusive makes it fail.")
    return int(failed)


def _say(line: str) -> None:
    encoding = sys.stdout.encoding
    print(printable(line).rstrip().encode(encoding, "replace").decode(encoding))
