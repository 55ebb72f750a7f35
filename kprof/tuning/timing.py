"""Checks the answer of a launch or any other function, and times several of them interleaved."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kprof.kernels.kernel import Kernel
from kprof.measure.device import Workload
from kprof.measure.queued import queued_timer
from kprof.measure.sampler import Budget, Case, Timer, sample, wall_timer
from kprof.records.timing import Timing
from kprof.tuning.configs import KernelConfig
from kprof.tuning.correctness import OutputChecker
from kprof.tuning.pinning import PinnedLaunch


@dataclass(frozen=True)
class CheckedRun:
    """Work that has run once on a checker's arguments."""

    run: Workload
    fault: str | None
    restore: Callable[[], None]  # Undoes what a run does to its inputs.
    pinning: PinnedLaunch | None = None  # Entered around each run.
    remark: str | None = None
    decides: bool = True  # Whether sampling goes on until its interval is tight.


def check_call(function: Callable[..., Any], checker: OutputChecker) -> CheckedRun:
    run = partial(function, *checker.arguments)
    return CheckedRun(run, *checker.check(run))


def check_best(kernel: Kernel, checker: OutputChecker) -> CheckedRun:
    """Unlike a launch, PyTorch's own form need not break ties as the reference does."""
    best, comparable = kernel.best, kernel.comparable
    assert best
    if not comparable:
        return check_call(best, checker)
    given, run = checker.arguments, partial(best, *checker.arguments)
    lenient = replace(kernel, reference=lambda *_: comparable(kernel.reference(*given), *given))
    return CheckedRun(run, *OutputChecker(lambda: given, lenient).check(lambda: comparable(run(), *given)))


def check_launch(launch: Callable[..., Any], config: KernelConfig, checker: OutputChecker) -> CheckedRun:
    with PinnedLaunch(launch, checker.arguments, config) as pinned:
        return CheckedRun(pinned, *checker.check(pinned), pinning=pinned)


def time_runs(
    device: Any,
    runs: Mapping[str, CheckedRun],
    budget: Budget,
    by_events: bool,
    cold: bool = True,
    before_sample: Callable[[str], None] = lambda name: None,
) -> list[Timing]:
    return list(sample(*cases_and_timer(device, runs, by_events, cold, before_sample), budget).values())


def cases_and_timer(
    device: Any,
    runs: Mapping[str, CheckedRun],
    by_events: bool,
    cold: bool = True,
    before_sample: Callable[[str], None] = lambda name: None,
) -> tuple[list[Case], Timer]:
    """By the device's events or the host's clock, after a cache flush or an untimed run."""

    @contextlib.contextmanager
    def around(name: str, checked: CheckedRun) -> Iterator[None]:
        before_sample(name)
        with checked.pinning or contextlib.nullcontext():
            if not cold:
                checked.run()  # The cache holds another run's code and buffers.
                checked.restore()
            elif not by_events:
                device.flush_cache()
            yield
        checked.restore()
        device.finish()

    cases = [Case(name, c.run, partial(around, name, c), decides=c.decides) for name, c in runs.items()]
    timer = wall_timer(device)
    if by_events:
        timer = queued_timer(device, cases, device.flush_cache if cold else device.stall)
    return cases, timer
