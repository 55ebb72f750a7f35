"""The second stage of `kind: sweep`: checks the configs that are left, and times them on the target."""

from kprof.experiments.sweep_prune import model_notices, workshop
from kprof.plan.kinds.sweep import SweepSettings
from kprof.plan.task import Task
from kprof.records.result import Measurement, Result
from kprof.sweep import execute as executing


def execute(task: Task[SweepSettings]) -> Measurement:
    assert task.previous
    measurement = executing.execute(workshop(task), Result.read(task.previous))
    measurement.notices += model_notices(task)
    return measurement
