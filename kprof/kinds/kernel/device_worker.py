"""The worker that owns the device: it checks each implementation there, and times the right ones together."""

import contextlib
import os
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from kprof.errors import Skip
from kprof.kinds.kernel.cpu_shape import cpu_shape, in_float32, widen
from kprof.kinds.kernel.facts import LAUNCH, TRITON
from kprof.kinds.kernel.float64 import Judge
from kprof.kinds.kernel.implementations import Checked, entrant, forms
from kprof.kinds.kernel.loading import load
from kprof.kinds.kernel.worker_args import Bout, Card
from kprof.measure.queued import queued_timer
from kprof.measure.sampler import Budget, Case, sample, wall_timer
from kprof.records.timing import Timing
from kprof.tuning.attempt import Attempt
from kprof.tuning.configs import Config
from kprof.tuning.correctness import tensors_in
from kprof.tuning.problem import plain_shape


class Ring:
    """An implementation's error escapes and costs this process its life: a GPU fault spoils the rest."""

    def __init__(self, bout: Bout) -> None:
        self._bout, self._widened = bout, False
        self._device = pkgutil.resolve_name(bout.opener)(bout.device, bout.threads)
        self._problem, self._lacks_triton = load(bout.request)
        problem, self._on_cpu = self._problem, bout.device.id == "cpu"
        self._shape = cpu_shape(problem) if self._on_cpu else problem.shape
        self._check_shape = problem.check_shape
        self._small = None
        if self._check_shape is not None:
            self._check_shape = in_float32(self._check_shape) if self._on_cpu else self._check_shape
            self._small = Judge(partial(self._arguments, self._check_shape), problem.kernel)
        self._judge = Judge(partial(self._arguments, self._shape), problem.kernel, exact=not self._small)
        self._right: dict[str, Checked] = {}

    def card(self) -> Card:
        kernel, arguments = self._problem.kernel, self._judge.arguments
        floats = [tensor for tensor in tensors_in(arguments) if tensor.is_floating_point()]
        size_bytes = None if self._widened else self._problem.count("bytes_moved", self._shape)
        return Card(
            shape=plain_shape(self._shape),
            full_shape=plain_shape(self._problem.shape),
            check_shape=None if self._check_shape is None else plain_shape(self._check_shape),
            dtype=str(max(floats, key=torch.numel).dtype).removeprefix("torch.") if floats else None,
            flops=self._problem.count("flops", self._shape),
            bytes=self._tensor_bytes() if size_bytes is None else size_bytes,
            bytes_from="tensors" if size_bytes is None else "kernel",
            forms=forms(kernel),
            default=kernel.default_config,
            lacks_triton=self._lacks_triton,
            inexact=(self._small or self._judge).inexact,
        )

    def allows(self, config: Config) -> bool:
        return self._problem.allows(self._whole(config), self._problem.shape)

    def check(self, name: str, config: Config) -> Attempt:
        """At `check_shape`, and then at the shape that is timed, where other code may run."""
        enter = entrant(name, self._problem.kernel, config, self._bout.device, self._bout.threads)
        judges = {"the shape that is timed": self._judge}
        if self._small and self._can_run(name, config, self._check_shape or {}):
            judges = {"`check_shape`": self._small, **judges}
        if not self._can_run(name, config, self._shape):
            return Attempt(status="unknown", reason="`valid` excludes its config at the shape that is timed")
        for where, judge in judges.items():
            try:
                checked = enter(judge)
            except Skip as skip:
                return Attempt(status="unknown", reason=str(skip))
            self._device.finish()
            if checked.fault:
                return Attempt(status="wrong", reason=f"at {where}, {checked.fault}")
        self._right[name] = checked
        return Attempt(reason=checked.remark)

    def time(self, names: Sequence[str], config: Config) -> list[Timing] | Attempt:
        """If one of them goes wrong instead, the bout's trail names it."""
        with self._bout.trail.open("wb", buffering=0) as file:

            def trail(name: str) -> None:
                os.pwrite(file.fileno(), f"{name}\0".encode(), 0)

            # Those that were checked by a process that has since been replaced.
            for name in (name for name in names if name not in self._right):
                trail(name)
                if (attempt := self.check(name, config)).status != "ok":
                    return attempt
            cases = [Case(name, self._right[name].run, partial(self._around, name, trail)) for name in names]
            device, timer = self._device, wall_timer(self._device)
            if self._bout.by_events:
                timer = queued_timer(device, cases, device.flush_cache if self._bout.cold else device.stall)
            return list(sample(cases, timer, Budget.of(self._problem.settings)).values())

    @contextlib.contextmanager
    def _around(self, name: str, trail: Callable[[str], None]) -> Iterator[None]:
        checked = self._right[name]
        trail(name)
        with checked.setting:
            if not self._bout.cold:
                checked.run()  # The cache holds another implementation's code and buffers.
                checked.restore()
            elif not self._bout.by_events:
                self._device.flush_cache()
            yield
        checked.restore()
        self._device.finish()

    def _can_run(self, name: str, config: Config, shape: Mapping[str, Any]) -> bool:
        return name not in (TRITON, LAUNCH) or self._problem.allows(self._whole(config), shape)

    def _whole(self, config: Config) -> Config:
        return self._problem.kernel.default_config | config

    def _arguments(self, shape: Mapping[str, Any]) -> tuple[Any, ...]:
        made = self._problem.arguments(self._device.torch_device, shape)
        self._widened = self._on_cpu and widen(made)
        return made

    def _tensor_bytes(self) -> int:
        """Each input read once, and each output written once."""
        arguments = self._judge.arguments
        outputs = list(tensors_in(self._problem.kernel.reference(*arguments)))
        self._judge.restorer()()
        inputs = {id(tensor): tensor for tensor in tensors_in(arguments)}.values()
        return sum(min(t.nbytes, t.untyped_storage().nbytes()) for t in (*inputs, *outputs))
