"""The worker that compiles configs for a target, which need not be present."""

import gc
from collections.abc import Callable
from typing import TYPE_CHECKING

from kprof.hardware.target import Target
from kprof.plan.fingerprint import digest
from kprof.tuning.attempt import Attempt, Resources
from kprof.tuning.configs import Config
from kprof.tuning.fake_gpu import fake_gpu
from kprof.tuning.pinning import HAS_TRITON, fixed_grid_problem
from kprof.tuning.problem import Problem, ProblemSpec, SpaceInfo, summary

if TYPE_CHECKING:
    from kprof.tuning.dry_run import CompileUnit, DryRun


class Compiler:
    """Triton is imported late, because a launch without it is described here too, on any platform."""

    def __init__(self, spec: ProblemSpec, target: Target) -> None:
        if HAS_TRITON:
            fake_gpu(target, "meta")
        self._problem = Problem(spec)
        self._seen: dict[tuple[str, object], Resources] = {}
        self._dry_run = self._new_dry_run() if HAS_TRITON else None
        gc.freeze()  # Triton's front end makes much garbage, and each collection would walk all of torch.

    def describe(self) -> SpaceInfo:
        return self._problem.describe()

    def stops_early(self) -> bool:
        from kprof.tuning.screen import can_stop_early

        return bool(can_stop_early())

    def launches_triton(self, config: Config) -> bool:
        if self._dry_run is None:
            return False
        try:
            return bool(self._dry_run.launches(config))
        except Exception:
            return self._dry_run.reached_triton

    def screen(self, config: Config) -> Attempt:
        from kprof.tuning.screen import screen

        return self._attempt(config, screen)

    def compile(self, config: Config) -> Attempt:
        from kprof.tuning.screen import compile_fully

        return self._attempt(config, compile_fully)

    def _new_dry_run(self) -> "DryRun":
        from kprof.tuning.dry_run import DryRun

        return DryRun(self._problem)

    def _attempt(self, config: Config, read: Callable[["CompileUnit"], Resources]) -> Attempt:
        from kprof.tuning.unwritten import UnknownValue

        assert self._dry_run
        try:
            launches = self._dry_run.launches(config)
        except UnknownValue as error:
            return Attempt(status="unknown", reason=f"not pruned: {error}")
        except Exception as error:
            return Attempt(status="unknown", reason=f"without a GPU, the launch raised {summary(error)}")
        for unit in (launch.unit for launch in launches if (launch.unit.key, read) not in self._seen):
            try:
                self._seen[unit.key, read] = read(unit)
            except Exception as error:
                return Attempt(
                    status="failed", reason=f"{unit.source.name} does not compile: {summary(error)}"
                )
        kernels = [self._seen[launch.unit.key, read] for launch in launches]
        found = Attempt(
            kernels=kernels, asked=digest([(launch.unit.key, launch.call) for launch in launches])
        )
        found.reason = fixed_grid_problem(self._dry_run.under_fixed_grids)
        if kernels and all(kernel.binary for kernel in kernels):
            # What a parameter does outside Triton cannot be seen, so any that is not handed over counts.
            kept = {k: v for k, v in config.items() if not any(k in launch.named for launch in launches)}
            calls = [launch.call for launch in launches]
            found.identity = digest(
                [kernel.model_dump(exclude={"options"}) for kernel in kernels], calls, kept
            )
        return found
