"""A sweep's two tasks: `prune` rejects configs that cannot run, and `execute` checks and times the rest."""

from kprof.kinds.sweep import execute as executing
from kprof.kinds.sweep import prune as pruning
from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.settings import SweepSettings
from kprof.plan.folders import JOURNALS
from kprof.plan.task import Task
from kprof.records.result import Measurement, Result
from kprof.tuning.context import SweepContext, task_context


def prune(task: Task[SweepSettings]) -> Measurement:
    return pruning.prune(_context(task), compile_ahead=task.scheduled)


def execute(task: Task[SweepSettings]) -> Measurement:
    assert task.previous
    context = _context(task)
    measurement = executing.execute(context, Result.read(task.previous))
    assert isinstance(measurement.facts, SweepFacts)
    measurement.warnings += context.model_warnings(measurement.facts.shape)
    return measurement


def _context(task: Task[SweepSettings]) -> SweepContext[SweepSettings]:
    return task_context(task, task.output.parent.parent / JOURNALS)
