"""Loads a kernel even where Triton is not installed, so that its other implementations can be compared."""

import importlib
import sys
from unittest import mock

from kprof.errors import KprofError
from kprof.tuning.problem import Problem, ProblemSpec


def load(spec: ProblemSpec) -> tuple[Problem, bool]:
    """The problem, and whether it lacks Triton, in which case its launch must not be called."""
    try:
        return Problem(spec), False
    except (ImportError, KprofError) as error:
        missing = error.__cause__ or error
        if not isinstance(missing, ModuleNotFoundError) or (missing.name or "").split(".")[0] != "triton":
            raise
    importlib.import_module("torch._dynamo")  # It looks for Triton as it loads, and must not be misled.
    blank = mock.MagicMock(
        cdiv=lambda count, size: -(-count // size), next_power_of_2=lambda n: 1 << (n - 1).bit_length()
    )
    names = ("triton", "triton.language", "triton.language.extra", "triton.language.extra.libdevice")
    before = {name: sys.modules[name] for name in names if name in sys.modules}
    sys.modules.update(dict.fromkeys(names, blank))
    try:
        return Problem(spec), True
    finally:
        for name in names:
            del sys.modules[name]
        sys.modules.update(before)
