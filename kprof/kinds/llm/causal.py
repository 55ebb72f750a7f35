"""Refuses a model that does not continue a text, and names the kind that times it. It needs no torch."""

from pathlib import Path
from typing import Any

from kprof.errors import KprofError
from kprof.models.family import NotCausal, auto_classes, read_config

USE_MODULE = "To time it, write `kind: module` with the same `model:`"


def causal_class(config: Any, model: str) -> str:
    """The name of the leanest auto class that builds it."""
    try:
        return auto_classes(config, model)[0]
    except NotCausal as error:
        raise KprofError(f"{error}. {USE_MODULE}") from None


def require_causal(folder: Path, model: str) -> None:
    """Passes a model that transformers cannot judge."""
    try:
        config = read_config(folder, model)
    except KprofError:
        return
    causal_class(config, model)
