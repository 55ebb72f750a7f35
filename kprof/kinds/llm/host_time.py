"""How much of a decode step is the host's own work, in whichever way the backend lets that be known."""

import statistics
import time
from collections.abc import Iterable
from dataclasses import replace

from kprof.kinds.llm.facts import HostTime
from kprof.measure.sampler import Case
from kprof.records.timing import Timing


class ThreadClock:
    """`case` also notes the CPU time of the calling thread. That is host work where waiting takes none."""

    def __init__(self, step: Case) -> None:
        self._step, self._cpu_ms = step, list[float]()
        self.case = replace(step, run=self._run)

    def host_time(self, timing: Timing) -> HostTime:
        host_ms = statistics.median(self._cpu_ms[-len(timing.samples_ms) :])
        return HostTime(phase=timing.phase, method="thread", host_ms=host_ms)

    def _run(self) -> object:
        start = time.thread_time()
        output = self._step.run()
        self._cpu_ms.append((time.thread_time() - start) * 1e3 / self._step.steps)
        return output


def idle_time(timing: Timing, profiled: Iterable[tuple[float, float]]) -> HostTime | None:
    """From steps under a profiler: each one's time in kernels, and in all.

    The profiler slows the host, and a busy machine may have slowed the samples. Whichever step was shorter
    counts, so that neither looks like host work.
    """
    step_ms = timing.median_ms
    idle = [max(0, min(step_ms, whole_ms) - busy_ms) for busy_ms, whole_ms in profiled if busy_ms]
    return HostTime(phase=timing.phase, method="idle", host_ms=statistics.median(idle)) if idle else None
