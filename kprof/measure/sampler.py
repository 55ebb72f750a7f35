"""The one sampler: warms up, then samples alternatives interleaved until their intervals are tight."""

import contextlib
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Self

from kprof.gc_pause import gc_paused
from kprof.measure.device import Device, EventDevice, Workload
from kprof.measure.noise import CpuContention, needs_more_samples, noise_warnings
from kprof.plan.settings import Timed
from kprof.records.stats import estimate
from kprof.records.timing import StoppedBy, Timing

Clock = Callable[[], float]  # Seconds.
Timer = Callable[[Workload], float]  # Runs the work to completion, and returns its milliseconds.
Check = Callable[[Mapping[str, Timing]], bool]  # Whether what is worked out from these timings holds.

DEFAULT_SECONDS = 10.0
MIN_SAMPLES = 3  # Taken even if that overruns the time budget.
SETTLED_SAMPLES = 20  # Before an interval counts: a few samples can agree by luck.
MAX_SAMPLES = 1000
WARMUP_SHARE = 0.25  # Of the time budget, and on top of it.
OVERTIME_SHARE = 1.0  # Likewise, and spent only while a check fails.
_RECHECK_GROWTH = 1.15  # Checking after every round would be slow, and would give luck more tries.
_WARMUP_WINDOW = 3
_WARMUP_GAIN = 0.03
_WARMUP_SECONDS = 0.05  # Clocks ramp up over time, however short the work is.
_CALIBRATION_BYTES = bytes(range(250)) * 2


@dataclass(frozen=True)
class Case:
    """Work to time. `around` is entered before each sample and left after it, outside the timer."""

    name: str
    run: Workload
    around: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
    steps: int = 1  # How many steps one run makes.
    decides: bool = True  # Whether sampling goes on until this case's interval is tight.
    rounds: int | None = None  # It drops out after this many samples.


@dataclass(frozen=True)
class Budget:
    """`samples` and `warmup` fix a count. A fixed count has no time limit unless `max_seconds` is given.

    Without a fixed count, sampling goes on past the limit while a check fails, for `overtime` times as long.
    """

    samples: int | None = None
    warmup: int | None = None
    max_seconds: float | None = None
    seed: int = 0
    margin: float = 0.01
    overtime: float = 0

    @classmethod
    def of(cls, settings: Timed) -> Self:
        return cls(
            settings.samples, settings.warmup, settings.max_seconds, settings.seed, overtime=OVERTIME_SHARE
        )

    @property
    def limit_s(self) -> float:
        return self.max_seconds or (math.inf if self.samples else DEFAULT_SECONDS)


@contextlib.contextmanager
def after_calling(*set_up: Workload) -> Iterator[None]:
    """For the `around` of a case that has nothing to undo."""
    for call in set_up:
        call()
    yield


def wall_timer(device: Device, clock: Clock = time.perf_counter) -> Timer:
    """Host time from an idle device to the finished output: what a caller waits."""

    def timer(work: Workload) -> float:
        device.finish()
        start = clock()
        output = work()
        device.finish(output)
        return (clock() - start) * 1e3

    return timer


def cold_timer(device: EventDevice, flush: Workload | None = None) -> Timer:
    """Device time by events, after `flush` or else a cache flush. The launch queues behind that, untimed."""
    flush = flush or device.flush_cache

    def timer(work: Workload) -> float:
        device.finish()
        flush()
        start = device.mark()
        output = work()
        marks = [start, device.mark()]
        device.finish(output)
        return device.read_marks(marks)[-1]

    return timer


