"""The keys of `kind: llm` that only llama.cpp has, and how a GGUF model is named."""

import contextlib
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from kprof.kinds.backend import check_backend
from kprof.models.settings import GgufChoice, is_gguf
from kprof.plan.backends import BACKENDS, LLAMA_CPP
from kprof.plan.fingerprint import installed_version
from kprof.plan.llama_build import LIBRARY, find_library, library_files, library_in, no_build_reason
from kprof.plan.settings import ExistingPath, Natural, TaskSpec
from kprof.plan.sources import Source

LLAMA_AXES = ("file", "gpu_layers", "flash_attention", "cache_type_k", "cache_type_v")
LLAMA_TASK = TaskSpec(
    "profile",
    "kprof.kinds.llm.llama_cpp.run:profile",
    libraries=BACKENDS[LLAMA_CPP].libraries,
    data=("kinds/llm/prompt.txt", *BACKENDS[LLAMA_CPP].data),
)
# The keys of other backends, each with its default and what takes its place.
_OTHERS_KEYS = {
    "quantize": (None, "choose the GGUF file of that type"),
    "dtype": ("auto", "a GGUF file's tensors keep their own types"),
    "mode": ("eager", "it has one way to run a step"),
    "attention": (None, "set `flash_attention`"),
    "weights": ("checkpoint", "it reads a whole GGUF file"),
}

LlmBackend = Annotated[str, AfterValidator(lambda name: check_backend(name, also=[LLAMA_CPP]))]
CacheType = Annotated[
    Literal["f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"],
    BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value),
]


class LlamaChoice(GgufChoice):
    """Each key that is left out has llama.cpp's own default."""

    backend: LlmBackend = Field("torch", description="What runs the model.")
    libllama: ExistingPath | None = Field(
        None,
        description="Your llama.cpp build: the library, its folder, or the checkout. By default, the one "
        "that `kprof doctor` finds.",
    )
    gpu_layers: Natural | None = Field(
        None, description="On llama.cpp, the layers on the GPU: all by default. 0 runs on the CPU alone."
    )
    flash_attention: Annotated[bool | None, BeforeValidator(lambda v: None if v == "auto" else v)] = Field(
        None, description="On llama.cpp: `on`, `off`, or by default `auto`."
    )
    cache_type_k: CacheType | None = Field(None, description="llama.cpp's `-ctk`: `f16` by default.")
    cache_type_v: CacheType | None = Field(None, description="llama.cpp's `-ctv`: `f16` by default.")

    @model_validator(mode="before")
    @classmethod
    def _completed_for_llama_cpp(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not isinstance(model := values.get("model"), str):
            return values
        values = dict(values)
        if not values.get("file") and (tagged := re.fullmatch(r"(\w[\w.-]*/[\w.-]+):([\w.-]+)", model)):
            values["model"], values["file"] = tagged.groups()  # As llama.cpp's own -hf takes it.
        if values.get("backend") == LLAMA_CPP:
            if values.get("libllama") is None and (found := find_library()):
                values["libllama"] = str(found.absolute())
            if values.get("gpu_layers") == 0:
                values["device"] = "cpu"
        return values

    @field_validator("libllama")
    @classmethod
    def _library_file(cls, path: str | None) -> str | None:
        if path is None or Path(path).is_file():
            return path
        if found := library_in(Path(path)):
            return str(found)
        raise ValueError(f"{path} holds no {LIBRARY}: build llama.cpp with -DBUILD_SHARED_LIBS=ON")

    @model_validator(mode="after")
    def _gguf_needs_llama_cpp(self) -> "LlamaChoice":
        with contextlib.suppress(OSError):  # A file that cannot be read fails only its own job.
            if self.backend != LLAMA_CPP and self._is_file and is_gguf(Path(self.model)):
                raise ValueError(
                    f"{self.model} is a GGUF file, which {self.backend} does not run: write `backend: "
                    f"{LLAMA_CPP}`, or set `model` to the hub id or folder that it was converted from"
                )
        return self

    @property
    def _is_file(self) -> bool:
        """Or a missing one. Ollama keeps its GGUF files under names with no suffix."""
        return self.model.startswith((".", "/")) and not Path(self.model).is_dir()

    def llama_sources(self) -> tuple[Source, ...]:
        wanted = self.file or (Path(self.model).name if self._is_file else "*")
        build = library_files(Path(self.libllama)) if self.libllama else []
        model = replace(self.model_source(), gguf=wanted, format_hint="write `backend: torch`")
        return (model, *(Source(str(path)) for path in build))

    def llama_skip_reason(self) -> str | None:
        """On any backend: a key of llama.cpp's does not apply to the others, nor one of theirs to it."""
        if self.backend != LLAMA_CPP:
            key = next((key for key in (*LLAMA_AXES, "libllama") if getattr(self, key) is not None), None)
            return key and f"`{key}` is for `backend: {LLAMA_CPP}`, and does not apply to {self.backend}"
        for key, (default, instead) in _OTHERS_KEYS.items():
            if getattr(self, key) != default:
                return f"`{key}` does not apply to {LLAMA_CPP}: {instead}"
        if self.flash_attention is False and self.cache_type_v not in (None, "f32", "f16", "bf16"):
            return f"llama.cpp needs flash attention for `cache_type_v: {self.cache_type_v}`"
        if not self.libllama:
            return no_build_reason()
        return None if installed_version("gguf") else "gguf is not installed: run `pip install gguf`"
