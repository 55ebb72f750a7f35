"""The settings that choose a kernel, its shape and the GPU that it is for."""

import sys
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from kprof.errors import nearest
from kprof.hardware.gpus import (
    ARCHITECTURES,
    TARGETS,
    Target,
    architecture_name,
    of_architecture,
    target_name,
)
from kprof.kernels import registry as kernels
from kprof.kernels.registry import KERNELS
from kprof.models.settings import ModelChoice
from kprof.plan.environment import install_hint
from kprof.plan.settings import Count, DtypeSpelling, Timed, from_config_folder
from kprof.plan.sources import Source
from kprof.plan.user_code import UserObject

# What runs in the workers, which are started by name.
COMPILER = "kprof.tuning.compiler:Compiler"
INTERPRETER = "kprof.tuning.interpreter:Interpreter"
BENCHMARK = "kprof.tuning.benchmark:BenchmarkWorker"
OPENER = "kprof.backends.torch:open_device"
MAX_COMPILERS = 32  # Each imports torch, and takes about half a gigabyte.
# ROCm builds of torch bring Triton under names of their own.
TRITONS = ("triton", "triton-rocm", "pytorch-triton-rocm", "pytorch-triton")


def no_triton() -> str:
    fix = install_hint("triton") if sys.platform == "linux" else "it is published for Linux only"
    return f"Triton is not installed: {fix}"


def _scalar(value: object) -> object:
    if not isinstance(value, int | float | str | None):
        raise ValueError(f"expected a number, text, true or false, not {value!r}")
    return value


Scalar = Annotated[Any, BeforeValidator(_scalar)]


