"""Shares a sweep's trials among the job's GPU and the idle ones of the same model."""

import contextlib
import os
import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from kprof.kinds.sweep.settings import SweepSettings
from kprof.plan.host import VISIBLE_DEVICES
from kprof.records.machine import DeviceInfo
from kprof.tuning.attempt import Attempt, WorkerStep
from kprof.tuning.configs import KernelConfig
from kprof.tuning.context import SweepContext
from kprof.tuning.pool import CannotStart, WorkerPool

_SCHEDULER_JOBS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID", "_CONDOR_SLOT")


class Runners:
    """The pool that runs configs, and one more for each spare GPU. All write to the first one's journal."""

    def __init__(self, main: WorkerPool, spares: Sequence[WorkerPool] = ()) -> None:
        self.main, self.size = main, 1 + len(spares)
        self._threads, self._main_lock = ThreadPoolExecutor(self.size), threading.Lock()
        self._free: queue.SimpleQueue[WorkerPool] = queue.SimpleQueue()
        for pool in (main, *spares):
            self._free.put(pool)

    def submit(self, step: WorkerStep, config: KernelConfig) -> Future[Attempt]:
        return self._threads.submit(self._attempt, step, config)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _attempt(self, step: WorkerStep, config: KernelConfig) -> Attempt:
        if stored := self.main.stored(step, config):
            return stored
        pool, sound = self._free.get(), True
        try:
            if pool is not self.main:
                with contextlib.suppress(CannotStart):
                    if (found := pool.attempt_anew(step, config)).status != "failed":
                        return found
            with self._main_lock:
                found = self.main.attempt_anew(step, config)
            # A spare that fails where the job's own GPU does not is broken, or someone has taken it.
            sound = pool is self.main or found.status == "failed"
            return found
        finally:
            if sound:
                self._free.put(pool)


@contextlib.contextmanager
def on_idle_gpus(context: SweepContext[SweepSettings], main: WorkerPool) -> Iterator[Runners]:
    with contextlib.ExitStack() as stack:
        gpus = _spare_gpus(context, main)
        spares = [stack.enter_context(replace(context, device=gpu).benchmark()) for gpu in gpus]
        for spare in spares:
            spare.journal = main.journal
        if gpus:
            print(f"Trials also run on {', '.join(gpu.id for gpu in gpus)}, found idle", flush=True)
        yield stack.enter_context(contextlib.closing(Runners(main, spares)))


def _spare_gpus(context: SweepContext[SweepSettings], main: WorkerPool) -> list[DeviceInfo]:
    """None if the config names one GPU, or in a scheduler's job that does not say which are its own."""
    scheduled = any(name in os.environ for name in _SCHEDULER_JOBS)
    if ":" in context.settings.device or (
        scheduled and not any(name in os.environ for name in VISIBLE_DEVICES)
    ):
        return []
    # Each needs a core to launch from.
    return list(main.ask("idle_gpus"))[: context.threads - 1] if context.threads > 1 else []
