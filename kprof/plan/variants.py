"""The keys by which an experiment names its variants, and how a variant's settings follow from the base's."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from kprof.plan.settings import Seconds

VARIANTS = "variants"
VARIANT_RUNNER = "kprof.pipeline.variant:compare"
STEPS_MODULE = "steps"  # A kind takes variants if its folder has one. See kprof/measure/steps.py.
# Base and variant are sampled together, on one machine.
SHARED_KEYS = ("machine", "samples", "warmup", "max_seconds", "repeats")
# Without `variant_seconds`, sampling goes on until both are reached. `same` takes three pairs or more.
DEFAULT_SECONDS, DEFAULT_PAIRS = 40, 4


class VariantCheck(BaseModel):
    """How each variant of an experiment is checked. None of it is in the base's own fingerprint."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    variant_seconds: Seconds | None = Field(
        None,
        description="Each variant's budget. By default 40, or 4 pairs of processes if that is longer. The "
        "first pair always finishes.",
    )
    variant_phase: str | None = Field(
        None, description="The one phase whose verdict sampling waits for. By default, all."
    )
    variant_threshold: Annotated[float, Field(gt=0, lt=1)] = Field(
        0.05, description="The smallest change that counts."
    )
    variant_tolerance: Annotated[float, Field(ge=0)] | None = Field(
        None, description="The largest `error` that agrees. By default it follows the output's type."
    )


VARIANT_KEYS = (VARIANTS, *VariantCheck.model_fields)


def changed(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A mapping, such as `env`, changes key by key. A null takes a key out, which leaves its default."""
    merged = dict(values)
    for key, value in changes.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = changed(before if isinstance(before := values.get(key), dict) else {}, value)
        else:
            merged[key] = value
    return merged
