"""Runs launch code without a GPU or its memory, to learn exactly what it would ask Triton to compile."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn
from unittest import mock

import torch
import triton
from torch.utils._pytree import tree_map_only

from kprof.tuning.configs import KernelConfig
from kprof.tuning.fake_tensors import GPU, GpuTensors
from kprof.tuning.fake_values import FakeValues
from kprof.tuning.pinning import PinnedLaunch
from kprof.tuning.problem import Problem

_TRITONS_RUN = triton.JITFunction.run


class UnknownValue(Exception):
    """What the launch would do next cannot be told without a GPU."""


@dataclass(frozen=True)
class CompileUnit:
    """The arguments of one `triton.compile`: a kernel specialised as its launch would specialise it."""

    source: Any
    target: Any
    options: dict[str, Any]

    @cached_property
    def key(self) -> str:
        return f"{self.source.hash()} {self.options}"


@dataclass(frozen=True)
class Launch:
    unit: CompileUnit
    call: list[Any]  # The grid and the run-time arguments, which also decide how long a binary takes.
    named: dict[str, Any]  # Its constants and options.


def bind(kernel: Any, args: Any, grid: Any, kwargs: dict[str, Any], values: FakeValues | None) -> Launch:
    """Triton binds and specialises the arguments itself, and "compiles" them to a CompileUnit.

    `values` is told of the outputs that the kernel would write. A warm-up writes none, and has no grid.
    """
    kernel.device_caches[0]
    kernel.compile = lambda source, target, options, **_: CompileUnit(source, target, options)
    unit: CompileUnit = _TRITONS_RUN(kernel, *args, grid=grid, warmup=True, **kwargs)
    defaults = {param.name: param.default for param in kernel.params if param.has_default}
    bound = {**defaults, **dict(zip(kernel.arg_names, args, strict=False)), **kwargs}
    run_time = {param.name: bound[param.name] for param in kernel.params if not param.is_constexpr}
    if values:
        grid = grid(bound) if callable(grid) else grid
        values.skipped(kernel, run_time)
    call = tree_map_only(torch.Tensor, lambda t: (t.shape, t.stride()), [grid, list(run_time.values())])
    return Launch(unit, call, {name: value for name, value in bound.items() if name not in run_time})


class DryRun:
    def __init__(self, problem: Problem, fits: Callable[[CompileUnit], bool]) -> None:
        self._problem, self._fits = problem, fits
        self.launches: list[Launch] = []  # Of the latest run, as far as it got.
        # A Kernel may tell a dry run by `is_meta`, to leave out what only a GPU can do.
        self._values = FakeValues(GpuTensors(says_meta=True), self._refuse)
        self._arguments: tuple[Any, ...] | None = None
        self._refused: UnknownValue | None = None

    def run(self, config: KernelConfig) -> PinnedLaunch:
        """Raises whatever the launch code raises, or UnknownValue."""
        self.launches, self._refused = [], None
        with self._values.watching():
            # The last run may have changed its arguments, which matters only to a launch that reads values.
            if self._arguments is None or self._values.reads:
                self._arguments = self._problem.arguments(GPU, self._problem.shape)
                self._values.reads = 0
            pinned = PinnedLaunch(self._problem.kernel.launch, self._arguments, config)
            with mock.patch.object(triton.JITFunction, "run", self._catcher(pinned)), pinned:
                pinned()
        if self._refused:  # The launch code caught it.
            raise self._refused
        return pinned

    def _catcher(self, pinned: PinnedLaunch) -> Callable[..., CompileUnit]:
        def run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> CompileUnit:
            launch = bind(kernel, args, grid, kwargs, None if warmup else self._values)
            if pinned.has_another_config and not self._fits(launch.unit):
                raise triton.OutOfResources(None, None, "resources")
            self.launches.append(launch)
            return launch.unit

        return run

    def _refuse(self, why: str, dtype: torch.dtype) -> NoReturn:
        self._refused = UnknownValue(f"the launch reads a value that {why}, which takes a GPU")
        raise self._refused