class CustomTarget(BaseModel):
    """A GPU that kprof does not list: an architecture to compile for, and where it differs from that."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    name: Annotated[str, Field(min_length=1)] = Field(
        description="Configs are timed on a GPU whose name contains this."
    )
    architecture: str = Field(description="What Triton compiles for, such as `sm_90`.")
    shared_bytes: Count | None = Field(
        None, description="The most shared memory a block may have. By default, the architecture's."
    )
    max_threads: Count | None = Field(
        None, description="The most threads a block may have: 1,024 by default."
    )
    sms: Count | None = Field(None, description="Its multiprocessors.")
    bandwidth_gb_s: Annotated[float, Field(gt=0)] | None = Field(None, description="Its memory bandwidth.")
    stand_in: bool = Field(
        False,
        description="`true` if the architecture is another GPU's. Figures are then `modelled`, and nothing "
        "is timed.",
    )

    @field_validator("architecture")
    @classmethod
    def _well_formed(cls, name: str) -> str:
        return architecture_name(name)

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.shared_bytes is None and self.architecture not in ARCHITECTURES:
            raise ValueError(f"kprof does not know the limits of {self.architecture}: add `shared_bytes`")
        return self


class KernelChoice(ModelChoice, Timed):
    """A kernel, its shape and the GPU that it is for: all the settings that the engine reads."""

    picks_a_config: ClassVar[bool] = False  # Whether its result may have a winner for another job to use.

    axes: ClassVar[tuple[str, ...]] = (
        "kernel",
        "target",
        "tokens",
        "dtype",
        "shape",
        "tensor_parallel",
        "expert_parallel",
        "threads",
    )

    kernel: str = Field(description="A built-in kernel, or your own as `file.py:object`.")
    model: str | None = Field(  # type: ignore[assignment]
        None, description="A hub id or folder whose commonest layer gives the sizes. No weights are fetched."
    )
    target: str | CustomTarget | None = Field(
        None,
        description="A GPU, an architecture, or a mapping of limits. By default the GPU present, which "
        "a comparison of implementations always prefers.",
    )
    shape: dict[str, Scalar] = Field({}, description="Replaces these sizes of the kernel's or the model's.")
    tokens: Count | None = Field(None, description="Short for that key of `shape`.")
    dtype: Annotated[str | None, DtypeSpelling] = Field(None, description="Short for that key of `shape`.")
    tensor_parallel: Count = Field(
        1, description="Divides `heads`, `kv_heads`, `expert_size`, `ffn_size` and `vocab_size`."
    )
    expert_parallel: Count = Field(1, description="Divides `experts`. Tokens still choose among all of them.")
    timeout_seconds: Annotated[float, Field(gt=0, strict=True)] = Field(
        120, description="For one step of one config."
    )

    @classmethod
    def expand(cls, values: dict[str, Any]) -> list[dict[str, Any]]:
        """Of several built-in kernels, each takes those keys of `space` and `shape` that it has."""
        names = kernels.ALL_KERNELS if values.get("kernel") == "all" else values.get("kernel")
        if not isinstance(names, list) or not names or not all(str(name) in KERNELS for name in names):
            return [values]
        variants = [{**values, "kernel": name} for name in names]
        for field, keys in (
            ("space", [kernels.builtin_parameters(name) for name in names]),
            ("shape", [list(kernels.builtin_literal(name, "SHAPE")) for name in names]),
        ):
            for variant, own in zip(variants, keys, strict=True):
                if isinstance(values.get(field), dict):
                    others = {key for some in keys for key in some} - set(own)
                    variant[field] = {key: value for key, value in values[field].items() if key not in others}
        return variants

    @classmethod
    def suggestions(cls) -> dict[str, list[str]]:
        return super().suggestions() | {"kernel": [*KERNELS, "all"], "target": list(TARGETS)}

    @field_validator("kernel")
    @classmethod
    def _built_in_or_file(cls, kernel: str, info: ValidationInfo) -> str:
        if kernel in KERNELS:
            return kernel
        if ":" not in kernel and not kernel.endswith(".py"):
            raise ValueError(f"'{kernel}' is not a kernel. {nearest(kernel, [*KERNELS, 'file.py:object'])}")
        found = from_config_folder(kernel, info)
        UserObject.parse(found)
        return found

    @field_validator("model", mode="before")
    @classmethod
    def _not_blank(cls, model: object) -> object:
        return "" if model is None else model

    @field_validator("revision", mode="before")
    @classmethod
    def _of_a_model(cls, revision: object, info: ValidationInfo) -> object:
        if info.data.get("model", "invalid") is None:
            raise ValueError("applies to a `model`, and there is none")
        return revision

    @field_validator("target", mode="before")
    @classmethod
    def _named_or_stated(cls, target: object) -> object:
        if isinstance(target, dict):
            kernels.check_keys(target, CustomTarget.model_fields, "key", "a target")
            return CustomTarget.model_validate(target)
        return target if target is None else target_name(str(target))

    @field_validator("shape", "tokens", "dtype")
    @classmethod
    def _sizes(cls, value: Any, info: ValidationInfo) -> Any:
        key = str(info.field_name)
        if value is not None and key != "shape" and key in info.data.get("shape", {}):
            raise ValueError("is also set under `shape`: keep one of them")
        if value is not None and info.data.get("kernel") in KERNELS:
            kernels.check_builtin_sizes(info.data["kernel"], value if key == "shape" else {key: value})
        return value

    def shape_changes(self) -> dict[str, Any]:
        return self.shape | self.model_dump(include={"tokens", "dtype"}, exclude_none=True)

    def space_changes(self) -> dict[str, list[Any]]:
        return {}

    def named_target(self) -> Target | None:
        if isinstance(self.target, CustomTarget):
            return of_architecture(**self.target.model_dump(exclude_none=True))
        return TARGETS[self.target] if self.target else None

    def job_timeout_s(self) -> None:
        """The job's own process runs none of the user's code, and each call of a worker has its limit."""

    def user_object(self) -> UserObject | None:
        return None if self.kernel in KERNELS else UserObject.parse(self.kernel)

    def libraries(self) -> tuple[str, ...]:
        user = self.user_object()
        builder = ("transformers",) if self.model else ()
        return ("torch", *TRITONS, "numpy", *builder, *(user.libraries() if user else ()))

    def kernel_modules(self) -> tuple[str, ...]:
        """Those of kprof. A user's file may borrow from any built-in kernel."""
        return (KERNELS[self.kernel],) if self.kernel in KERNELS else tuple(KERNELS.values())

    def sources(self) -> tuple[Source, ...]:
        """The model's config, if any; then `depends`; then the user's code."""
        user = self.user_object()
        model = [self.model_source(config_only=True)] if self.model else []
        return (*model, *super().sources(), *(Source(str(file)) for file in (user.files() if user else [])))

    def backend_name(self) -> str:
        return "torch"

    def axis_values(self) -> dict[str, Any]:
        values = super().axis_values()
        values["kernel"] = Path(self.kernel).name  # The same from any working directory.
        values["target"] = self.target.name if isinstance(self.target, CustomTarget) else self.target
        # Every table gets a column for each, so those that say nothing are left out.
        unset = [
            key for key in values if values[key] is None or key.split(".")[0] not in self.model_fields_set
        ]
        return {key: value for key, value in values.items() if key not in unset}
