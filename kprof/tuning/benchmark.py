"""The worker that owns the device: it checks a config's answer there, and then times it cold."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from kprof.measure.sampler import Budget
from kprof.records.machine import DeviceInfo
from kprof.records.timing import Timing
from kprof.records.warning import ResultWarning
from kprof.tuning.attempt import Attempt, WrongInFinal
from kprof.tuning.configs import BEST, REFERENCE, KernelConfig, config_label
from kprof.tuning.correctness import OutputChecker
from kprof.tuning.launch_winners import winners_of
from kprof.tuning.pinning import PinnedLaunch
from kprof.tuning.problem import Problem, ProblemSpec, summary
from kprof.tuning.timing import CheckedRun, check_best, check_call, check_launch, time_runs
from kprof.tuning.winners import Winner

_TRIAL_SECONDS = 0.25
_FINAL_MARGIN = 0.005


class BenchmarkWorker:
    def __init__(self, spec: ProblemSpec, opener: str, info: DeviceInfo, threads: int) -> None:
        self._device = pkgutil.resolve_name(opener)(info, threads)
        problem = Problem(spec)
        # With overtime, each noisy config of a long sweep would take twice its time.
        self._kernel, self._budget = problem.kernel, replace(Budget.of(spec.settings), overtime=0)
        make = partial(problem.arguments, self._device.torch_device, problem.shape)
        self._checker = OutputChecker(make, problem.kernel)

    def time(self, config: KernelConfig) -> Attempt:
        """Any other error escapes and ends this process: a GPU fault spoils every later launch."""
        try:
            checked = self._check(config)
        except Exception as error:
            if type(error).__name__ != "OutOfResources":
                raise
            needs = vars(error)
            reason = f"{needs['name']}: requires {needs['required']}, allowed {needs['limit']} (at launch)"
            return Attempt(status="rejected", reason=reason)
        if checked.fault:
            return Attempt(status="wrong", reason=checked.fault)
        budget = self._budget
        if budget.samples is None and budget.max_seconds is None:
            budget = replace(budget, max_seconds=_TRIAL_SECONDS)
        return Attempt(samples_ms=self._time({config_label(config): checked}, budget)[0].samples_ms)

    def final(self, configs: Sequence[KernelConfig]) -> tuple[list[Timing], list[ResultWarning]]:
        """These configs, the alternatives, the reference and PyTorch's fastest form, interleaved."""
        runs, warnings = {}, []
        for config in configs:
            runs[config_label(config)] = checked = self._check(config)
            if checked.fault:
                raise WrongInFinal(config, checked.fault)
        kernel = self._kernel
        functions = {**kernel.alternatives, REFERENCE: kernel.reference}
        checks = {name: partial(check_call, function) for name, function in functions.items()}
        if kernel.best and kernel.best is not kernel.reference:
            checks[BEST] = partial(check_best, kernel)
        for name, check in checks.items():
            try:
                checked = check(self._checker)
                self._device.finish()
                fault = checked.fault
            except Exception as error:
                fault = f"it raised {summary(error)}"
            if fault:
                message, next_step = f"'{name}' was not timed: {fault}", "Fix it or remove it."
                warnings.append(ResultWarning(code="alternative", message=message, next_step=next_step))
            else:
                runs[name] = replace(checked, decides=False)
        return self._time(runs, replace(self._budget, margin=_FINAL_MARGIN)), warnings

    def winners(self, config: KernelConfig) -> list[Winner]:
        return winners_of(PinnedLaunch(self._kernel.launch, self._checker.arguments, config))

    def idle_gpus(self) -> list[DeviceInfo]:
        return list(getattr(self._device, "idle_twins", list)())

    def _check(self, config: KernelConfig) -> CheckedRun:
        checked = check_launch(self._kernel.launch, config, self._checker)
        self._device.finish()
        return checked

    def _time(self, runs: Mapping[str, CheckedRun], budget: Budget) -> list[Timing]:
        return time_runs(self._device, runs, budget, by_events=self._device.info.id != "cpu")


def driver_limits(index: int) -> dict[str, int]:
    """Those of a GPU whose architecture kprof does not list, as Triton's driver states them."""
    import torch
    import triton

    # Triton's query needs CUDA started. Its own test for a GPU does not do that if torch asks NVML.
    torch.cuda.init()  # type: ignore[no-untyped-call]
    stated = triton.runtime.driver.active.utils.get_device_properties(index)
    return {
        "shared_bytes": stated["max_shared_mem"],
        "sms": stated["multiprocessor_count"],
        "warp_size": stated["warpSize"],
    }
