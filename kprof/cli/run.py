"""`kprof run`: the workflow, from any folder."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from kprof.errors import ConfigError

CONFIG_NAMES = ("kprof.yaml", "config.yaml", "config/config.yaml")
_PACKAGE = Path(__file__).resolve().parent.parent


def run(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CONFIG] [-- SNAKEMAKE_OPTIONS]",
            help=f"By default, the first of {', '.join(CONFIG_NAMES)}. For a cluster: -- --profile slurm",
            show_default=False,
        ),
    ] = None,
    remeasure: Annotated[
        bool, typer.Option("--remeasure", help="Take fresh samples, without downloading or pruning again.")
    ] = False,
) -> None:
    """Run what is stale, and write results/ and reports/ here."""
    from kprof.plan.config import load_config
    from kprof.plan.folders import disk_problem

    options = list(arguments or [])
    config = Path(options.pop(0)) if options and not options[0].startswith("-") else default_config()
    on_cluster = any(option.partition("=")[0] == "--profile" for option in options)
    loaded = load_config(config)  # Snakemake would refuse broken YAML first, without naming the line.
    if disk_problem():  # And it would fail on its own log.
        from kprof.pipeline.start import refuse_disk

        refuse_disk(loaded, on_cluster)
    home = _PACKAGE / "_workflow" if (_PACKAGE / "_workflow").is_dir() else _PACKAGE.parent
    options = _with_own_profiles(options, home / "workflow" / "profiles")
    command = [sys.executable, "-P", "-m", "snakemake", "report", "--snakefile", str(home / "Snakefile")]
    command += [
        "--workflow-profile",
        str(home / "profiles" / "default"),
        "--configfile",
        str(config.absolute()),
    ]
    if not on_cluster:
        command += ["--cores", "1"]  # A later `--cores` replaces it.
    if remeasure:
        command += ["--forcerun", "profile", "execute"]
    os.environ["KPROF_COMMAND"] = shlex.join(["kprof", *sys.argv[1:]])
    os.execv(sys.executable, [*command, *options])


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
