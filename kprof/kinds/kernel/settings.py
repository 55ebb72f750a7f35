"""Settings of `kind: kernel`: the implementations of one operation, side by side."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, computed_field, field_validator

from kprof.kernels.registry import KERNELS, check_keys
from kprof.kinds.kernel.facts import STANDARD_NAMES, TRITON
from kprof.plan.backends import BACKENDS, missing_library
from kprof.plan.settings import Listed, Settings, TaskSpec
from kprof.tuning.settings import COMPILER, INTERPRETER, KernelChoice

# What runs in the workers, which are started by name.
DEVICE_WORKER = "kprof.kinds.kernel.device_worker:DeviceWorker"
FLOAT64_CHECKER = "kprof.kinds.kernel.float64:Float64Checker"

_Name = Annotated[str | None, BeforeValidator(lambda name: str(name) if type(name) is int else name)]


class KernelSettings(KernelChoice):
    axes = (*KernelChoice.axes, "cache")
    after_key = "tuned_by"

    tuned_by: _Name = Field(
        None,
        description="The name of a sweep of the same kernel. Triton runs its winner on this GPU at the "
        "nearest shape.",
    )
    cache: Literal["cold", "hot"] = Field(
        "cold", description="`cold` flushes the cache before each sample, and `hot` warms it."
    )
    exclude: Annotated[list[str], Listed] = Field(
        [], description="Implementations to leave out, such as `torch_compile`."
    )
    # torch.compile can take minutes.
    timeout_seconds: Annotated[float, Field(gt=0, strict=True)] = Field(
        300, description="For compiling and checking one implementation."
    )

    @field_validator("exclude")
    @classmethod
    def _implementations(cls, names: list[str], info: ValidationInfo) -> list[str]:
        if info.data.get("kernel") in KERNELS:
            check_keys(names, [*STANDARD_NAMES, TRITON], "implementation", info.data["kernel"])
        return sorted(set(names))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tuned(self) -> bool:
        """What the result depends on: it says so if the sweep has no winner to offer, but never names it."""
        return bool(self.tuned_by)

    def builds_on(self, other: Settings) -> bool:
        return isinstance(other, KernelChoice) and other.picks_a_config and other.kernel == self.kernel

    def task_specs(self) -> tuple[TaskSpec, ...]:
        backends = (backend.module for backend in BACKENDS.values())
        return (
            TaskSpec(
                "profile",
                # Only a job that reads a sweep's result depends on the code that reads it.
                "kprof.kinds.kernel.tuned:profile" if self.tuned else "kprof.kinds.kernel.run:profile",
                (*self.libraries(), *BACKENDS["mlx"].libraries),
                (DEVICE_WORKER, INTERPRETER, COMPILER, *backends, *self.kernel_modules()),
                ignores=frozenset({"tuned_by"}),
            ),
        )

    def skip_reason(self) -> str | None:
        return missing_library(["torch"], "triton")
