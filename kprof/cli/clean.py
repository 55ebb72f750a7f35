"""`kprof clean`: drops the results that a config no longer needs."""

import contextlib
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from kprof.cli.run import default_config
from kprof.errors import KprofError
from kprof.report.formatting import plural


def clean(
    config: Annotated[
        Path | None, typer.Argument(help="By default, the one that `kprof run` takes.", show_default=False)
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Remove them without asking.")] = False,
) -> None:
    """List the results here that the config no longer needs, and remove them once you confirm."""
    from kprof.pipeline.folder import locked
    from kprof.pipeline.unneeded import unneeded_files
    from kprof.plan.config import load_config
    from kprof.plan.folders import RESULTS
    from kprof.records.store import unwritable
    from kprof.report.formatting import size

    loaded = load_config(config or default_config())
    with unwritable(RESULTS), locked() if RESULTS.is_dir() else contextlib.nullcontext():
        sizes = {path: path.stat().st_size for path in unneeded_files(loaded)}
        if not sizes:
            print(f"Nothing to remove: {loaded.path} needs all that kprof keeps in {RESULTS}/.")
            return
        for stem, paths in groupby(sizes, lambda path: path.with_suffix("")):
            print(f"{size(sum(sizes[path] for path in paths)):>9}  {stem}.*  {_description(stem)}".rstrip())
        total = f"{plural(len(sizes), 'file')}, {size(sum(sizes.values()))}"
        print(f"{loaded.path} does not need these: {total}. Another config that ran in this folder may.")
        if not (yes or _confirmed()):
            print("Nothing was removed. `--yes` removes them without asking.")
            return
        for path in sizes:
            path.unlink()
        print(f"Removed {total}.")


def _description(stem: Path) -> str:
    from kprof.records.result import Result
    from kprof.redaction import one_line

    try:
        result = Result.read(stem.with_name(f"{stem.name}.json"))
    except (KprofError, OSError):
        return ""
    return one_line(" ".join([result.finished_at[:10], result.kind, *list(result.inputs)[:1]]))


def _confirmed() -> bool:
    try:
        return typer.confirm("Remove them?")
    except typer.Abort:  # There is nobody to ask.
        print()
        return False
