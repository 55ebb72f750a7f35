"""`kprof profile`: from a model's name to an answer, through the workflow."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from kprof.cli.run import Remeasure, Verbose, run_workflow
from kprof.errors import KprofError, nearest

_KINDS = ("llm", "module", "diffusion")


def profile(
    model: Annotated[str, typer.Argument(help="A hub id, a folder, a GGUF file, or owner/name:Q4_K_M.")],
    backend: Annotated[str | None, typer.Option(help="torch, mlx or llama.cpp.", show_default=False)] = None,
    context: Annotated[str | None, typer.Option(metavar="N", help="Tokens in the prompt: 128, 4k...")] = None,
    batch: Annotated[str | None, typer.Option(metavar="N", help="Sequences or images in a step.")] = None,
    threads: Annotated[str | None, typer.Option(metavar="N", help="By default, every usable core.")] = None,
    max_seconds: Annotated[
        str | None, typer.Option(metavar="N", help="For sampling each phase. By default 10.")
    ] = None,
    try_changes: Annotated[
        bool, typer.Option("--try", help="Also time the changes that look promising, and rank them.")
    ] = False,
    try_seconds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="--try, within this time. By default at most 480.")
    ] = None,
    kind: Annotated[
        str | None, typer.Option(help=f"{', '.join(_KINDS)}. By default, what its files suggest.")
    ] = None,
    remeasure: Remeasure = False,
    verbose: Verbose = False,
) -> None:
    """Time a model, and show where its step spends the time. It writes its config and reports/ here."""
    from kprof.cli import profile_config
    from kprof.cli.recognise import model_name, on_the_hub
    from kprof.cli.screen import show
    from kprof.cli.trying import trial_settings
    from kprof.pipeline.folder import nothing_stale
    from kprof.plan.config import load_config

    model = model_name(model)
    options = {"kind": kind, "backend": backend, "context": context, "batch": batch, "threads": threads}
    given = {key: v for key, v in (options | {"max_seconds": max_seconds}).items() if v is not None}
    command = shlex.join(["kprof", "profile", model, *(f"{_flag(key)}={v}" for key, v in given.items())])
    try_changes |= bool(try_seconds)
    try_command = f"{command} --try" + (f" --try-seconds={try_seconds}" if try_seconds else "")
    path = profile_config.config_path()
    earlier_command, earlier = profile_config.written(path)
    # A second call need not ask the hub what the model is.
    same_hub_model = on_the_hub(model) and earlier_command.partition(" --try")[0] == command
    experiment = _experiment(model, {k: earlier[k] for k in ("kind", "backend") if same_hub_model} | given)
    repeated = earlier_command == (try_command if try_changes else command)
    if repeated and not remeasure and nothing_stale(load_config(path)):
        print("Nothing to be done: `--remeasure` takes fresh samples.", file=sys.stderr)
        raise typer.Exit(show(path, 0, try_changes))
    if note := profile_config.keep_users_report():
        print(note, file=sys.stderr)
    profile_config.write_config(path, command, experiment)
    status = _run(path, verbose, remeasure and not try_changes, progress_lines=2 if try_changes else 3)
    if not try_changes or status or not (job := profile_config.finished_job(path)):
        raise typer.Exit(show(path, status, tried=False))
    if trial := trial_settings(job, experiment, profile_config.ranked_phase(), try_seconds):
        profile_config.write_config(path, try_command, experiment | trial)
    raise typer.Exit(show(path, _run(path, verbose, remeasure, progress_lines=2), tried=True))


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _experiment(model: str, given: dict[str, str]) -> dict[str, Any]:
    """Checked, so that a mistake names the option and writes nothing."""
    from pydantic import ValidationError

    from kprof.cli.recognise import recognise
    from kprof.kinds import KINDS

    if given.get("kind", _KINDS[0]) not in _KINDS:
        raise KprofError(f"--kind: '{given['kind']}' is not valid here. {nearest(given['kind'], _KINDS)}")
    values: dict[str, Any] = {"model": model, **given}
    if not {"kind", "backend"} <= given.keys():
        kind, backend = recognise(model, given.get("backend"))
        values = {"model": model, "kind": kind, "backend": backend} | values
    kind = values.pop("kind")
    schema = KINDS[kind].settings()
    for key in values.keys() - schema.model_fields.keys():
        raise KprofError(f"{_flag(key)} does not apply to {model}, which is timed as `kind: {kind}`")
    if "breakdown" in schema.model_fields:
        values["breakdown"] = "decode"  # A prefill is slow, and its breakdown would need as many again.
    try:
        settings = schema.model_validate(values, context={"folder": Path()})
    except ValidationError as invalid:
        first = invalid.errors()[0]
        problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        ending = "" if first["type"] == "value_error" else f", not {first['input']!r}"
        raise KprofError(
            "".join([*(f"{_flag(str(key))}: " for key in first["loc"][:1]), problem, ending])
        ) from None
    if reason := settings.skip_reason():
        raise KprofError(f"{model} cannot run here: {reason}")
    checked = {key: getattr(settings, key) for key in given.keys() - {"kind"}}
    return {"name": Path(model).absolute().name or "model", "kind": kind} | values | checked


def _run(path: Path, verbose: bool, remeasure: bool, progress_lines: int) -> int:
    from kprof.pipeline.folder import nothing_stale
    from kprof.pipeline.spares import importing_ahead
    from kprof.plan.config import load_config

    config = load_config(path)
    if not remeasure and nothing_stale(config):
        return 0
    with importing_ahead(config):
        return run_workflow(path, (), verbose, remeasure, summary=False, most_lines=progress_lines)
