"""Settings of `kind: ffn`: the stages of a model's feed-forward blocks, on ggml's kernels."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from kprof.errors import nearest
from kprof.models.settings import GgufChoice, is_gguf
from kprof.plan.backends import BACKENDS, missing_library
from kprof.plan.settings import Count, ExistingPath, Listed, Natural, TaskSpec, Timed
from kprof.plan.sources import Source

DEFAULT_TYPES = {"gate": "Q4_K", "up": "Q4_K", "down": "Q6_K"}
LIBRARY_NAMES = ("libggml.so", "libggml.dylib")
# Those that ggml makes without an importance matrix.
WeightType = Literal[
    "F32", "F16", "BF16", "Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "Q6_K", "Q5_K", "Q4_K", "Q3_K", "Q2_K",
    "IQ4_XS", "IQ4_NL", "IQ3_S", "IQ3_XXS", "TQ2_0", "TQ1_0", "MXFP4",
]  # fmt: skip
Activation = Literal["silu", "gelu", "relu", "relu2"]

_Upper = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)
_WEIGHT_KEYS = {"model", "revision", "layers", "weight_types", "libggml"}


class FfnSettings(GgufChoice, Timed):
    axes = ("tokens", "repack", "threads")

    tokens: Count = Field(1, description="Tokens in one step.")
    layers: Annotated[list[Natural], Listed] | None = Field(
        None, description="Those to time, counted from 0. By default, all."
    )
    weight_types: dict[str, Annotated[WeightType, _Upper]] | None = Field(
        None,
        description="What safetensors weights are quantised to: one type, or by default `{gate: Q4_K, up: "
        "Q4_K, down: Q6_K}`.",
    )
    activation: Activation | None = Field(
        None, description="By default, the model's. A GGUF file's is assumed from its architecture."
    )
    repack: bool = Field(
        False, description="Copies weights into ggml's faster layout for this processor, as llama.cpp does."
    )
    libggml: ExistingPath | None = Field(
        None, description="Your own ggml library or its build folder, in place of ggml-python's."
    )

    @classmethod
    def expand(cls, values: dict[str, Any]) -> list[dict[str, Any]]:
        return [{"tokens": [1, 6], **values}]

    @classmethod
    def key_schemas(cls) -> dict[str, Any]:
        """One type for all matrices too, and in lower case."""
        one = {"anyOf": [{"enum": list(get_args(WeightType))}, {"type": "string", "pattern": "[a-z]"}]}
        each = {"type": ["object", "null"], "properties": dict.fromkeys(DEFAULT_TYPES, one)}
        return {"weight_types": {"anyOf": [one, each | {"additionalProperties": False}]}}

    @field_validator("layers")
    @classmethod
    def _in_order(cls, layers: list[int] | None) -> list[int] | None:
        if layers == []:
            raise ValueError("an empty list leaves nothing to time: leave the key out for all layers")
        return layers and sorted(set(layers))

    @field_validator("weight_types", mode="before")
    @classmethod
    def _for_each_matrix(cls, types: object, info: ValidationInfo) -> object:
        if types is None:
            return None
        if _gguf(info.data.get("model", ""), info.data.get("file")):
            raise ValueError("applies to safetensors models: a GGUF file's tensors keep their own types")
        if isinstance(types, str):
            return dict.fromkeys(DEFAULT_TYPES, types)
        if not isinstance(types, dict):
            raise ValueError("expected one type, or a mapping such as {gate: Q4_K, up: Q4_K, down: Q6_K}")
        for key in (key for key in types if key not in DEFAULT_TYPES):
            raise ValueError(f"'{key}' is not a matrix. {nearest(key, DEFAULT_TYPES)}")
        return DEFAULT_TYPES | types

    @field_validator("libggml")
    @classmethod
    def _library_file(cls, path: str | None) -> str | None:
        if path is None or Path(path).is_file():
            return path
        paths = (Path(path, folder, name) for folder in ("", "bin", "lib", "src") for name in LIBRARY_NAMES)
        if found := next((file for file in paths if file.is_file()), None):
            return str(found)
        raise ValueError(
            f"{path} holds no {' or '.join(LIBRARY_NAMES)}: build ggml with -DBUILD_SHARED_LIBS=ON"
        )

    @property
    def gguf(self) -> str | None:
        """The GGUF file's name or pattern. None for a model that is to be quantised."""
        return _gguf(self.model, self.file)

    def task_specs(self) -> tuple[TaskSpec, ...]:
        libraries = ("gguf",) if self.libggml else BACKENDS["ggml"].libraries
        quantise = TaskSpec(
            "quantise",
            "kprof.kinds.ffn.weights:quantise",
            libraries,
            ignores=frozenset(type(self).model_fields.keys() - _WEIGHT_KEYS),
        )
        # numpy and these frameworks run the gate in float32.
        others = (BACKENDS["torch"], BACKENDS["mlx"])
        profile = TaskSpec(
            "profile",
            "kprof.kinds.ffn.run:profile",
            (*libraries, "numpy", *(other.libraries[0] for other in others)),
            tuple(other.module for other in others),
        )
        return (profile,) if self.gguf else (quantise, profile)

    def sources(self) -> tuple[Source, ...]:
        libraries = (Source(str(path)) for path in _library_files(self.libggml))
        hint = "leave out `file`, and kprof quantises it" if self.gguf else "set `file` to one of them"
        return (replace(self.model_source(format_hint=hint), gguf=self.gguf), *libraries, *super().sources())

    def backend_name(self) -> str:
        return "ggml"

    def skip_reason(self) -> str | None:
        if self.libggml:
            return missing_library(["gguf"], "gguf")
        missing = missing_library(BACKENDS["ggml"].libraries, "gguf")
        return missing and (
            f"{missing}. That builds ggml, which needs a C++ compiler. "
            "Without one, install gguf alone and set `libggml` to a ready build"
        )


def _gguf(model: str, file: str | None) -> str | None:
    path = Path(model)
    is_file = path.is_file() or is_gguf(path)  # If it is another file, the GGUF reader says what it is.
    return file or (path.name if is_file and model.startswith((".", "/")) else None)


def _library_files(library: str | None) -> list[Path]:
    """The kernels are not in libggml but beside it, so a rebuild may change only those files."""
    if not library:
        return []
    folder = Path(library).parent
    beside = sorted(path for part in ("base", "cpu") for path in folder.glob(f"libggml-{part}*"))
    return list({path.resolve(): path for path in (*beside, Path(library)) if path.is_file()}.values())
