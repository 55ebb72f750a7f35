"""`kprof run`: the workflow, from any folder."""

import contextlib
import io
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from kprof.cli.prune import FailIfUnfit, check_fit
from kprof.cli.variants import FailOnInconclusive, FailOnRegression, check
from kprof.errors import ConfigError
from kprof.gc_pause import gc_paused

CONFIG_NAMES = ("kprof.yaml", "config.yaml", "config/config.yaml")
_PACKAGE = Path(__file__).resolve().parent.parent

Remeasure = Annotated[
    bool, typer.Option("--remeasure", help="Take fresh samples, without downloading or pruning again.")
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show Snakemake's and each job's output.")]


def run(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CONFIG] [-- SNAKEMAKE_OPTIONS]",
            help=f"By default, the first of {', '.join(CONFIG_NAMES)}. For a cluster: -- --profile slurm",
            show_default=False,
        ),
    ] = None,
    remeasure: Remeasure = False,
    fail_on_regression: FailOnRegression = False,
    fail_on_inconclusive: FailOnInconclusive = False,
    fail_if_unfit: FailIfUnfit = False,
    verbose: Verbose = False,
) -> None:
    """Run what is stale, and write results/ and reports/ here."""
    options = list(arguments or [])
    config = Path(options.pop(0)) if options and not options[0].startswith("-") else default_config()
    fail_on_regression |= fail_on_inconclusive
    status = run_workflow(config, options, verbose, remeasure, checked=fail_on_regression or fail_if_unfit)
    if fail_on_regression and status in (0, 1):
        from kprof.plan.folders import REPORTS

        status = check(REPORTS, fail_on_inconclusive, run_failed=bool(status))
    raise typer.Exit(status or (check_fit() if fail_if_unfit else 0))


def run_workflow(
    config: Path,
    options: Sequence[str] = (),
    verbose: bool = False,
    remeasure: bool = False,
    checked: bool = False,
    summary: bool = True,
    most_lines: int | None = None,
) -> int:
    """In this process. Returns Snakemake's exit status. The last two arguments are the Terminal's.

    With `checked`, the caller will judge the report, and so it must be this run's.
    """
    from kprof.isolate.output import VERBOSE
    from kprof.plan.config import load_config
    from kprof.plan.folders import disk_problem

    on_cluster = any(option.partition("=")[0] == "--profile" for option in options)
    loaded = load_config(config)  # Snakemake would refuse broken YAML first, without naming the line.
    with gc_paused(freeze=True):
        import snakemake.cli  # noqa: F401

        from kprof.pipeline.start import refuse_disk
        from kprof.pipeline.terminal import Terminal

    if disk_problem():  # Snakemake would fail on its own log.
        refuse_disk(loaded, on_cluster)
    home = _PACKAGE / "_workflow" if (_PACKAGE / "_workflow").is_dir() else _PACKAGE.parent
    arguments = ["report", "--snakefile", str(home / "Snakefile"), "--configfile", str(config.absolute())]
    arguments += ["--workflow-profile", str(home / "profiles" / "default")]
    if not on_cluster:
        arguments += ["--cores", "1"]  # A later `--cores` replaces it.
    if remeasure:
        arguments += ["--forcerun", "profile", "execute"]
    os.environ["KPROF_COMMAND"] = shlex.join(["kprof", *sys.argv[1:]])
    if verbose:
        os.environ[VERBOSE] = "1"
    arguments += _with_own_profiles(list(options), home / "workflow" / "profiles")
    with Terminal(summary, most_lines) as terminal:
        status = _snakemake(arguments)
    if terminal.interrupted:
        raise typer.Exit(1)
    if checked and not status and not terminal.reached_the_report():
        raise ConfigError("these options keep the run from its report, so there is nothing to check")
    return status


def _snakemake(arguments: list[str]) -> int:
    """As its own `main`, without the line in which that names the profiles."""
    from snakemake.cli import args_to_api, parse_args
    from snakemake.exceptions import print_exception

    said = io.StringIO()
    try:
        try:
            with contextlib.redirect_stderr(said):
                parser, parsed = parse_args(arguments)
        except SystemExit:
            print(said.getvalue(), end="", file=sys.stderr)
            raise
        return 0 if args_to_api(parsed, parser) else 1
    except Exception as error:
        print_exception(error)
        return 1


def default_config() -> Path:
    for path in filter(Path.is_file, map(Path, CONFIG_NAMES)):
        return path
    raise ConfigError(f"there is no {CONFIG_NAMES[0]} here: write one with `kprof init`, or name a config")


def _with_own_profiles(options: list[str], profiles: Path) -> list[str]:
    """`--profile slurm` is kprof's, unless there is a folder of that name here."""
    split = [
        part
        for option in options
        for part in (option.split("=", 1) if option.startswith("--profile=") else [option])
    ]
    own = {path.name: str(path) for path in profiles.iterdir() if not Path(path.name).is_dir()}
    return [
        own.get(word, word) if before == "--profile" else word
        for before, word in zip(["", *split], split, strict=False)
    ]
