"""The worker that owns the device: it checks each implementation there, and times the right ones together."""

import os
import pkgutil
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from kprof.errors import Skip
from kprof.kernels.registry import eight_bit_matmul
from kprof.kinds.kernel.cpu_shape import NARROW, cpu_shape, in_float32
from kprof.kinds.kernel.facts import LAUNCH, TRITON
from kprof.kinds.kernel.float64 import Float64Checker
from kprof.kinds.kernel.implementations import check_implementation, descriptions
from kprof.kinds.kernel.loading import load
from kprof.kinds.kernel.worker_args import ProblemInfo, WorkerArgs
from kprof.measure.sampler import Budget
from kprof.records.dtypes import dtype_name
from kprof.records.timing import Timing
from kprof.tuning.attempt import Attempt
from kprof.tuning.configs import KernelConfig
from kprof.tuning.correctness import tensors_in, to_float32
from kprof.tuning.problem import ProblemSpec, plain_shape
from kprof.tuning.timing import CheckedRun, time_runs


class DeviceWorker:
    """An implementation's error escapes and ends this process: a GPU fault spoils the rest."""

    def __init__(self, spec: ProblemSpec, args: WorkerArgs) -> None:
        self._args, self._widened = args, False
        self._device = pkgutil.resolve_name(args.opener)(args.device, args.threads)
        self._problem, self._lacks_triton = load(spec)
        problem, self._on_cpu = self._problem, args.device.id == "cpu"
        self._shape = cpu_shape(problem) if self._on_cpu else problem.shape
        self._check_shape = problem.check_shape
        self._small_checker = None
        if self._check_shape is not None:
            self._check_shape = in_float32(self._check_shape) if self._on_cpu else self._check_shape
            self._small_checker = Float64Checker(partial(self._arguments, self._check_shape), problem.kernel)
        self._checker = Float64Checker(
            partial(self._arguments, self._shape), problem.kernel, exact=not self._small_checker
        )
        self._right: dict[str, CheckedRun] = {}

    def info(self) -> ProblemInfo:
        kernel, arguments = self._problem.kernel, self._checker.arguments
        floats = [tensor for tensor in tensors_in(arguments) if tensor.is_floating_point()]
        size_bytes = None if self._widened else self._problem.count("bytes_moved", self._shape)
        largest = dtype_name(max(floats, key=torch.numel)) if floats else None
        return ProblemInfo(
            shape=plain_shape(self._shape),
            full_shape=plain_shape(self._problem.shape),
            check_shape=None if self._check_shape is None else plain_shape(self._check_shape),
            dtype=eight_bit_matmul(self._shape) or largest,
            flops=self._problem.count("flops", self._shape),
            bytes=self._tensor_bytes() if size_bytes is None else size_bytes,
            bytes_from="tensors" if size_bytes is None else "kernel",
            descriptions=descriptions(kernel),
            default=kernel.default_config,
            lacks_triton=self._lacks_triton,
            inexact=(self._small_checker or self._checker).inexact,
        )

    def allows(self, config: KernelConfig) -> bool:
        return self._can_run(TRITON, config, self._problem.shape)

    def check(self, name: str, config: KernelConfig) -> Attempt:
        """At `check_shape`, and then at the shape that is timed, where other code may run."""
        kernel, args = self._problem.kernel, self._args
        checkers = {"the shape that is timed": self._checker}
        if self._small_checker and self._can_run(name, config, self._check_shape or {}):
            checkers = {"`check_shape`": self._small_checker, **checkers}
        if not self._can_run(name, config, self._shape):
            return Attempt(status="unknown", reason="`valid` excludes its config at the shape that is timed")
        for where, checker in checkers.items():
            try:
                checked = check_implementation(name, kernel, config, checker, args.device, args.threads)
            except Skip as skip:
                return Attempt(status="unknown", reason=str(skip))
            self._device.finish()
            if checked.fault:
                return Attempt(status="wrong", reason=f"at {where}, {checked.fault}")
        self._right[name] = checked
        return Attempt(reason=checked.remark)

    def time(self, names: Sequence[str], config: KernelConfig) -> list[Timing] | Attempt:
        """If one of them goes wrong instead, the marker file names it."""
        with self._args.marker.open("wb", buffering=0) as file:

            def mark(name: str) -> None:
                os.pwrite(file.fileno(), f"{name}\0".encode(), 0)

            # Those that were checked by a process that has since been replaced.
            for name in (name for name in names if name not in self._right):
                mark(name)
                if (attempt := self.check(name, config)).status != "ok":
                    return attempt
            runs, budget = {name: self._right[name] for name in names}, Budget.of(self._problem.settings)
            return time_runs(self._device, runs, budget, self._args.by_events, self._args.cold, mark)

    def _can_run(self, name: str, config: KernelConfig, shape: Mapping[str, Any]) -> bool:
        whole = self._problem.kernel.default_config | config
        return name not in (TRITON, LAUNCH) or self._problem.allows(whole, shape)

    def _arguments(self, shape: Mapping[str, Any]) -> tuple[Any, ...]:
        made = self._problem.arguments(self._device.torch_device, shape)
        self._widened = self._on_cpu and to_float32(made, NARROW)
        return made

    def _tensor_bytes(self) -> int:
        """Each input read once, and each output written once."""
        arguments = self._checker.arguments
        outputs = list(tensors_in(self._problem.kernel.reference(*arguments)))
        self._checker.restorer()()
        inputs = {id(tensor): tensor for tensor in tensors_in(arguments)}.values()
        return sum(min(t.nbytes, t.untyped_storage().nbytes()) for t in (*inputs, *outputs))
