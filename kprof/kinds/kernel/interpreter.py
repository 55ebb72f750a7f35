"""The sweep's interpreter worker, held to the float64 reference like every other implementation."""

from collections.abc import Callable
from typing import Any

from kprof.kinds.kernel.float64 import Judge
from kprof.tuning import interpreter


class Interpreter(interpreter.Interpreter):
    def _examiner_of(self, make: Callable[[], tuple[Any, ...]]) -> Judge:
        return Judge(make, self._problem.kernel)
