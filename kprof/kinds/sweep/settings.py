"""Settings of `kind: sweep`: the configs of a Triton kernel, pruned and then executed."""

import math
from typing import Annotated, Any

from pydantic import Field, ValidationInfo, field_validator

from kprof.kernels import registry as kernels
from kprof.kernels.registry import KERNELS, builtin_literal
from kprof.plan.environment import install_hint
from kprof.plan.fingerprint import installed_version
from kprof.plan.folders import JOURNALS
from kprof.plan.settings import Count, Listed, TaskSpec
from kprof.tuning.settings import (
    BENCHMARK,
    COMPILER,
    INTERPRETER,
    MAX_COMPILERS,
    OPENER,
    TRITONS,
    KernelChoice,
    Scalar,
    no_triton,
)

_COMPILER_MB = 700
# Rough, and generous: a sweep that runs out of time resumes from its journal.
_COMPILE_S, _TRIAL_S = 10, 2
_USER_CONFIGS = 1000


class SweepSettings(KernelChoice):
    cache_folder = JOURNALS

    picks_a_config = True

    shared_limit: Annotated[list[Count], Listed] = []
    space: dict[str, Annotated[list[Scalar], Listed, Field(min_length=1)]] = {}
    budget: Count | None = None
    shortlist: Count = 4

    @field_validator("space")
    @classmethod
    def _parameters(cls, space: dict[str, list[Any]], info: ValidationInfo) -> dict[str, list[Any]]:
        if info.data.get("kernel") in KERNELS:
            kernels.check_builtin_space(info.data["kernel"], space)
        return {name: list(dict.fromkeys(values)) for name, values in space.items()}

    def space_changes(self) -> dict[str, list[Any]]:
        return self.space

    def builtin_space_size(self) -> int | None:
        """A user's space is known only once their file has been imported."""
        if self.kernel not in KERNELS:
            return None
        return math.prod(map(len, (builtin_literal(self.kernel, "SPACE") | self.space).values()))

    def resource_estimate(self, workers: int, timed: bool) -> tuple[float, float]:
        configs, compilers = self.builtin_space_size() or _USER_CONFIGS, min(workers, MAX_COMPILERS)
        return compilers * _COMPILER_MB, 10 + configs * (_COMPILE_S / compilers + timed * _TRIAL_S) / 60

    def task_specs(self) -> tuple[TaskSpec, ...]:
        modules = (COMPILER, *self.kernel_modules())
        return (
            TaskSpec(
                "prune",
                "kprof.kinds.sweep.prune:run",
                self.libraries(),
                modules,
                ignores=frozenset({"samples", "warmup", "max_seconds", "shortlist"}),
            ),
            TaskSpec(
                "execute",
                "kprof.kinds.sweep.run:execute",
                self.libraries(),
                (*modules, INTERPRETER, BENCHMARK, OPENER),
            ),
        )

    def skip_reason(self) -> str | None:
        if not installed_version("torch"):
            return f"torch is not installed: {install_hint('triton')}"
        if (self.kernel in KERNELS or self.target) and not any(map(installed_version, TRITONS)):
            return no_triton()
        return None
