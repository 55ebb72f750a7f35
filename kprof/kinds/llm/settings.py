"""Settings of `kind: llm`: prefill and decode of a causal language model."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from kprof.errors import KprofError
from kprof.kinds.backend import adapter
from kprof.kinds.llm.llama_cpp.settings import LLAMA_AXES, LLAMA_TASK, LlamaChoice
from kprof.plan.backends import BACKENDS, FRAMEWORKS, LLAMA_CPP, missing_library
from kprof.plan.fingerprint import installed_version
from kprof.plan.settings import Count, Dtype, Listed, TaskSpec, Timed
from kprof.plan.sources import Source

_LIBRARIES = {"torch": ("transformers",), "mlx": ("mlx-lm", "transformers")}  # Beside the backend's own.
_FLASH = ("flash-attn", "flash-attn-3")


class LlmSettings(LlamaChoice, Timed):
    axes = ("backend", "context", "batch", "dtype", "quantize", "mode", "attention", "threads", *LLAMA_AXES)

    context: Count = Field(
        128, description="The prompt's length in prefill, and the cache's depth in decode."
    )
    batch: Count = Field(1, description="Sequences at once. Tokens per second count all of them.")
    dtype: Dtype = Field("auto", description="`auto` is the checkpoint's.")
    quantize: Literal[4, 8] | None = Field(
        None, description="Bits for the weights: by torchao on torch, and as `mlx_lm.convert` does it on MLX."
    )
    mode: Literal["eager", "graph", "compiled"] = Field("eager", description="How decode runs on torch.")
    attention: Literal["sdpa", "eager", "flash"] | None = Field(
        None, description="On torch. By default, transformers chooses. `flash` needs flash-attn."
    )
    weights: Literal["checkpoint", "random"] = Field(
        "checkpoint", description="`random` runs the architecture from its config alone."
    )
    prompt: Annotated[str, Field(min_length=1)] | None = Field(
        None, description="Your own text. It is cut to `context` tokens, or repeated with a warning."
    )
    breakdown: Annotated[list[Literal["prefill", "decode"]], Listed] = Field(
        ["prefill", "decode"], description="The phases to split into layers. `[]` splits none."
    )

    @field_validator("prompt")
    @classmethod
    def _needs_a_tokenizer(cls, prompt: str | None, info: ValidationInfo) -> str | None:
        if prompt and info.data.get("weights") == "random":
            raise ValueError("`weights: random` reads no tokenizer, and draws its tokens: leave `prompt` out")
        return prompt

    @classmethod
    def suggestions(cls) -> dict[str, list[str]]:
        return super().suggestions() | {"backend": [*FRAMEWORKS, LLAMA_CPP], "flash_attention": ["auto"]}

    def axis_values(self) -> dict[str, Any]:
        unused = () if self.backend == LLAMA_CPP else LLAMA_AXES
        return {key: v for key, v in super().axis_values().items() if v is not None or key not in unused}

    @property
    def random_weights(self) -> bool:
        return self.weights == "random"

    @property
    def runs_remote_code(self) -> bool:
        """With random weights, only config.json is fetched and fingerprinted."""
        return self.trust_remote_code and not self.random_weights

    def remote_code_error(self) -> KprofError:
        fix = "Read that code, and if you trust it, set `trust_remote_code: true` in the experiment"
        if self.random_weights:
            fix = "`weights: random` reads only its config.json: leave `weights` out"
        return KprofError(f"model {self.model} needs to run Python code of its own. {fix}")

    @property
    def model_module(self) -> str | None:
        """It supplies `load()`, which returns a LanguageModel."""
        if self.backend == "torch" and self.mode != "eager":
            return "kprof.kinds.llm.torch_static"
        return adapter(f"kprof.kinds.llm.{self.backend}_model")

    def task_specs(self) -> tuple[TaskSpec, ...]:
        if self.backend == LLAMA_CPP:
            return (LLAMA_TASK,)
        backend = BACKENDS[self.backend]
        profile = TaskSpec(
            "profile",
            "kprof.kinds.llm.run:profile",
            libraries=(
                *backend.libraries,
                *_LIBRARIES.get(self.backend, ()),
                *self._torch_extras(),
                "tokenizers",
            ),
            modules=(backend.module, self.model_module or backend.module),
            data=("kinds/llm/prompt.txt",),
        )
        return (profile,)

    def sources(self) -> tuple[Source, ...]:
        if self.backend == LLAMA_CPP:
            return (*self.llama_sources(), *super().sources())
        hint = f"write `backend: {LLAMA_CPP}` under `kind: llm`, and set `file` to one of them"
        return (self.model_source(self.random_weights, hint), *super().sources())

    def backend_name(self) -> str:
        return self.backend

    def backend_library(self) -> str | None:
        return self.libllama if self.backend == LLAMA_CPP else None

    def skip_reason(self) -> str | None:
        if (reason := self.llama_skip_reason()) or self.backend == LLAMA_CPP:
            return reason
        if self.quantize and self.backend not in ("mlx", "torch"):
            return f"`quantize` sets the bits on MLX and torch, and does not apply to {self.backend}"
        if self.backend != "torch" and (self.mode != "eager" or self.attention):
            return (
                f"`{'attention' if self.attention else 'mode'}` applies to torch, and not to {self.backend}"
            )
        if (self.mode, self.attention) == ("graph", "flash"):
            return "flash-attn waits for the GPU on a static cache, which a graph cannot capture: use `sdpa`"
        if self.attention == "flash" and not any(map(installed_version, _FLASH)):
            return (
                "`attention: flash` needs flash-attn, which is not installed. `sdpa` has a flash kernel too"
            )
        backend = BACKENDS[self.backend]
        if not self.model_module:
            return f"the backend {self.backend} runs no language models"
        needed = (backend.libraries[0], *_LIBRARIES.get(self.backend, ()), *self._torch_extras())
        return missing_library(needed, backend.extra)

    def _torch_extras(self) -> tuple[str, ...]:
        """The libraries that these settings add to torch."""
        flash = filter(installed_version, _FLASH) if self.attention == "flash" else ()
        return (*flash, "torchao") if self.quantize and self.backend == "torch" else tuple(flash)
