"""Settings of `kind: llm`: prefill and decode of a causal language model."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from kprof.errors import nearest
from kprof.plan.backends import BACKENDS, install_hint
from kprof.plan.fingerprint import installed_version
from kprof.plan.kinds.model import ModelChoice
from kprof.plan.settings import Count, DtypeSpelling, Listed, Stage, Timed
from kprof.plan.sources import Source


class LlmSettings(ModelChoice, Timed):
    axes = ("backend", "context", "batch", "dtype", "quantize", "threads")

    backend: str = "torch"
    context: Count = 128
    batch: Count = 1
    dtype: Annotated[Literal["auto", "float32", "float16", "bfloat16"], DtypeSpelling] = "auto"
    quantize: Literal[4, 8] | None = None
    prompt: Annotated[str, Field(min_length=1)] | None = None
    breakdown: Annotated[list[Literal["prefill", "decode"]], Listed] = Field(["prefill", "decode"])

    @field_validator("backend")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in BACKENDS:
            raise ValueError(f"'{name}' is not a backend. {nearest(name, BACKENDS)}")
        return name

    def stages(self) -> tuple[Stage, ...]:
        backend = BACKENDS[self.backend]
        stage = Stage(
            "profile",
            "kprof.experiments.llm:profile",
            libraries=(*backend.libraries, *backend.llm_libraries, "tokenizers"),
            modules=(backend.module, backend.llm),
            data=("models/prompt.txt",),
        )
        return (stage,)

    def sources(self) -> tuple[Source, ...]:
        return (self.model_source(), *super().sources())

    def backend_name(self) -> str:
        return self.backend

    def obstacle(self) -> str | None:
        if self.quantize and self.backend != "mlx":
            return f"`quantize` sets MLX's bits, and does not apply to {self.backend}"
        backend = BACKENDS[self.backend]
        missing = [
            name for name in (backend.libraries[0], *backend.llm_libraries) if not installed_version(name)
        ]
        return f"{missing[0]} is not installed: {install_hint(self.backend)}" if missing else None
