"""A sweep's second task, which checks and times the configs that `prune.py` left."""

from kprof.kinds.sweep import execute as executing
from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.related import stored_sweeps
from kprof.kinds.sweep.settings import SweepSettings
from kprof.plan.folders import JOURNALS
from kprof.plan.task import Task
from kprof.records.result import Measurement, Result
from kprof.tuning.context import task_context


def execute(task: Task[SweepSettings]) -> Measurement:
    assert task.previous
    context = task_context(task, task.output.parent.parent / JOURNALS)
    measurement = executing.execute(context, Result.read(task.previous), stored_sweeps(task.output.parent))
    assert isinstance(measurement.facts, SweepFacts)
    measurement.warnings += context.model_warnings(measurement.facts.shape)
    return measurement
