"""Settings of `kind: sweep`: the configs of a Triton kernel, pruned and then executed."""

import math
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from kprof.kernels import registry as kernels
from kprof.kernels.registry import KERNELS, builtin_literal
from kprof.plan.environment import install_hint
from kprof.plan.fingerprint import installed_version
from kprof.plan.folders import JOURNALS
from kprof.plan.settings import Count, ExistingPath, Listed, Settings, TaskSpec
from kprof.plan.user_code import UserObject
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

SCRIPT_SCREEN = "kprof.tuning.script_screen:screen_script"
SCRIPT_TUNER = "kprof.tuning.script_tuner:tune_script"
_SCRIPT_KEYS = {"script", "args", "target", "shared_limit", "device", "threads", "seed", "machine"}
_COMPILER_MB = 700
# Rough, and generous: a sweep that runs out of time resumes from its journal.
_COMPILE_S, _TRIAL_S = 10, 2
_USER_CONFIGS = 1000


class SweepSettings(KernelChoice):
    cache_folder = JOURNALS

    picks_a_config = True

    axes = (*KernelChoice.axes, "script")

    kernel: str = Field("", description="Left out with a `script`.")
    script: ExistingPath | None = Field(
        None, description="A CUDA script whose Triton launches are checked and tuned."
    )
    args: Annotated[list[Annotated[str, Field(coerce_numbers_to_str=True)]], Listed] = Field(
        [], description="The script's arguments."
    )
    shared_limit: Annotated[list[Count], Listed] = Field(
        [],
        description="Bytes of shared memory a block may have, if less than the target's. A list shows what "
        "each limit costs.",
    )
    space: dict[str, Annotated[list[Scalar], Listed, Field(min_length=1)]] = Field(
        {},
        description="Replaces these parameters' values. It may add Triton's options, such as `num_warps`, "
        "and optional arguments of `launch`.",
    )
    budget: Count | None = Field(
        None,
        description="Trials for a search, rejected ones included. Without the target, a random sample. By "
        "default every config is tried.",
    )
    shortlist: Count = Field(
        4, description="Without the target: how many configs are compiled in full and checked."
    )

    @field_validator("space")
    @classmethod
    def _parameters(cls, space: dict[str, list[Any]], info: ValidationInfo) -> dict[str, list[Any]]:
        if info.data.get("kernel") in KERNELS:
            kernels.check_builtin_space(info.data["kernel"], space)
        return {name: list(dict.fromkeys(values)) for name, values in space.items()}

    @field_validator("script")
    @classmethod
    def _a_file(cls, script: str | None) -> str | None:
        if script and not Path(script).is_file():
            raise ValueError(f"{script} is a folder: name a Python file")
        return script

    @model_validator(mode="after")
    def _kernel_or_script(self) -> Self:
        if bool(self.kernel) == bool(self.script):
            raise ValueError("one of `kernel` and `script` is required, and not both")
        if self.kernel and self.args:
            raise ValueError("`args` applies to a `script`, and there is none")
        unused = self.model_fields_set - _SCRIPT_KEYS - Settings.model_fields.keys()
        if self.script and (key := next((k for k in sorted(unused) if self._is_changed(k)), None)):
            raise ValueError(f"`{key}` does not apply to a `script`, which has its own shapes and configs")
        return self

    def _is_changed(self, key: str) -> bool:
        return bool(getattr(self, key) != type(self).model_fields[key].default)

    def user_object(self) -> UserObject | None:
        return UserObject(Path(self.script), "__main__") if self.script else super().user_object()

    def axis_values(self) -> dict[str, Any]:
        return super().axis_values() | ({"script": Path(self.script).name} if self.script else {})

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
        if self.script:
            runners = "kprof.kinds.sweep.script"
            return (
                TaskSpec("prune", f"{runners}:prune", self.libraries(), (SCRIPT_SCREEN,)),
                TaskSpec("execute", f"{runners}:execute", self.libraries(), (SCRIPT_SCREEN, SCRIPT_TUNER)),
            )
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
                (*self.libraries(), "vllm", "sglang"),  # For the tuned files that they ship.
                (*modules, INTERPRETER, BENCHMARK, OPENER),
            ),
        )

    def skip_reason(self) -> str | None:
        if not installed_version("torch"):
            return f"torch is not installed: {install_hint('triton')}"
        if (self.kernel in KERNELS or self.target or self.script) and not any(
            map(installed_version, TRITONS)
        ):
            return no_triton()
        return None
