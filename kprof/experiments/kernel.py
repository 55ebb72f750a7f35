"""`kind: kernel`: the implementations of one operation, side by side."""

from dataclasses import replace
from typing import cast

from kprof.contest.hold import hold
from kprof.kinds.sweep.run import workshop
from kprof.kinds.sweep.settings import SweepSettings
from kprof.plan.kinds.kernel import KernelSettings
from kprof.plan.task import Task
from kprof.records.result import Measurement, Result


def profile(task: Task[KernelSettings]) -> Measurement:
    as_sweep = replace(cast(Task[SweepSettings], task), settings=task.settings.as_sweep())
    # Without the sweeps' journals: one config is compiled, and a stored failure would outlive its cure.
    shop = replace(workshop(as_sweep), folder=None)
    return hold(shop, task.settings, [Result.read(path) for path in task.upstream])
