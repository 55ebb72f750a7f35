"""The sweep's interpreter worker, held to the float64 reference like every other implementation."""

from kprof.contest.judge import Judge
from kprof.records.sweep import Target
from kprof.sweep import interpreter
from kprof.sweep.problem import Request


class Interpreter(interpreter.Interpreter):
    def __init__(self, request: Request, target: Target) -> None:
        super().__init__(request, target)
        if self._examiner:
            arguments = self._examiner.arguments
            self._examiner = Judge(lambda: arguments, self._problem.kernel)
