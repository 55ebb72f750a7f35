"""The `kprof` command. Each subcommand imports its work only when it is called."""

import io
import sys
from typing import Annotated

import typer

from kprof.cli.clean import clean
from kprof.cli.compare import compare
from kprof.cli.doctor import doctor
from kprof.cli.estimate import estimate
from kprof.cli.init import init
from kprof.cli.profile import profile
from kprof.cli.prune import prune
from kprof.cli.run import run
from kprof.cli.trace import trace
from kprof.errors import KprofError
from kprof.redaction import printable

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (profile, init, run, doctor, prune, trace, estimate, compare, clean):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"kprof {version('kprof')}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Where an inference step spends its time, and which kernel config to ship."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every terminal has bars, or the letters of a name.
    try:
        app()
    except (KprofError, OSError) as error:
        print(printable(f"kprof: {error}"), file=sys.stderr)
        sys.exit(2)