def sample(
    cases: Sequence[Case],
    timer: Timer,
    budget: Budget,
    clock: Clock = time.perf_counter,
    check: Check = lambda timings: True,
) -> dict[str, Timing]:
    """Each round runs every case once, in a shuffled order, so that none always follows another."""
    order = random.Random(budget.seed)

    def one_round(done: int = 0) -> dict[str, float]:
        times, taking_part = {}, [case for case in cases if done < (case.rounds or math.inf)]
        for case in order.sample(taking_part, len(taking_part)):
            # A collection is paid for by whichever case is running, whoever made the garbage.
            with case.around(), gc_paused():
                times[case.name] = timer(case.run) / case.steps
        return times

    warmup = _warm_up(one_round, budget, clock)
    samples: dict[str, list[float]] = {case.name: [] for case in cases}
    deciding = [samples[case.name] for case in cases if case.decides]
    calibration_us: list[float] = []

    def timings(stopped_by: StoppedBy) -> dict[str, Timing]:
        return {
            case.name: Timing(
                phase=case.name,
                samples_ms=samples[case.name],
                group=cases[0].name,
                warmup=warmup,
                stopped_by="count" if len(samples[case.name]) == case.rounds else stopped_by,
                steps_per_sample=case.steps,
                calibration_us=[statistics.median(calibration_us[: len(samples[case.name])])],
            )
            for case in cases
        }

    contention, start, done, next_check = CpuContention(), clock(), 0, 0.0
    while True:
        calibration_us.append(_calibration_us())
        for name, ms in one_round(done).items():
            samples[name].append(ms)
        done, elapsed_s = done + 1, clock() - start
        if not (stopped_by := _reason_to_stop(done, deciding, budget, elapsed_s)):
            continue
        if stopped_by == "count" or budget.samples or not budget.overtime:
            break
        if elapsed_s >= (1 + budget.overtime) * budget.limit_s:
            stopped_by = "budget"
            break
        if done >= next_check:
            if not any(map(needs_more_samples, deciding)) and check(timings(stopped_by)):
                break
            next_check = done * _RECHECK_GROWTH
    found, busy = timings(stopped_by), contention.warnings()
    for timing in found.values():
        timing.warnings = [*noise_warnings(timing, calibration_us[: len(timing.samples_ms)]), *busy]
    return found


def _calibration_us() -> float:
    """The time of a fixed loop, which shows how fast the processor is just now.

    It allocates nothing, and its first pass is not counted, so what the work left behind does not matter.
    Stored results are compared by it: a different loop needs a different field.
    """
    for _ in range(2):
        start, total = time.perf_counter_ns(), 0
        for number in _CALIBRATION_BYTES:
            total = (total ^ number) & 127
    return (time.perf_counter_ns() - start) / 1e3


def _warm_up(one_round: Callable[[], dict[str, float]], budget: Budget, clock: Clock) -> int:
    if budget.warmup is not None:
        for _ in range(budget.warmup):
            one_round()
        return budget.warmup
    limit_s, start = WARMUP_SHARE * (budget.max_seconds or DEFAULT_SECONDS), clock()
    rounds = [one_round()]
    while (elapsed := clock() - start) < limit_s and len(rounds) < MAX_SAMPLES:
        if elapsed >= _WARMUP_SECONDS and all(_stable([r[name] for r in rounds]) for name in rounds[0]):
            break
        rounds.append(one_round())
    return len(rounds)


def _stable(times: list[float]) -> bool:
    """Whether the latest runs are no longer faster than those before them."""
    before, latest = times[-2 * _WARMUP_WINDOW : -_WARMUP_WINDOW], times[-_WARMUP_WINDOW:]
    if len(before) < _WARMUP_WINDOW:
        return False
    return statistics.median(latest) >= statistics.median(before) * (1 - _WARMUP_GAIN)


def _reason_to_stop(
    count: int, samples: list[list[float]], budget: Budget, elapsed_s: float
) -> StoppedBy | None:
    if count >= (budget.samples or MAX_SAMPLES):
        return "count"
    settled = budget.samples is None and count >= SETTLED_SAMPLES
    if settled and all(estimate(times).margin <= budget.margin for times in samples):
        return "interval"
    return "budget" if count >= MIN_SAMPLES and elapsed_s >= budget.limit_s else None
