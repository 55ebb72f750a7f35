"""A sweep's two tasks: `prune` rejects configs that cannot run, and `execute` checks and times the rest."""

from kprof.kinds.sweep import execute as executing
from kprof.kinds.sweep import prune as pruning
from kprof.kinds.sweep.settings import SweepSettings
from kprof.plan.folders import JOURNALS
from kprof.plan.task import Task
from kprof.records.result import Measurement, Result
from kprof.records.warning import ResultWarning
from kprof.tuning.context import SweepContext, model_config, task_context


def prune(task: Task[SweepSettings]) -> Measurement:
    return pruning.prune(_context(task), compile_ahead=task.scheduled)


def execute(task: Task[SweepSettings]) -> Measurement:
    assert task.previous
    measurement = executing.execute(_context(task), Result.read(task.previous))
    config = model_config(task) or {}
    if config.get("quantization_config") or config.get("quantization"):
        message = f"{task.settings.model} is quantised, and only its sizes were taken: the kernel is not"
        next_step = "Sweep the quantised kernel that you serve, as a kprof.Kernel."
        measurement.warnings.append(ResultWarning(code="quantised", message=message, next_step=next_step))
    return measurement


def _context(task: Task[SweepSettings]) -> SweepContext[SweepSettings]:
    return task_context(task, task.output.parent.parent / JOURNALS)
