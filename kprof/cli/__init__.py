"""The `kprof` command. Each subcommand imports its work only when it is called."""

import sys

import typer

from kprof.cli.prune import prune
from kprof.cli.trace import trace
from kprof.errors import KprofError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(prune)
app.command()(trace)


@app.callback()
def _about() -> None:
    """Where an inference step spends its time, and which kernel config to ship."""


def main() -> None:
    try:
        app()
    except KprofError as error:
        print(f"kprof: {error}", file=sys.stderr)
        sys.exit(2)
