"""The worker that compiles configs for a target, which need not be present."""

import contextlib
import gc
from collections.abc import Callable

from kprof.hardware.gpus import Target
from kprof.plan.fingerprint import digest
from kprof.tuning.attempt import Attempt, Resources
from kprof.tuning.configs import KernelConfig
from kprof.tuning.fake_gpu import fake_gpu
from kprof.tuning.fake_tensors import GpuTensors
from kprof.tuning.outcomes import after_compiling
from kprof.tuning.pinning import HAS_TRITON
from kprof.tuning.problem import Problem, ProblemSpec, SpaceInfo, summary

if HAS_TRITON:  # A launch without it is described here too, on any platform.
    from kprof.tuning.dry_run import CompileUnit, DryRun, UnknownValue
    from kprof.tuning.screen import can_stop_early, compile_fully, screen


class Compiler:
    def __init__(self, spec: ProblemSpec, target: Target) -> None:
        if HAS_TRITON:
            fake_gpu(target)
        self._target = target
        with GpuTensors().everywhere() if HAS_TRITON else contextlib.nullcontext():  # A file may make some.
            self._problem = Problem(spec)
        self._seen: dict[tuple[str, object], Resources] = {}
        if HAS_TRITON:
            self._dry_run = DryRun(self._problem, self._fits)
        gc.freeze()  # Triton's front end makes much garbage, and each collection would walk all of torch.

    def describe(self) -> SpaceInfo:
        return self._problem.describe()

    def stops_early(self) -> bool:
        return can_stop_early()

    def launches_triton(self, config: KernelConfig) -> bool:
        """Even if the launch fails afterwards."""
        with contextlib.suppress(Exception):
            self._dry_run.run(config)
        return HAS_TRITON and bool(self._dry_run.launches)

    def screen(self, config: KernelConfig) -> Attempt:
        return self._attempt(config, screen)

    def compile(self, config: KernelConfig) -> Attempt:
        return self._attempt(config, compile_fully)

    def _fits(self, unit: "CompileUnit") -> bool:
        attempt = Attempt(kernels=[(screen if can_stop_early() else compile_fully)(unit)])
        return after_compiling({}, attempt, self._target, self._target.shared_bytes).outcome == "fits"

    def _attempt(self, config: KernelConfig, read: Callable[["CompileUnit"], Resources]) -> Attempt:
        try:
            pinned = self._dry_run.run(config)
        except UnknownValue as error:
            return Attempt(status="unknown", reason=f"not pruned: {error}")
        except Exception as error:
            return Attempt(status="unknown", reason=f"without a GPU, the launch raised {summary(error)}")
        launches = self._dry_run.launches
        for unit in (launch.unit for launch in launches if (launch.unit.key, read) not in self._seen):
            try:
                self._seen[unit.key, read] = read(unit)
            except Exception as error:
                reason = f"{unit.source.name} does not compile: {summary(error)}"
                return Attempt(status="failed", reason=reason)
        kernels = [self._seen[launch.unit.key, read] for launch in launches]
        asked = digest([(launch.unit.key, repr(launch.call)) for launch in launches])
        found = Attempt(kernels=kernels, asked=asked, reason=pinned.fixed_grid_problem())
        found.autotuned = pinned.autotuned()
        if kernels and all(kernel.binary for kernel in kernels):
            # What a parameter does outside Triton cannot be seen, so any that is not handed over counts.
            kept = {k: v for k, v in config.items() if not any(k in launch.named for launch in launches)}
            binaries = [kernel.model_dump(exclude={"options"}) for kernel in kernels]
            found.identity = digest(binaries, [repr(launch.call) for launch in launches], kept)
        return found
