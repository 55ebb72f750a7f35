"""`kprof trace`: where the time of one trace goes. It loads no numeric library."""

import json
import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kprof.errors import KprofError


def trace(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE",
            show_default=False,
            help="A PyTorch profiler JSON or Tenstorrent CSV, plain or gzipped, an Nsight SQLite export, "
            "or a folder with one trace or one for each rank. With --script: its arguments, after `--`.",
        ),
    ] = None,
    capture: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The trace of the graphs' capture, for their shapes.")
    ] = None,
    script: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Run this Python script under torch's profiler.")
    ] = None,
    start: Annotated[str | None, typer.Option(metavar="SIGNPOST", help="Begin at this signpost.")] = None,
    end: Annotated[str | None, typer.Option(metavar="SIGNPOST", help="Stop at this signpost.")] = None,
    op_class: Annotated[
        list[str] | None, typer.Option(metavar="CLASS=PATTERN", help="Put the ops that match in this class.")
    ] = None,
    target: Annotated[
        list[str] | None, typer.Option(metavar="GPU", help="Project the ops that have shapes to this GPU.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as one JSON object.")] = False,
) -> None:
    """Explain a trace: its steps, op classes, rooflines, idle time and ranks."""
    from kprof.cli.reading import reading_status
    from kprof.hardware.sheets import sheet_name
    from kprof.kinds.trace.terminal import lines
    from kprof.traces.estimates import estimate_phases
    from kprof.traces.formats import read_trace
    from kprof.traces.op_classes import user_rules
    from kprof.traces.phases import split_phases
    from kprof.traces.script import script_trace
    from kprof.traces.totals import summarise_trace, trace_warnings

    arguments = arguments or []
    if not script and len(arguments) != 1:
        two = " To compare two, run `kprof compare OLD NEW`; for ranks, name their folder." * bool(arguments)
        raise KprofError(f"name one trace, or a script with --script.{two}")
    if malformed := [rule for rule in op_class or () if "=" not in rule]:
        raise KprofError(f"--op-class {malformed[0]}: write a class and a pattern, such as gemm=my_kernel")
    rules = user_rules(
        (name, pattern) for name, _, pattern in (rule.partition("=") for rule in op_class or ())
    )
    try:
        targets = list(map(sheet_name, target or ()))
    except ValueError as error:
        raise KprofError(f"--target: {error}") from None
    with (
        script_trace(script, arguments) if script else nullcontext(Path(arguments[0])) as file,
        reading_status(),
    ):
        read = read_trace(file, start, end, capture, rules)
    summary = summarise_trace(read, split_phases(read))
    estimates, refusals = estimate_phases(summary, targets)
    warnings = [*trace_warnings(read, summary), *refusals]
    if as_json:
        extras = {
            "evidence": "imported",
            "work_evidence": "modelled",
            "estimates": list(map(asdict, estimates)),
            "warnings": list(map(asdict, warnings)),
        }
        print(json.dumps(asdict(summary) | extras, indent=1))
    else:
        print("\n".join(lines(summary, estimates)), flush=True)
    for warning in warnings:
        print(f"kprof: {warning.message}. {warning.next_step}", file=sys.stderr)
