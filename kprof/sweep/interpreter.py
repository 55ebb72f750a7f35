"""The worker that checks answers without a GPU, in Triton's interpreter. It takes no times."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton
from torch.utils._pytree import tree_map_only
from triton.runtime import interpreter
from triton.runtime.errors import InterpreterError

from kprof.records.sweep import Config, Target
from kprof.sweep.absent import pretend, tensors_on_a_gpu
from kprof.sweep.answers import Examiner
from kprof.sweep.attempt import Attempt
from kprof.sweep.pinning import Pinned
from kprof.sweep.problem import Problem, Request, summary


class Interpreter:
    """Its process must start with TRITON_INTERPRET=1, which Triton reads as each kernel is defined."""

    def __init__(self, request: Request, target: Target) -> None:
        pretend(target, "cpu")
        # The interpreter computes on the bits of a bfloat16 as if they were an integer, and says nothing.
        builder = interpreter.InterpreterBuilder
        for name in ("create_dot", "binary_op"):
            setattr(builder, name, _refusing_bfloat16(getattr(builder, name)))
        interpreter._implicit_cvt = _floats_as_tensors(interpreter._implicit_cvt)
        self._problem, self._widened = Problem(request), False
        self._examiner = None
        if self._problem.check_shape is not None:
            kernel = self._problem.kernel
            self._examiner = Examiner(self._arguments, kernel.reference, kernel.tolerance)

    def check_shape(self) -> dict[str, Any] | None:
        shape = self._problem.check_shape
        return shape and {key: str(value) for key, value in shape.items()}

    def interpret(self, config: Config) -> Attempt:
        if self._examiner is None or self._problem.check_shape is None:
            return Attempt(status="unknown", reason="not checked: the kernel has no `check_shape`")
        if not self._problem.allows(config, self._problem.check_shape):
            return Attempt(status="unknown", reason="not checked: `valid` excludes it at `check_shape`")
        try:
            with Pinned(self._problem.kernel.launch, self._examiner.arguments, config) as launch:
                fault, _ = self._examiner.examine(tensors_on_a_gpu()(launch))
        except InterpreterError as error:
            # It compiled, so this is something that the interpreter lacks: inline assembly, libdevice...
            return Attempt(status="unknown", reason=f"not checked: the interpreter raised {summary(error)}")
        return Attempt(status="wrong" if fault else "ok", reason=fault, widened=self._widened)

    def _arguments(self) -> tuple[Any, ...]:
        def widen(tensor: torch.Tensor) -> torch.Tensor:
            self._widened |= tensor.dtype == torch.bfloat16
            return tensor.float() if tensor.dtype == torch.bfloat16 else tensor

        made = self._problem.arguments(torch.device("cpu"), self._problem.check_shape or {})
        return tuple(tree_map_only(torch.Tensor, widen, made))


def _refusing_bfloat16(operation: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(builder: object, first: Any, *rest: Any) -> Any:
        if first.dtype.scalar == triton.language.bfloat16:
            raise NotImplementedError("the kernel computes in bfloat16, which is interpreted wrongly")
        return operation(builder, first, *rest)

    return guarded


def _floats_as_tensors(convert: Callable[[object], object]) -> Callable[[object], object]:
    """A compiled kernel gets a float argument as a float32 scalar, and may call `.to` on it."""

    def converted(argument: object) -> object:
        if not isinstance(argument, float):
            return convert(argument)
        float32 = triton.language.float32
        return triton.language.tensor(
            interpreter.TensorHandle(np.array([argument], np.float32), float32), float32
        )

    return converted
