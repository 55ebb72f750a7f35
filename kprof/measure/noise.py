"""Warnings about a timing: too few samples, drift, noise, and other work on the machine."""

import time
from collections.abc import Sequence

import psutil

from kprof.plan.host import usable_cpus
from kprof.records.stats import INTERVAL_SAMPLES, estimate, summarise
from kprof.records.warning import ResultWarning

DRIFT = 0.05
MARGIN = 0.05
SPREAD = 0.30
BUSY_SHARE = 0.15
_BUSY_WINDOW_S = 0.5  # The kernel counts CPU time in ticks, too coarse for a shorter window.


def noise_warnings(samples_ms: Sequence[float]) -> list[ResultWarning]:
    summary = summarise(samples_ms)
    if summary.samples < INTERVAL_SAMPLES:
        message = f"only {summary.samples} samples were taken, so the interval assumes log-normal times"
        if summary.samples == 1:
            message = "only one sample was taken, so there is no interval"
        return [
            ResultWarning(code="few_samples", message=message, next_step="Raise `max_seconds` or `samples`.")
        ]
    if drift := _drift(samples_ms):
        return [drift]
    if summary.median <= 0:
        message = "the work is shorter than the timer can resolve"
        return [ResultWarning(code="noise", message=message, next_step="Time a larger shape.")]
    spread = (summary.p90 - summary.p10) / summary.median
    if summary.margin <= MARGIN and spread <= SPREAD:
        return []
    return [
        ResultWarning(
            code="noise",
            message=f"the samples are noisy: the median is uncertain by ±{summary.margin:.1%}, "
            f"and p10 to p90 spans {spread:.0%} of it",
            next_step="Raise `max_seconds` or `samples`, and close other programs.",
        )
    ]


def _drift(samples_ms: Sequence[float]) -> ResultWarning | None:
    third = len(samples_ms) // 3
    if third < INTERVAL_SAMPLES:
        return None
    first, last = estimate(samples_ms[:third]), estimate(samples_ms[-third:])
    if not (first.low and first.high and last.low and last.high):
        return None
    change = last.median / first.median - 1
    if abs(change) < DRIFT or (last.low <= first.high and first.low <= last.high):
        return None
    return ResultWarning(
        code="drift",
        message=f"the last third of the samples is {abs(change):.0%} {'slower' if change > 0 else 'faster'} "
        "than the first",
        next_step="Check for thermal throttling, swapping or a job that started meanwhile."
        if change > 0
        else "Set a larger `warmup`: the work had not settled.",
    )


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
