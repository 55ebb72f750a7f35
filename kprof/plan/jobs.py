"""Turns one experiment into jobs: one for each combination of its axes."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kprof.kinds import KINDS
from kprof.plan.settings import Settings, TaskSpec
from kprof.redaction import one_line

JOB_RUNNER = "kprof.pipeline.job:run"


@dataclass(frozen=True)
class Job:
    experiment: str
    label: str
    kind: str
    settings: Settings
    after: tuple["Job", ...] = ()  # Those whose results it reads.

    def modules(self, spec: TaskSpec) -> list[str]:
        """Those of kprof from which all the code behind one of its tasks is imported."""
        kind = KINDS[self.kind]
        return [JOB_RUNNER, kind.module("settings"), kind.module("facts"), spec.runner, *spec.modules]


def axis_lists(values: dict[str, Any], axes: tuple[str, ...]) -> dict[tuple[str, ...], list[Any]]:
    """The axes that the config sets, each as a path of keys with its values."""
    found: dict[tuple[str, ...], Any] = {}
    for axis in (axis for axis in axes if axis in values):
        if isinstance(values[axis], dict):
            found |= {(axis, key): values[axis][key] for key in sorted(values[axis], key=str)}
        else:
            found[axis,] = values[axis]
    return {path: value if isinstance(value, list) else [value] for path, value in found.items()}


def job_count(lists: dict[tuple[str, ...], list[Any]]) -> int:
    return math.prod(map(len, lists.values()))


def combinations(values: dict[str, Any], lists: dict[tuple[str, ...], list[Any]]) -> Iterator[dict[str, Any]]:
    for choice in itertools.product(*lists.values()):
        one = dict(values)
        for (axis, *key), value in zip(lists, choice, strict=True):
            one[axis] = {**one[axis], key[0]: value} if key else value
        yield one


def label(name: str, settings: Settings, lists: dict[tuple[str, ...], list[Any]]) -> str:
    """The name, with each axis that the config sets: `granite[backend=mlx,context=8]`."""
    values = settings.axis_values()
    shown = [f"{path[-1]}={value}" for path in lists if (value := values.get(".".join(path))) is not None]
    return one_line(f"{name}[{','.join(shown)}]") if shown else name
