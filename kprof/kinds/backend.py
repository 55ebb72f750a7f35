"""The `backend` key of the kinds that have one, and the module in which a kind supports a backend."""

import importlib.util
from typing import Annotated

from pydantic import AfterValidator

from kprof.errors import nearest
from kprof.plan.backends import FRAMEWORKS


def _backend(name: str) -> str:
    if name == "ggml":
        raise ValueError(f"ggml runs only `kind: ffn`. Valid here: {', '.join(FRAMEWORKS)}.")
    if name not in FRAMEWORKS:
        raise ValueError(f"'{name}' is not a backend. {nearest(name, FRAMEWORKS)}")
    return name


BackendName = Annotated[str, AfterValidator(_backend)]


def adapter(module: str) -> str | None:
    """The module, if it exists: a kind runs on each backend for which its folder has one."""
    return module if importlib.util.find_spec(module) else None
