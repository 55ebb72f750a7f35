"""All that a language model's config says of the memory and work that it needs. It needs no framework."""

from dataclasses import dataclass

from kprof.models.layers import Layout
from kprof.models.matrices import Matrix


@dataclass(frozen=True)
class WeightType:
    name: str
    # The type that activations are rounded to for it. Without one, the weights are unpacked to theirs.
    multiplies_in: str | None = None


@dataclass(frozen=True)
class ModelCosts:
    model_type: str
    dtype: str | None  # That the config states. Without one, sizes are those of bfloat16.
    parameters: int  # With any encoder of images or sound.
    language_parameters: int
    weight_bytes: int | None  # Of the language model, packed as its checkpoint is.
    weight_bytes_reason: str | None  # Why there are none.
    layout: Layout
    matrices: list[Matrix]
    norms: tuple[int, int]  # Of the residual stream, and inside attention.
    packed_type: WeightType | None = None
    fp8_cache: bool = False  # Its checkpoint asks for one.
    max_context: int | None = None
