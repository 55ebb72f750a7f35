"""Warnings about a timing: too few samples, drift, noise, and other work on the machine."""

import statistics
import time
from collections.abc import Sequence

import psutil

from kprof.plan.host import usable_cpus
from kprof.records.stats import INTERVAL_SAMPLES, estimate, summarise
from kprof.records.timing import Timing
from kprof.records.warning import ResultWarning

DRIFT = 0.05
MARGIN = 0.05
SPREAD = 0.30
BUSY_SHARE = 0.15
_TWO_SPEEDS = 1.25  # Of the calibration loop, which by itself repeats within a few percent.
_BUSY_WINDOW_S = 0.5  # The kernel counts CPU time in ticks, too coarse for a shorter window.


def needs_more_samples(samples_ms: Sequence[float]) -> bool:
    """Whether they fail a check that more of them can pass. More do not narrow p10 to p90."""
    if len(samples_ms) < INTERVAL_SAMPLES:
        return True
    found = estimate(samples_ms)
    return found.median > 0 and (found.margin > MARGIN or _drift(samples_ms) is not None)


def more_samples_step(timing: Timing) -> str:
    """Names the limit that ended the sampling, since raising the other changes nothing."""
    if timing.stopped_by == "budget":
        return "Raise `max_seconds`."
    return f"Set `samples` above {len(timing.samples_ms)}."


def noise_warnings(timing: Timing, calibration_us: Sequence[float] = ()) -> list[ResultWarning]:
    """`calibration_us` is the calibration loop's time before each sample."""
    summary = summarise(timing.samples_ms)
    if summary.samples < INTERVAL_SAMPLES:
        message = f"only {summary.samples} samples were taken, so the interval assumes log-normal times"
        if summary.samples == 1:
            message = "only one sample was taken, so there is no interval"
        return [ResultWarning("few_samples", message, more_samples_step(timing))]
    if summary.median <= 0:
        message = "the work is shorter than the timer can resolve"
        return [ResultWarning("noise", message, "Time a larger shape.")]
    spread = (summary.p90 - summary.p10) / summary.median
    if (change := _drift(timing.samples_ms)) is not None:
        code, direction = "drift", "slower" if change > 0 else "faster"
        message = f"the last third of the samples is {abs(change):.0%} {direction} than the first"
        next_step = "Check for thermal throttling, swapping or a job that started meanwhile."
        if change < 0:
            next_step = f"Set `warmup: {timing.warmup + summary.samples}`: the work had not settled."
    elif summary.margin > MARGIN or spread > SPREAD:
        code = "noise"
        message = (
            f"the samples are noisy: the median is uncertain by ±{summary.margin:.1%}, "
            f"and p10 to p90 spans {spread:.0%} of it"
        )
        next_step = "Close other programs. If the work itself varies, read p90 beside the median."
    else:
        return []
    if slowdown := _processor_slowdown(timing.samples_ms, calibration_us):
        message += f"; at times the processor itself was {slowdown:.1f} times slower than at others"
        next_step = "Use cores that nothing shares or throttles, or compare only what was timed in turns."
    if code == "noise" and summary.margin > MARGIN:
        next_step = more_samples_step(timing) + (f" {next_step}" if spread > SPREAD else "")
    return [ResultWarning(code, message, next_step)]


def _drift(samples_ms: Sequence[float]) -> float | None:
    """The change from the first third to the last, if it is both large and beyond their intervals."""
    third = len(samples_ms) // 3
    if third < INTERVAL_SAMPLES:
        return None
    first, last = estimate(samples_ms[:third]), estimate(samples_ms[-third:])
    if not (first.low and first.high and last.low and last.high):
        return None
    change = last.median / first.median - 1
    return None if abs(change) < DRIFT or (last.low <= first.high and first.low <= last.high) else change


def _processor_slowdown(samples_ms: Sequence[float], calibration_us: Sequence[float]) -> float | None:
    """The calibration loop's slow time over its fast one, if the samples were slow when it was.

    A virtual machine shows nothing else of a neighbour on the same physical core.
    """
    if not calibration_us:
        return None
    fast_us, *_, slow_us = statistics.quantiles(calibration_us, n=10, method="inclusive")
    if slow_us < _TWO_SPEEDS * fast_us or fast_us <= 0:
        return None
    rounds, middle_us = list(zip(samples_ms, calibration_us, strict=True)), (fast_us + slow_us) / 2
    when_fast = statistics.median(ms for ms, us in rounds if us <= middle_us)
    when_slow = statistics.median(ms for ms, us in rounds if us > middle_us)
    return slow_us / fast_us if when_slow > (1 + DRIFT) * when_fast else None


class CpuContention:
    """Measures the share of this process's CPUs that other processes, or the hypervisor, take."""

    def __init__(self) -> None:
        self._cpus = usable_cpus()
        self._start_s, self._others_start_s = time.monotonic(), self._others_cpu_seconds()

    def warnings(self) -> list[ResultWarning]:
        elapsed_s = time.monotonic() - self._start_s
        if elapsed_s < _BUSY_WINDOW_S:
            return []
        share = (self._others_cpu_seconds() - self._others_start_s) / elapsed_s / len(self._cpus)
        if share < BUSY_SHARE:
            return []
        return [
            ResultWarning(
                code="busy",
                message=f"other processes used {min(share, 1):.0%} of this job's CPUs while it was sampled",
                next_step="Stop them, or use an idle machine, and measure again.",
            )
        ]

    def _others_cpu_seconds(self) -> float:
        per_cpu = psutil.cpu_times(percpu=True)
        # A container may number its CPUs otherwise than the kernel does.
        ours = [per_cpu[cpu] for cpu in self._cpus] if max(self._cpus) < len(per_cpu) else per_cpu
        busy = sum(t.user + t.nice + t.system + getattr(t, "steal", 0.0) for t in ours)
        return float(busy - time.process_time())
