"""The worker that checks answers without a GPU, in Triton's interpreter. It takes no times."""

import contextlib
import pkgutil
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton
from triton.runtime import interpreter
from triton.runtime.errors import InterpreterError

from kprof.errors import KprofError
from kprof.hardware.gpus import Target
from kprof.tuning.attempt import Attempt
from kprof.tuning.configs import KernelConfig
from kprof.tuning.correctness import OutputChecker, to_float32
from kprof.tuning.custom_ops import GpuBodyMode
from kprof.tuning.fake_gpu import fake_gpu
from kprof.tuning.fake_tensors import GpuTensors
from kprof.tuning.pinning import PinnedLaunch
from kprof.tuning.problem import Problem, ProblemSpec, summary

_ON_THE_GPU = GpuTensors(all_on_gpu=True)


class Interpreter:
    """Its process must start with TRITON_INTERPRET=1, which Triton reads as each kernel is defined."""

    def __init__(self, spec: ProblemSpec, target: Target, checker: str) -> None:
        fake_gpu(target)
        # The interpreter computes on the bits of a bfloat16 as if they were an integer, and says nothing.
        builder = interpreter.InterpreterBuilder
        for name in ("create_dot", "binary_op"):
            setattr(builder, name, _refusing_bfloat16(getattr(builder, name)))
        interpreter._implicit_cvt = _floats_as_tensors(interpreter._implicit_cvt)
        with _ON_THE_GPU.everywhere():
            self._problem, self._widened = Problem(spec), False
        self._checker_class: type[OutputChecker] = pkgutil.resolve_name(checker)
        self._checker: OutputChecker | None = None
        self._skip_reason = "the kernel has no `check_shape`"
        if self._problem.check_shape is not None:
            try:
                self._checker = self._new_checker(widen=True)
            except KprofError as error:
                if error.__cause__ is None:
                    raise
                self._skip_reason = f"{self._circumstances()}, {error}"  # It may well run on a GPU.

    def check_shape(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in (self._problem.check_shape or {}).items())

    def interpret(self, config: KernelConfig) -> Attempt:
        if self._checker is None or self._problem.check_shape is None:
            return _unchecked(self._skip_reason)
        if not self._problem.allows(config, self._problem.check_shape):
            return _unchecked("`valid` excludes it at `check_shape`")
        found = self._check(self._checker, config)
        if found.status == "wrong" and self._widened:
            # Widening may be the cause: the kernel may round to bfloat16 by name, or read its bits.
            with contextlib.suppress(KprofError):
                if (as_made := self._check(self._new_checker(widen=False), config)).status == "ok":
                    return as_made
        found.widened = self._widened and found.status != "unknown"
        return found

    def _check(self, checker: OutputChecker, config: KernelConfig) -> Attempt:
        builder, programs = interpreter.interpreter_builder, 0
        start_program = builder.set_grid_idx

        def counted(*place: int) -> None:
            nonlocal programs
            programs += 1
            start_program(*place)

        try:
            with (
                mock.patch.object(builder, "set_grid_idx", counted),
                PinnedLaunch(self._problem.kernel.launch, checker.arguments, config) as launch,
            ):
                fault, _ = checker.check(lambda: _as_on_a_gpu(launch))
        except InterpreterError as error:
            # It compiled, so this is something that the interpreter lacks: inline assembly, libdevice...
            return _unchecked(f"the interpreter raised {summary(error)}")
        except Exception as error:
            # Its dry run went through, so it objects to this device, these dtypes or this shape.
            return _unchecked(f"{self._circumstances()}, the launch raised {summary(error)}")
        if not programs:
            return _unchecked(f"{self._circumstances()}, the launch ran no Triton kernel")
        if fault and (cause := launch.fixed_grid_problem()):
            fault += f"; {cause}"
        return Attempt(status="wrong" if fault else "ok", reason=fault)

    def _circumstances(self) -> str:
        return "on the CPU at `check_shape`" + " with bfloat16 widened to float32" * self._widened

    def _new_checker(self, widen: bool) -> OutputChecker:
        def make() -> tuple[Any, ...]:
            with _ON_THE_GPU.everywhere():
                made = self._problem.arguments(torch.device("cpu"), self._problem.check_shape or {})
            self._widened |= widen and to_float32(made, [torch.bfloat16])
            return made

        return self._checker_class(make, self._problem.kernel)


def _as_on_a_gpu(launch: PinnedLaunch) -> object:
    with _ON_THE_GPU.everywhere(), GpuBodyMode(_ON_THE_GPU):
        return launch()


def _unchecked(why: str) -> Attempt:
    return Attempt(status="unknown", reason=f"not checked: {why}")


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
