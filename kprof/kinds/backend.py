"""The `backend` key of the kinds that have one, and the module in which a kind supports a backend."""

import importlib.util
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator

from kprof.errors import nearest
from kprof.plan.backends import FRAMEWORKS, LLAMA_CPP

_ONE_KIND = {"ggml": "ffn", LLAMA_CPP: "llm"}


def check_backend(name: str, also: Sequence[str] = ()) -> str:
    valid = [*FRAMEWORKS, *also]
    if name in valid:
        return name
    if name in _ONE_KIND:
        raise ValueError(f"{name} runs only `kind: {_ONE_KIND[name]}`. Valid here: {', '.join(valid)}.")
    raise ValueError(f"'{name}' is not a backend. {nearest(name, valid)}")


BackendName = Annotated[str, AfterValidator(lambda name: check_backend(name))]


def adapter(module: str) -> str | None:
    """The module, if it exists: a kind runs on each backend for which its folder has one."""
    return module if importlib.util.find_spec(module) else None
