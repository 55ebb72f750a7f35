"""Runs launch code without a GPU or its memory, to learn exactly what it would ask Triton to compile."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from unittest import mock

import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from kprof.tuning.configs import KernelConfig
from kprof.tuning.custom_ops import tensor_leaves
from kprof.tuning.fake_gpu import tensors_on_a_gpu
from kprof.tuning.pinning import PinnedLaunch
from kprof.tuning.problem import Problem
from kprof.tuning.unwritten import UnwrittenTracker

_SMALL_BYTES = 2**22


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
    call: str  # The grid and the run-time arguments, which also decide how long a binary takes.
    named: dict[str, Any]  # Its constants and options.


class DryRun:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.launches: list[Launch] = []  # Of the latest run, as far as it got.
        self._meta_arguments: tuple[Any, ...] | None = None
        with contextlib.suppress(Exception):
            self._meta_arguments = problem.arguments(torch.device("meta"), problem.shape)

    def run(self, config: KernelConfig) -> PinnedLaunch:
        """Raises whatever the launch code raises, or UnknownValue."""
        if self._meta_arguments is not None:
            with contextlib.suppress(Exception):
                return self._record(self._meta_arguments, config)
        # A meta tensor has no values, and some code reads one: the longest sequence's length, say.
        with _LargeTensorsOnMeta():  # type: ignore[no-untyped-call]
            return self._record(self._problem.arguments(torch.device("cpu"), self._problem.shape), config)

    def _record(self, arguments: tuple[Any, ...], config: KernelConfig) -> PinnedLaunch:
        self.launches, unwritten = [], UnwrittenTracker()
        with (
            self._caught(unwritten),
            unwritten.watching(),
            tensors_on_a_gpu(),
            PinnedLaunch(self._problem.kernel.launch, arguments, config) as launch,
        ):
            launch()
        return launch

    @contextlib.contextmanager
    def _caught(self, unwritten: UnwrittenTracker) -> Iterator[None]:
        bind = triton.JITFunction.run

        def run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> CompileUnit:
            # Triton binds and specialises the arguments itself, and "compiles" them to a CompileUnit.
            kernel.device_caches[0]
            kernel.compile = lambda source, target, options, **_: CompileUnit(source, target, options)
            unit: CompileUnit = bind(kernel, *args, grid=grid, warmup=True, **kwargs)
            defaults = {param.name: param.default for param in kernel.params if param.has_default}
            bound = {**defaults, **dict(zip(kernel.arg_names, args, strict=False)), **kwargs}
            run_time = [param.name for param in kernel.params if not param.is_constexpr]
            call = [grid(bound) if callable(grid) else grid, [bound[name] for name in run_time]]
            call = tree_map_only(torch.Tensor, lambda tensor: (tensor.shape, tensor.stride()), call)
            named = {name: value for name, value in bound.items() if name not in run_time}
            self.launches.append(Launch(unit, repr(call), named))
            unwritten.skipped(kernel, {name: bound[name] for name in run_time})
            return unit

        with mock.patch.object(triton.JITFunction, "run", run):
            yield


class _LargeTensorsOnMeta(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Small tensors are real. A large one takes no memory and has no values, nor has what is made from it."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        meta_args, meta_kwargs = tree_map_only(torch.Tensor, lambda t: t.to("meta"), (args, kwargs))
        if "device" in kwargs:
            meta_kwargs["device"] = torch.device("meta")
        if any(tensor.is_meta for tensor in tensor_leaves((args, kwargs))):
            return func(*meta_args, **meta_kwargs)
        # Those that cannot run on meta have an output whose size depends on values, and small inputs.
        with contextlib.suppress(Exception):
            on_meta = func(*meta_args, **meta_kwargs)
            if any(tensor.untyped_storage().nbytes() > _SMALL_BYTES for tensor in tensor_leaves(on_meta)):
                return on_meta
        return func(*args, **kwargs)
