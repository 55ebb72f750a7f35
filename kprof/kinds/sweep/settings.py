"""Settings of `kind: sweep`: the configs of a Triton kernel, pruned and then executed."""

from typing import Annotated, Any

from pydantic import Field, ValidationInfo, field_validator

from kprof.kernels import registry as kernels
from kprof.kernels.registry import KERNELS
from kprof.plan.environment import install_hint
from kprof.plan.fingerprint import installed_version
from kprof.plan.settings import Count, Listed, Stage
from kprof.tuning.settings import (
    BENCH,
    COMPILER,
    INTERPRETER,
    TRITONS,
    KernelChoice,
    Scalar,
    no_triton,
)


class SweepSettings(KernelChoice):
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

    def stages(self) -> tuple[Stage, ...]:
        modules = (COMPILER, *self.kernel_modules())
        return (
            Stage(
                "prune",
                "kprof.kinds.sweep.run:prune",
                self.libraries(),
                modules,
                ignores=frozenset({"samples", "warmup", "max_seconds", "shortlist"}),
            ),
            Stage(
                "execute",
                "kprof.kinds.sweep.run:execute",
                self.libraries(),
                (*modules, INTERPRETER, BENCH, "kprof.backends.torch"),
            ),
        )

    def obstacle(self) -> str | None:
        if not installed_version("torch"):
            return f"torch is not installed: {install_hint('triton')}"
        if (self.kernel in KERNELS or self.target) and not any(map(installed_version, TRITONS)):
            return no_triton()
        return None
