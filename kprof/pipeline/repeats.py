"""Calls a task's runner: here, or with `repeats` in that many fresh processes, one after another."""

import pkgutil

from kprof.isolate import Worker
from kprof.plan.settings import Settings, Timed
from kprof.plan.task import Task
from kprof.records.merge import merge
from kprof.records.result import Measurement
from kprof.records.warning import ResultWarning

_REPEATED = "profile"


def measure(task: Task[Settings]) -> Measurement:
    # A variant starts its own processes.
    repeats = task.settings.repeats if isinstance(task.settings, Timed) and not task.variant else 1
    if repeats > 1 and task.output.parent.name == _REPEATED:
        return merge([_in_a_fresh_process(task, number, repeats) for number in range(1, repeats + 1)])
    found: Measurement = pkgutil.resolve_name(task.runner)(task)
    if repeats > 1 and task.runner == task.settings.task_specs()[-1].runner:
        message = f"`repeats` is {repeats}, but a {task.kind} is timed in one process"
        found.warnings.append(
            ResultWarning(code="not_repeated", message=message, next_step="Remove `repeats`.")
        )
    return found


def _in_a_fresh_process(task: Task[Settings], number: int, repeats: int) -> Measurement:
    """The process has ended, and freed the device, before this returns."""
    print(f"Process {number} of {repeats}")
    with Worker() as worker:
        found: Measurement = worker.call(task.runner, task)
    return found
