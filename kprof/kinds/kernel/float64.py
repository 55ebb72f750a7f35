"""Checks an implementation against the reference, computed in float64."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from kprof.kernels.kernel import Kernel
from kprof.tuning.correctness import OutputChecker, tensors_in
from kprof.tuning.problem import summary

# The reference is then rounded too. Among 2 million elements, plain attention's worst is already off by 0.03.
_BOTH_IN_BFLOAT16 = 0.06


class Float64Checker(OutputChecker):
    """Unless `exact`, the reference runs in the inputs' own dtype, which a large shape has the memory for."""

    def __init__(self, make: Callable[[], Sequence[Any]], kernel: Kernel, exact: bool = True) -> None:
        self._comparable = kernel.comparable or (lambda output, *_: output)
        self.inexact: str | None = None  # Why float64 was wanted and could not be used.

        def reference(*arguments: Any) -> Any:
            if exact:
                try:
                    wide = converted(arguments, _as_float64)
                    return self._comparable(kernel.reference(*wide), *wide)
                except Exception as error:
                    self.inexact = summary(error)
            return self._comparable(kernel.reference(*arguments), *arguments)

        super().__init__(make, replace(kernel, reference=reference))
        if not exact and kernel.tolerance is None and {t.dtype for t in self._expected} == {torch.bfloat16}:
            self._tolerance = _BOTH_IN_BFLOAT16

    def expected(self) -> Sequence[torch.Tensor]:
        return self._expected

    def check(self, run: Callable[[], object]) -> tuple[str | None, Callable[[], None]]:
        return super().check(lambda: self._comparable(run(), *self.arguments))

    def check_unpoisoned(self, run: Callable[[], object]) -> tuple[str | None, Callable[[], None]]:
        """Poisons nothing. Under the mode that does, torch.compile would not run what it runs when timed."""
        output = converted([run()], torch.clone)[0]
        restore = self.restorer()
        return self.check(lambda: output)[0], restore


def converted(arguments: Sequence[Any], convert: Callable[[torch.Tensor], Any]) -> Sequence[Any]:
    """A copy in which every tensor is converted, however it is nested. One that is passed twice stays one."""
    return copy.deepcopy(arguments, {id(tensor): convert(tensor) for tensor in tensors_in(arguments)})


def _as_float64(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.cpu() if tensor.is_mps else tensor  # Metal has no float64.
    return tensor.to(torch.float64, copy=True) if tensor.is_floating_point() else tensor.clone()
