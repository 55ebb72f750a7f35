"""`kprof estimate`: whether a model fits a GPU, and how fast it should be, from its config alone."""

import contextlib
import json
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kprof.errors import KprofError, nearest

if TYPE_CHECKING:
    from kprof.kinds.estimate.facts import EstimateFacts
    from kprof.kinds.estimate.settings import EstimateSettings

_WIDTH = 100


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def estimate(
    model: Annotated[str, typer.Argument(help="A hub id, or a folder with a config.json.")],
    target: Annotated[list[str], _option("GPU", "h100, b200, mi300x, rtx4090...")],
    context: Annotated[list[str] | None, _option("N", "Tokens of each sequence. 1024 by default.")] = None,
    batch: Annotated[list[str] | None, _option("N", "Sequences. 1 by default.")] = None,
    tensor_parallel: Annotated[list[str] | None, _option("N", "GPUs that share each layer.")] = None,
    weights: Annotated[
        list[str] | None, _option("TYPE", "16-bit, fp8, int8 or 4-bit. By default the checkpoint's.")
    ] = None,
    cache: Annotated[list[str] | None, _option("TYPE", "16-bit or fp8. By default the checkpoint's.")] = None,
    measured: Annotated[
        list[str] | None,
        _option("MS[,KEY=VALUE...]", "A step that you timed, such as 31,batch=8. It corrects its curve."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a list of `estimates` rows.")] = False,
) -> None:
    """Estimate whether a model fits a GPU, and a good engine's step on it. Options may be repeated."""
    from kprof.kinds.estimate.run import estimate_all, read_model
    from kprof.models.download import model_folder, resolve

    axes = {"target": target, "context": context, "batch": batch, "tensor_parallel": tensor_parallel}
    axes |= {"weights": weights, "cache": cache}
    values = {axis: written for axis, written in axes.items() if written}
    settings = _settings({"model": model, **values, "measured": list(map(_point, measured or []))})
    if reason := settings.skip_reason():
        raise KprofError(reason)
    with contextlib.redirect_stdout(sys.stderr):  # A download names its files.
        costs = read_model(model_folder(resolve(settings.sources()[0])), model)
    facts = estimate_all(costs, settings)
    if as_json:
        print(json.dumps(list(facts.rows()), indent=1))
    else:
        _show(facts, model)
    for reason in dict.fromkeys(each.reason for each in facts.refused):
        print(f"kprof: not estimated: {reason}", file=sys.stderr)


def _point(written: str) -> dict[str, str]:
    pairs = (each.rpartition("=") for each in written.split(","))
    point = [(key.strip().replace("-", "_") or "ms", value.strip()) for key, _, value in pairs]
    if len(dict(point)) < len(point):
        raise KprofError(
            f"--measured: expected one time and then KEY=VALUE, as in 31,batch=8, not '{written}'"
        )
    return dict(point)


def _settings(values: dict[str, Any]) -> "EstimateSettings":
    from pydantic import ValidationError

    from kprof.kinds.estimate.settings import EstimateSettings, MeasuredPoint

    try:
        return EstimateSettings.model_validate(values, context={"folder": Path()})
    except ValidationError as invalid:
        first = invalid.errors()[0]
        where = [f"--{name}".replace("_", "-").replace("--model", "MODEL") for name in first["loc"][:1]]
        problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if first["type"] == "extra_forbidden":
            problem = (
                f"'{first['loc'][-1]}' is not a key. {nearest(first['loc'][-1], MeasuredPoint.model_fields)}"
            )
        elif first["type"] == "missing":
            problem = "it gives no time"
        elif first["type"] != "value_error":
            problem += f", not {first['input']!r}"
        raise KprofError(": ".join([*where, problem])) from None


def _show(facts: "EstimateFacts", model: str) -> None:
    from kprof.kinds.estimate import tables
    from kprof.redaction import printable
    from kprof.report.formatting import aligned

    lines = [f"{printable(model)}: {facts.parameters:,} parameters", tables.SCOPE]
    for table in (tables.memory_table(facts), tables.steps_table(facts), tables.parts_table(facts)):
        if table.rows:
            rows = [list(map(str, row)) for row in (table.columns, *table.rows)]
            lines += ["", table.title, *aligned(rows), *textwrap.wrap(table.note, _WIDTH)]
    if not tables.steps_table(facts).rows:
        lines += ["", "Nothing fits. Raise --tensor-parallel, or choose smaller --weights."]
    if notes := tables.notes(facts):
        lines += ["", *notes]
    print("\n".join(lines))
