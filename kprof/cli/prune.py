"""`kprof prune`: the dry run of a sweep."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kprof.errors import KprofError

if TYPE_CHECKING:
    from kprof.kinds.sweep.facts import SweepFacts
    from kprof.kinds.sweep.settings import SweepSettings


def prune(
    kernel: Annotated[str, typer.Argument(help="A built-in kernel, `all`, or file.py:object.")],
    target: Annotated[list[str], typer.Option(help="A GPU or an architecture: h100, sm_89, mi300x...")],
    shared_limit: Annotated[
        list[str] | None,
        typer.Option(metavar="BYTES", help="Allow a block less shared memory than the GPU does."),
    ] = None,
    shape: Annotated[list[str] | None, typer.Option(metavar="KEY=N", help="Change a size.")] = None,
    space: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="Replace the values of a parameter.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a list of `sweeps` rows.")] = False,
) -> None:
    """Show which configs of a kernel can run on a GPU, which need not be present. Options may be repeated."""
    from kprof.kinds.sweep import prune as pruning
    from kprof.kinds.sweep.facts import SweepFacts
    from kprof.plan.host import usable_threads
    from kprof.tuning.context import SweepContext

    sizes, parameters = _assignments("--shape", shape), _assignments("--space", space)
    if twice := [key for key, texts in sizes.items() if len(texts) > 1]:
        raise KprofError(f"--shape: '{twice[0]}' is given twice. Run the command once for each shape")
    values = {
        "kernel": kernel,
        "shared_limit": shared_limit or [],
        "shape": {key: _value(text) for key, (text,) in sizes.items()},
        "space": {key: list(map(_value, ",".join(texts).split(","))) for key, texts in parameters.items()},
    }
    rows = []
    for settings in _sweeps(values, target):
        if reason := settings.skip_reason():
            raise KprofError(reason)
        pruned = pruning.prune(SweepContext(settings, usable_threads()))
        assert isinstance(pruned.facts, SweepFacts)
        rows += pruned.facts.table()
        if not as_json:
            _show(pruned.facts)
        for warning in pruned.warnings:
            print(f"kprof: {warning.message}. {warning.next_step}", file=sys.stderr)
    if as_json:
        print(json.dumps(rows, indent=1))


def _sweeps(values: dict[str, Any], targets: list[str]) -> list["SweepSettings"]:
    from pydantic import ValidationError

    from kprof.kinds.sweep.settings import SweepSettings

    try:
        return [
            SweepSettings.model_validate({**expanded, "target": target}, context={"folder": Path()})
            for expanded in SweepSettings.expand(values)
            for target in targets
        ]
    except ValidationError as invalid:
        first = invalid.errors()[0]
        name = str(first["loc"][0])
        where = "KERNEL" if name == "kernel" else f"--{name.replace('_', '-')}"
        problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        ending = "" if first["type"] == "value_error" else f", not {first['input']!r}"
        raise KprofError(f"{where}: {problem}{ending}") from None


def _assignments(option: str, written: list[str] | None) -> dict[str, list[str]]:
    """The texts given for each key."""
    found: dict[str, list[str]] = {}
    for key, equals, text in (each.partition("=") for each in written or []):
        if not (key and equals and text):
            raise KprofError(f"{option}: expected KEY=VALUE, not '{key}{equals}{text}'")
        found.setdefault(key.strip(), []).append(text)
    return found


def _value(text: str) -> object:
    try:
        return json.loads(text.lower())
    except ValueError:
        return text.strip()


def _show(facts: "SweepFacts") -> None:
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False, emoji=False, width=1000)
    target = facts.target
    built_for = f"modelled on {target.architecture}" if target.stand_in else target.architecture
    for limit in facts.shared_limits:
        rows = [row.under(limit) for row in facts.rows]
        table = Table(*facts.space, "shared", "of limit", "outcome", "reason", box=None, pad_edge=False)
        for column in table.columns[:-2]:
            column.justify = "right"
        outcomes = [row.outcome if row.screened else "unknown" for row in rows]
        for row, outcome in zip(rows, outcomes, strict=True):
            known = row.shared_bytes is not None
            sizes = [str(row.shared_bytes), f"{(row.shared_bytes or 0) / limit:.0%}"] if known else ["", ""]
            table.add_row(*map(str, row.config.values()), *sizes, outcome, row.reason)
        with console.capture() as text:
            console.print(table)
        print("\n".join(line.rstrip() for line in text.get().splitlines()))
        counts = Counter(outcomes)
        unknown = f", {counts['unknown']} unknown" if counts["unknown"] else ""
        print(
            f"\n{facts.kernel} on {target.name} ({built_for}), {limit} bytes of shared memory a block: "
            f"{counts['fits']} of {len(rows)} configs fit, {counts['rejected']} rejected, "
            f"{counts['failed']} failed{unknown}\n"
        )
