"""`kprof prune`: the dry run of a sweep."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kprof.errors import KprofError
from kprof.redaction import redact

if TYPE_CHECKING:
    from kprof.kinds.sweep.facts import SweepFacts
    from kprof.kinds.sweep.settings import SweepSettings
    from kprof.records.result import Measurement

FailIfUnfit = Annotated[
    bool, typer.Option("--fail-if-unfit", help="Exit with 1 unless each launch has a config that fits.")
]


def prune(
    target: Annotated[list[str], typer.Option(help="A GPU or an architecture: h100, sm_89, mi300x...")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="KERNEL | [-- ARGS]",
            help="A built-in kernel, `all`, or file.py:object. With --script, the script's own arguments.",
            show_default=False,
        ),
    ] = None,
    script: Annotated[
        str | None, typer.Option(metavar="FILE", help="Run this CUDA script, and check every Triton launch.")
    ] = None,
    fail_if_unfit: FailIfUnfit = False,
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
    """Show which configs of a kernel or a script can run on a GPU, which need not be present."""
    from kprof.kinds.sweep.facts import SweepFacts

    values = _subject(arguments or [], script, shape, space) | {"shared_limit": shared_limit or []}
    sweeps = _sweeps(values, target)
    rows: list[dict[str, object]] = []
    problems, errors = [], []
    for settings in sweeps:
        if reason := settings.skip_reason():
            raise KprofError(reason)
        name = settings.axis_values()["target"]
        try:
            pruned = _pruned(settings, keep_failures=len(sweeps) > 1 or fail_if_unfit)
        except KprofError as error:  # One target's failure must not hide the others.
            if len(sweeps) == 1:
                raise
            errors.append(f"{name}: {error}")
            rows.append(SweepFacts.failure_row(settings.kernel or str(script), name, str(error)))
            continue
        facts = pruned.facts
        assert isinstance(facts, SweepFacts)
        rows += facts.table()
        if not as_json:
            print(_kernel_text(facts) if facts.launches is None else _script_text(facts))
        for warning in pruned.warnings:
            _say(f"{warning.message}. {warning.next_step}")
        problems += [f"{name}: {problem}" for problem in facts.unfit()]
    if len(errors) == len(sweeps):
        raise KprofError(errors[0])
    if as_json:
        print(json.dumps(rows, indent=1))
    for problem in (*errors, *problems):
        _say(problem)
    raise typer.Exit(int(fail_if_unfit and bool(errors or problems)))


def check_fit() -> int:
    """The status that `--fail-if-unfit` gives a run that ended well."""
    from kprof.plan.folders import REPORTS
    from kprof.records.run import INDEX, Run

    run = Run.read(REPORTS / INDEX)
    results, sweeps = run.results(REPORTS), [entry for entry in run.entries if entry.kind == "sweep"]
    problems = [] if sweeps else ["the config has no sweep, so nothing was checked"]
    for entry in sweeps:
        found = (
            results[entry.job].facts.unfit() if entry.status == "ok" else [f"{entry.status}: {entry.reason}"]
        )
        problems += [f"{entry.job}: {problem}" for problem in found]
    for problem in problems:
        _say(problem)
    return int(bool(problems))


def _pruned(settings: "SweepSettings", keep_failures: bool) -> "Measurement":
    from kprof.kinds.sweep.prune import prune as prune_kernel
    from kprof.kinds.sweep.script import prune_script
    from kprof.plan.host import usable_threads
    from kprof.tuning.context import SweepContext

    context = SweepContext(settings, usable_threads())
    return prune_script(context) if settings.script else prune_kernel(context, keep_failures=keep_failures)


def _say(text: str) -> None:
    sys.stdout.flush()
    print(redact(f"kprof: {text}"), file=sys.stderr)


def _subject(
    arguments: list[str], script: str | None, shape: list[str] | None, space: list[str] | None
) -> dict[str, Any]:
    if script is not None:
        if shape or space:
            raise KprofError("--shape and --space apply to a KERNEL. Give a script its arguments after --")
        if not Path(script).is_file():
            raise KprofError(f"--script: there is no file {script}")
        return {"script": script, "args": arguments}
    if len(arguments) != 1:
        raise KprofError("name one KERNEL, or a script with --script FILE")
    if arguments[0].endswith(".py"):
        raise KprofError(f"KERNEL: expected file.py:object. To run a script, write --script {arguments[0]}")
    sizes, parameters = _assignments("--shape", shape), _assignments("--space", space)
    if twice := [key for key, texts in sizes.items() if len(texts) > 1]:
        raise KprofError(f"--shape: '{twice[0]}' is given twice. Run the command once for each shape")
    return {
        "kernel": arguments[0],
        "shape": {key: _value(text) for key, (text,) in sizes.items()},
        "space": {key: list(map(_value, ",".join(texts).split(","))) for key, texts in parameters.items()},
    }


def _target(written: str, limits: list[str]) -> object:
    """An architecture that is not listed has the largest `--shared-limit`."""
    from pydantic import TypeAdapter

    from kprof.hardware.gpus import ARCHITECTURE_FORM, ARCHITECTURES
    from kprof.plan.settings import Count

    if written in ARCHITECTURES or not ARCHITECTURE_FORM.fullmatch(written):
        return written
    if not limits:
        raise KprofError(f"--target: kprof does not know the limits of {written}: add --shared-limit BYTES")
    most = max(TypeAdapter(dict[str, list[Count]]).validate_python({"shared_limit": limits})["shared_limit"])
    return {"name": written, "architecture": written, "shared_bytes": most}


def _sweeps(values: dict[str, Any], targets: list[str]) -> list["SweepSettings"]:
    from pydantic import ValidationError

    from kprof.kinds.sweep.settings import SweepSettings

    try:
        return [
            SweepSettings.model_validate({**expanded, "target": target}, context={"folder": Path()})
            for expanded in SweepSettings.expand(values)
            for target in [_target(written, values["shared_limit"]) for written in targets]
        ]
    except ValidationError as invalid:
        first = invalid.errors()[0]
        name = str(first["loc"][0]) if first["loc"] else "kernel"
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


def _kernel_text(facts: "SweepFacts") -> str:
    lines = []
    for limit in facts.shared_limits:
        rows = [row.under(limit) for row in facts.rows]
        outcomes = [row.outcome if row.screened else "unknown" for row in rows]
        cells = []
        for row, outcome in zip(rows, outcomes, strict=True):
            known = row.shared_bytes is not None
            sizes = [str(row.shared_bytes), f"{(row.shared_bytes or 0) / limit:.0%}"] if known else ["", ""]
            cells.append([*map(str, row.config.values()), *sizes, outcome, row.reason or ""])
        counts = Counter(outcomes)
        unknown = f", {counts['unknown']} unknown" if counts["unknown"] else ""
        lines += [
            _table([*facts.space, "shared", "of limit", "outcome", "reason"], cells, left=0),
            f"\n{_heading(facts, limit)}: {counts['fits']} of {len(rows)} configs fit, "
            f"{counts['rejected']} rejected, {counts['failed']} failed{unknown}\n",
        ]
    return "\n".join(lines)


def _script_text(facts: "SweepFacts") -> str:
    from kprof.tuning.configs import config_label

    lines, launches = [], facts.launches or []
    for limit in facts.shared_limits:
        cells = []
        for launch in launches:
            for row in (row.under(limit) for row in launch.rows):
                outcome, reason = launch.verdict(row)
                sizes = ["" if row.shared_bytes is None else str(row.shared_bytes), str(limit)]
                # The columns beside it say all that a reason about shared memory would.
                remark = "" if not reason or reason.startswith("shared memory") else f": {reason}"
                where = f"{launch.file}:{launch.line}"
                cells.append([launch.name, where, *sizes, outcome, config_label(row.config) + remark])
        if cells:
            lines.append(_table(["kernel", "file", "shared", "allowed", "outcome", "config"], cells, left=2))
        guessed = sum(bool(launch.guessed_at) for launch in launches)
        ending = f", {guessed} unknown" if guessed else ""
        ending += ", and others may have been missed" if facts.gaps else ""
        fit = sum(launch.runs(limit) for launch in launches)
        lines.append(f"\n{_heading(facts, limit)}: {fit} of {len(launches)} launches fit{ending}\n")
    return "\n".join(lines)


def _heading(facts: "SweepFacts", limit: int) -> str:
    target = facts.target
    built_for = f"modelled on {target.architecture}" if target.stand_in else target.architecture
    return f"{facts.kernel} on {target.name} ({built_for}), {limit} bytes of shared memory a block"


def _table(headings: list[str], rows: list[list[str]], left: int) -> str:
    """The first `left` columns and the last two are text."""
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False, emoji=False, width=2000)
    table = Table(*headings, box=None, pad_edge=False)
    for column in table.columns[left:-2]:
        column.justify = "right"
    for row in rows:
        table.add_row(*map(redact, row))
    with console.capture() as text:
        console.print(table)
    return "\n".join(line.rstrip() for line in text.get().splitlines())
