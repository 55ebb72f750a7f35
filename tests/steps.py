"""Runs a kind's `steps` in the test's own process, as one side of a comparison would."""

import importlib
from pathlib import Path
from typing import NamedTuple

from kprof.backends import find_devices, use_library
from kprof.kinds import KINDS
from kprof.measure.sampler import Budget
from kprof.models.download import resolve
from kprof.plan.task import Task


class Seen(NamedTuple):
    spans: dict  # Of each phase that it times.
    untimed: dict
    outputs: object
    warnings: list


def task_of(kind, device="cpu", folder=".", **values):
    settings = KINDS[kind].settings().model_validate(values, context={"folder": Path(folder)})
    backend = settings.backend_name()
    if library := settings.backend_library():
        use_library(backend, library)
    info = next(info for info in find_devices(backend) if info.id == device)
    manifests = tuple(map(resolve, settings.sources()[:1]))
    return Task(kind, settings, "", "", Path(), {}, 1, info, manifests)


def one_side(values, kind, phases):
    with importlib.import_module(KINDS[kind].module("steps")).steps(task_of(kind, **values), phases) as steps:
        # Twice over, since the phases share a model, and one must leave it fit for the other.
        for step in [*steps.phases.values()] * 2:
            with step.case.around():
                assert step.timer(step.case.run) > 0
        outputs = steps.outputs()
        spans = {name: step.spans(Budget(samples=2, warmup=0)) for name, step in steps.phases.items()}
        return Seen(spans, dict(steps.untimed), outputs, [warning.code for warning in steps.warnings])
