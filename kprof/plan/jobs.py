"""Turns one experiment into jobs: one for each combination of its axes."""

import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kprof.kinds import KINDS
from kprof.plan.python_path import path_entries
from kprof.plan.settings import Settings, TaskSpec
from kprof.plan.variants import STEPS_MODULE, VARIANT_RUNNER, VariantCheck
from kprof.redaction import one_line

JOB_RUNNER = "kprof.pipeline.job:run"


@dataclass(frozen=True)
class Variant:
    name: str
    changes: dict[str, Any]  # As written, without their secrets.
    base: "Job"
    check: VariantCheck


@dataclass(frozen=True)
class Job:
    experiment: str
    label: str
    kind: str
    settings: Settings
    after: tuple["Job", ...] = ()  # Those whose results it reads.
    variant: Variant | None = None  # If it only compares these settings with another job's.

    def modules(self, spec: TaskSpec) -> list[str]:
        """Those of kprof from which all the code behind one of its tasks is imported."""
        kind = KINDS[self.kind]
        own = [JOB_RUNNER, kind.module("settings"), kind.module("facts"), spec.runner, *spec.modules]
        compares = self.variant and spec == self.settings.task_specs()[-1]
        return [*own, VARIANT_RUNNER, kind.module(STEPS_MODULE)] if compares else own

    def sides(self) -> list["Job"]:
        """The jobs whose code it runs."""
        return [self.variant.base, self] if self.variant else [self]

    def python_path(self, on_this_host: bool = True) -> list[str]:
        """The entries whose code it depends on. A check must not pass on old code, so a variant has all."""
        inherited = os.environ if self.variant and on_this_host else {}
        return [entry for side in self.sides() for entry in path_entries({**inherited, **side.settings.env})]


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
