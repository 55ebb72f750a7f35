"""The text on which a variant's predictions are compared with its base's."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from kprof.kinds.llm.settings import LlmSettings
from kprof.measure.steps import TokenOutputs

POSITIONS = 256  # The share of top tokens that agree is then known to about 4%. llama.cpp's cache holds them.


def prose_settings(settings: LlmSettings, max_context: int | None) -> LlmSettings:
    """Those whose one row is that text, whatever the job's own prompt is."""
    positions = min(POSITIONS, max_context or POSITIONS)
    return settings.model_copy(update={"context": positions - 1, "batch": 1, "prompt": None, "seed": 0})


def token_outputs(
    settings: LlmSettings,
    tokens: list[int],
    logits: NDArray[Any],
    steps: Mapping[str, NDArray[Any]],
    remark: str | None = None,
) -> TokenOutputs:
    """`steps` has each timed phase's logits for the last row of the batch."""
    given = (settings.context, settings.batch, settings.prompt, settings.seed)
    drawn = (settings.backend, settings.dtype, settings.seed) if settings.random_weights else None
    return TokenOutputs(logits, {(name, *given): row for name, row in steps.items()}, (tokens, drawn), remark)
