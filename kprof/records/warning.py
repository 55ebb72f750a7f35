"""The one type of warning. It is a plain dataclass, so that `kprof trace` has no pydantic model to build."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class ResultWarning:
    """A reason to doubt a figure, and what to do about it."""

    code: str
    message: str
    next_step: str


def has_warning(warnings: Iterable[ResultWarning], code: str) -> bool:
    return any(warning.code == code for warning in warnings)
