"""Settings of `kind: diffusion` and `kind: module`: work that is timed eagerly, and as a replay."""

import re
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from kprof.kinds.backend import BackendName, adapter
from kprof.models.settings import ModelChoice
from kprof.plan.backends import BACKENDS, FRAMEWORKS, missing_library
from kprof.plan.settings import Count, Dtype, ExistingPath, Seconds, TaskSpec, Timed, from_config_folder
from kprof.plan.sources import Source
from kprof.plan.user_code import UserObject

SIZES = ("batch", "context", "decoder_context", "image_size", "audio_seconds")  # Of a `model`'s inputs.


class ReplaySettings(Timed):
    dtype: Dtype = Field(
        "auto",
        description="Casts the model and its float inputs. `auto` leaves a module as built, and is float32 "
        "for a diffusion model.",
    )
    replays: Count | None = Field(
        None, description="A fixed count of replays. Eager gets as many samples, unless `samples` is set."
    )
    eager: bool = Field(
        True, description="`false` runs only the replay, which then has no labels and no check."
    )
    signposts: bool = Field(True, description="`false` skips both breakdowns.")
    input: ExistingPath | None = Field(
        None,
        description="An `.npz` file. Each array replaces the argument of its name. `arr_0`, `arr_1` and so "
        "on go by position.",
    )

    def sources(self) -> tuple[Source, ...]:
        return (*super().sources(), *([Source(self.input)] if self.input else []))


class DiffusionSettings(ModelChoice, ReplaySettings):
    axes = ("backend", "batch", "dtype", "threads")

    backend: BackendName = Field("torch", description="Only `torch` runs it.")
    steps: Count = Field(11, description="Evaluations of the denoiser.")
    batch: Count | None = Field(None, description="Samples at once. By default that of `input`, or 1.")
    trust_remote_code: Literal[False] = Field(
        False, description="Must stay off: only diffusers' own classes are loaded."
    )

    def task_specs(self) -> tuple[TaskSpec, ...]:
        modules = (BACKENDS["torch"].module,)
        return (TaskSpec("profile", "kprof.kinds.replay.diffusion:profile", ("torch", "diffusers"), modules),)

    def sources(self) -> tuple[Source, ...]:
        return (replace(self.model_source(), diffusers=True), *super().sources())

    def backend_name(self) -> str:
        return self.backend

    def skip_reason(self) -> str | None:
        if self.backend != "torch":
            return "diffusers models run only on torch"
        return missing_library(("torch", "diffusers"), "diffusion")


class ModuleSettings(ModelChoice, ReplaySettings):
    axes = ("backend", *SIZES, "dtype", "threads")

    model: str | None = Field(  # type: ignore[assignment]
        None, description="Any transformers model, in place of `source`."
    )
    source: str | None = Field(
        None, description="`file.py:function`. The function returns a callable and its arguments."
    )
    batch: Count | None = Field(None, description="Rows of a `model`'s input: 1 by default.")
    context: Count | None = Field(
        None,
        description="Text tokens in a row: 128 by default. Where the encoder reads no text, it stands for "
        "`decoder_context`.",
    )
    decoder_context: Count | None = Field(
        None, description="An encoder-decoder's output tokens: 32 by default."
    )
    image_size: Count | None = Field(None, description="Pixels along each side. By default, the model's.")
    audio_seconds: Seconds | None = Field(
        None, description="10 by default. Whisper pads or cuts any length to 30."
    )
    backend: Annotated[BackendName, Field(validate_default=True)] = Field(
        "auto", description="`auto` is `mlx` if the source imports MLX and not torch, and otherwise `torch`."
    )

    @model_validator(mode="before")
    @classmethod
    def _model_or_source(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = {key: v for key, v in values.items() if v is not None or key not in ("model", "source")}
        if ("model" in values) == ("source" in values):
            raise ValueError(
                "needs exactly one of `model` (a hub id or a folder) and `source` (such as my_model.py:build)"
            )
        for key in (*SIZES, "revision", "trust_remote_code") if "source" in values else ():
            if values.get(key):
                raise ValueError(f"`{key}` applies to a `model`, and a `source` builds its own: leave it out")
        return values

    @field_validator("source")
    @classmethod
    def _file_and_function(cls, source: str, info: ValidationInfo) -> str:
        found = from_config_folder(source, info)
        UserObject.parse(found)
        return found

    @field_validator("backend", mode="before")
    @classmethod
    def _from_its_imports(cls, backend: Any, info: ValidationInfo) -> Any:
        if backend != "auto":
            return backend
        files = UserObject.parse(info.data["source"]).files() if info.data.get("source") else []
        text = "\n".join(file.read_text(errors="replace") for file in files)
        imported = (
            name for name in FRAMEWORKS if re.search(rf"^\s*(import|from)\s+{name}", text, re.MULTILINE)
        )
        return next(imported, "torch")

    @property
    def program_module(self) -> str | None:
        """It supplies `seed()` and `program()`."""
        return adapter(f"kprof.kinds.replay.{self.backend}_program")

    def user_object(self) -> UserObject:
        return UserObject.parse(str(self.source))

    def axis_values(self) -> dict[str, Any]:
        """Every table gets a column for each, so sizes that are not set are left out."""
        return {key: v for key, v in super().axis_values().items() if v is not None or key not in SIZES}

    def task_specs(self) -> tuple[TaskSpec, ...]:
        backend = BACKENDS[self.backend]
        if self.model:
            used = (*backend.libraries, "transformers", "tokenizers")
            return (TaskSpec("profile", "kprof.kinds.replay.pretrained:profile", used, (backend.module,)),)
        libraries = (*backend.libraries, *self.user_object().libraries())
        # The user's code may call `kprof.instrument`.
        modules = (backend.module, self.program_module or backend.module, "kprof.measure.instrument")
        return (TaskSpec("profile", "kprof.kinds.replay.module:profile", libraries, modules),)

    def sources(self) -> tuple[Source, ...]:
        if self.model:
            hint = "write `kind: llm` with `backend: llama.cpp`, and set `file` to one of them"
            return (self.model_source(format_hint=hint), *super().sources())
        return (*super().sources(), *(Source(str(file)) for file in self.user_object().files()))

    def backend_name(self) -> str:
        return self.backend

    def skip_reason(self) -> str | None:
        backend = BACKENDS[self.backend]
        if self.model:
            if self.backend != "torch":
                return f"a `model` runs only on torch: for {self.backend}, write a `source`"
            return missing_library(("torch", "transformers"), backend.extra)
        if not self.program_module:
            return f"the backend {self.backend} runs no modules"
        return missing_library(backend.libraries[:1], backend.extra)
