"""Settings of `kind: estimate`. One job covers all their values, since only reading the model is slow."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from kprof.errors import nearest
from kprof.hardware.sheets import SHEETS, sheet_name
from kprof.models.settings import ModelChoice
from kprof.plan.environment import install_hint
from kprof.plan.fingerprint import installed_version
from kprof.plan.settings import Count, Listed, Settings, TaskSpec
from kprof.plan.sources import Source

MAX_POINTS = 2000
CURVE_AXES = ("target", "tensor_parallel", "weights", "cache")
POINT_AXES = (*CURVE_AXES, "context", "batch")
_LIBRARIES = ("torch", "transformers")
# Each type, and its other spellings.
_WEIGHTS = {
    "checkpoint": ("auto",),
    "16-bit": ("16", "16bit"),
    "bfloat16": ("bf16",),
    "float16": ("fp16", "f16", "half"),
    "fp8": ("float8",),
    "int8": (),
    "4-bit": ("4", "4bit"),
    "int4": ("awq", "gptq"),
    "fp4": ("nvfp4",),
    "mxfp4": (),
}
_CACHES = {
    "checkpoint": ("auto",),
    "16-bit": ("16", "16bit", "bf16", "bfloat16", "fp16", "float16"),
    "fp8": (),
}


def _spelt(types: dict[str, tuple[str, ...]]) -> BeforeValidator:
    def name(written: object) -> str:
        for each, others in types.items():
            if str(written).lower() in (each, *others):
                return each
        raise ValueError(f"'{written}' is not a type. {nearest(written, types)}")

    return BeforeValidator(name)


T = TypeVar("T")
Values = Annotated[
    list[T], Listed, Field(min_length=1), AfterValidator(lambda each: list(dict.fromkeys(each)))
]
Gpu = Annotated[str, BeforeValidator(lambda written: sheet_name(str(written)))]
Weights = Annotated[str, _spelt(_WEIGHTS)]
Cache = Annotated[str, _spelt(_CACHES)]
Size = Annotated[Count, Field(le=2**30)]


class MeasuredPoint(BaseModel):
    """It need not name an axis that has one value."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    ms: Annotated[float, Field(gt=0)] = Field(description="The step's time.")
    phase: Literal["prefill", "decode"] = Field("decode", description="Which step it was.")
    target: Gpu | None = Field(None, description="The GPU that ran it.")
    tensor_parallel: Size | None = Field(None, description="How many of them.")
    weights: Weights | None = Field(None, description="Its weights' type.")
    cache: Cache | None = Field(None, description="Its cache's type.")
    context: Size | None = Field(None, description="Its context.")
    batch: Size | None = Field(None, description="Its batch.")


class EstimateSettings(Settings, ModelChoice):
    target: Values[Gpu] = Field(description="The GPUs.")
    context: Values[Size] = Field([1024], description="Tokens of each sequence.")
    batch: Values[Size] = Field([1], description="Sequences at once.")
    tensor_parallel: Values[Size] = Field(
        [1], description="GPUs that share each layer. It must divide the heads."
    )
    weights: Values[Weights] = Field(
        ["checkpoint"], description="`4-bit` is `fp4` where the GPU has it, and otherwise `int4`."
    )
    cache: Values[Cache] = Field(["checkpoint"], description="The KV cache's type.")
    measured: Annotated[list[MeasuredPoint], Listed] = Field(
        [],
        description="Steps that you timed, such as `{ms: 31, batch: 8}`. Each names every key above that has "
        "several values, and may set `phase: prefill`.",
    )

    @field_validator("model")
    @classmethod
    def _folder_of_config(cls, model: str) -> str:
        is_config = Path(model).name == "config.json" and Path(model).is_file()
        return model.removesuffix("config.json") if is_config else model

    @field_validator("trust_remote_code")
    @classmethod
    def _no_code(cls, trusted: bool) -> bool:
        if trusted:
            raise ValueError("an estimate runs no code of the model's own: remove it")
        return trusted

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        if (points := math.prod(len(getattr(self, axis)) for axis in POINT_AXES)) > MAX_POINTS:
            raise ValueError(f"its axes make {points:,} points, and the most is {MAX_POINTS:,}: list fewer")
        for point in self.measured:
            for axis in POINT_AXES:
                stated, values = getattr(point, axis), getattr(self, axis)
                if stated is None and len(values) > 1:
                    raise ValueError(f"the measured {point.ms:g} ms must say which `{axis}` it was taken at")
                if axis in CURVE_AXES and stated not in (None, *values):
                    raise ValueError(f"the measured {point.ms:g} ms is for a `{axis}` that is not estimated")
        return self

    def measured_points(self) -> list[dict[str, Any]]:
        """With every axis."""
        only = {axis: getattr(self, axis)[0] for axis in POINT_AXES}
        return [only | point.model_dump(exclude_none=True) for point in self.measured]

    @classmethod
    def suggestions(cls) -> dict[str, list[str]]:
        return {"target": list(SHEETS), "weights": list(_WEIGHTS), "cache": list(_CACHES)}

    def task_specs(self) -> tuple[TaskSpec, ...]:
        return (TaskSpec("estimate_steps", "kprof.kinds.estimate.run:estimate", _LIBRARIES),)

    def sources(self) -> tuple[Source, ...]:
        return (self.model_source(config_only=True), *super().sources())

    def skip_reason(self) -> str | None:
        missing = next((name for name in _LIBRARIES if not installed_version(name)), None)
        return missing and f"{missing}, which builds the model, is not installed: {install_hint('torch')}"
