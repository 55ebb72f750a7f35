"""The worker that owns the device: it checks a config's answer there, and then times it cold."""

import contextlib
import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from kprof.kinds.sweep.facts import REFERENCE
from kprof.measure.device import Work
from kprof.measure.queued import queued_timer
from kprof.measure.sampler import Budget, Case, Timer, cold_timer, sample
from kprof.records.machine import DeviceInfo
from kprof.records.timing import Timing
from kprof.records.warning import ResultWarning
from kprof.tuning.attempt import Attempt, WrongInFinal
from kprof.tuning.configs import Config, config_label
from kprof.tuning.correctness import Examiner
from kprof.tuning.pinning import Pinned
from kprof.tuning.problem import Problem, Request, summary

_TRIAL_SECONDS = 0.25
_FINAL_MARGIN = 0.005


class Bench:
    def __init__(self, request: Request, opener: str, info: DeviceInfo, threads: int) -> None:
        self._device = pkgutil.resolve_name(opener)(info, threads)
        self._problem = problem = Problem(request)
        self._budget = Budget.of(request.settings)
        make = partial(problem.arguments, self._device.torch_device, problem.shape)
        self._examiner = Examiner(make, problem.kernel.reference, problem.kernel.tolerance)

    def time(self, config: Config) -> Attempt:
        """Any other error escapes and costs this process its life: a GPU fault spoils every later launch."""
        try:
            case, fault = self._config_case(config)
        except Exception as error:
            if type(error).__name__ != "OutOfResources":
                raise
            needs = vars(error)
            reason = f"{needs['name']}: requires {needs['required']}, allowed {needs['limit']} (at launch)"
            return Attempt(status="rejected", reason=reason)
        if fault:
            return Attempt(status="wrong", reason=fault)
        budget = self._budget
        if budget.samples is None and budget.max_seconds is None:
            budget = replace(budget, max_seconds=_TRIAL_SECONDS)
        return Attempt(samples_ms=sample([case], self._timer([case]), budget)[case.name].samples_ms)

    def final(self, configs: Sequence[Config]) -> tuple[list[Timing], list[ResultWarning]]:
        """These configs, the reference and the alternatives, interleaved."""
        cases, warnings = [], []
        for config in configs:
            case, fault = self._config_case(config)
            if fault:
                raise WrongInFinal(config, fault)
            cases.append(case)
        kernel = self._problem.kernel
        for name, function in {**kernel.alternatives, REFERENCE: kernel.reference}.items():
            try:
                case, fault = self._case(
                    name, partial(function, *self._examiner.arguments), contextlib.nullcontext()
                )
            except Exception as error:
                fault = f"it raised {summary(error)}"
            if fault:
                message = f"'{name}' was not timed: {fault}"
                warnings.append(
                    ResultWarning(code="alternative", message=message, next_step="Mend it or remove it.")
                )
            else:
                cases.append(replace(case, decides=False))
        timings = sample(cases, self._timer(cases), replace(self._budget, margin=_FINAL_MARGIN))
        return list(timings.values()), warnings

    def _config_case(self, config: Config) -> tuple[Case, str | None]:
        launch = Pinned(self._problem.kernel.launch, self._examiner.arguments, config)
        return self._case(config_label(config), launch, launch)

    def _case(self, name: str, run: Work, setting: AbstractContextManager[object]) -> tuple[Case, str | None]:
        with setting:
            fault, restore = self._examiner.examine(run)
        self._device.finish()

        @contextlib.contextmanager
        def around() -> Iterator[None]:
            with setting:
                yield
            restore()

        return Case(name, run, around), fault

    def _timer(self, cases: Sequence[Case]) -> Timer:
        device = self._device
        return (
            cold_timer(device) if device.info.id == "cpu" else queued_timer(device, cases, device.flush_cache)
        )


def present_limits(index: int) -> dict[str, int]:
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
