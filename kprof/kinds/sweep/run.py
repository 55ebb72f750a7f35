"""A sweep's two tasks: `prune` rejects configs that cannot run, and `execute` checks and times the rest."""

from typing import Any

from kprof.kinds.sweep import execute as executing
from kprof.kinds.sweep import prune as pruning
from kprof.kinds.sweep.settings import JOURNALS, SweepSettings
from kprof.models.checkpoint import read_json
from kprof.models.download import model_folder
from kprof.models.sizes import read_sizes
from kprof.plan.task import Task
from kprof.records.result import Measurement, Result
from kprof.records.warning import ResultWarning
from kprof.tuning.context import Workshop
from kprof.tuning.problem import Request


def prune(task: Task[SweepSettings]) -> Measurement:
    return pruning.prune(workshop(task), compile_ahead=task.scheduled)


def model_warnings(task: Task[SweepSettings]) -> list[ResultWarning]:
    config = _model_config(task)
    if not (config and (config.get("quantization_config") or config.get("quantization"))):
        return []
    message = f"{task.settings.model} is quantised, and only its sizes were taken: the kernel is not"
    next_step = "Sweep the quantised kernel that you serve, as a kprof.Kernel."
    return [ResultWarning(code="quantised", message=message, next_step=next_step)]


def workshop(task: Task[SweepSettings]) -> Workshop:
    settings, sizes = task.settings, None
    if (config := _model_config(task)) is not None:
        stated = {**config, **(config.get("text_config") or {})}
        dtype = stated.get("dtype") or stated.get("torch_dtype")
        # Servers run a float32 checkpoint in 16 bits.
        sizes = read_sizes(config).model_dump() | {
            "dtype": dtype if dtype in ("float16", "bfloat16") else None
        }
    depends = task.manifests[bool(settings.model) :][: len(settings.depends)]
    folder = task.output.parent.parent / JOURNALS
    versions = tuple(manifest.version for manifest in depends)
    return Workshop(Request(settings, sizes), task.threads, task.device, folder, versions, site=task.site)


def _model_config(task: Task[SweepSettings]) -> dict[str, Any] | None:
    return read_json(model_folder(task.manifests[0]) / "config.json") if task.settings.model else None


def execute(task: Task[SweepSettings]) -> Measurement:
    assert task.previous
    measurement = executing.execute(workshop(task), Result.read(task.previous))
    measurement.warnings += model_warnings(task)
    return measurement
