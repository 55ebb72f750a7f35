"""Workers that take one step for one config at a time, and are replaced when a config harms them."""

import pkgutil
import re
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from kprof.errors import KprofError
from kprof.isolate import Died, Raised, TimedOut, Worker
from kprof.tuning.attempt import Attempt, WorkerStep, is_transient
from kprof.tuning.common_fault import MAX_FAULTS, CommonFault, FaultWatch
from kprof.tuning.configs import KernelConfig
from kprof.tuning.journal import Journal

CALL_ERRORS = (Raised, Died, TimedOut)
# For imports, inputs and the reference's answer: so many times a step's limit, and at least so many seconds.
_START_STEPS, _START_SECONDS = 8, 90
_FROM_OUTSIDE = re.compile(r"SIGKILL|signal (1|2|15) ")
_instance: Any = None  # In a worker: the object whose methods are called.


class CannotStart(KprofError):
    """No config is the cause, so the job ends. What it has stored is kept."""


class WorkerPool:
    """Up to `size` processes, started when needed, that each hold one `factory(*arguments)`."""

    def __init__(
        self,
        factory: str,
        arguments: tuple[object, ...],
        env: Mapping[str, str],
        journal: Journal,
        timeout_s: float,
        size: int = 1,
    ) -> None:
        self.size, self.journal = size, journal
        self._factory, self._env, self._timeout_s = (factory, arguments), env, timeout_s
        self._threads = ThreadPoolExecutor(size)
        self._idle: list[Worker] = []
        self._alive: set[Worker] = set()
        self._lock, self._closed = threading.Lock(), False
        self._recording = threading.Lock()
        self._watches: dict[WorkerStep, FaultWatch] = {}
        self._common_fault: CommonFault | None = None

    def ask(self, method: str, *arguments: object, extra_s: float = 0) -> Any:
        """Calls a method of a worker's object. After one of CALL_ERRORS, that worker is never used again."""
        worker = self._take()
        answer = self._call(worker, "_invoke", method, *arguments, timeout_s=self._timeout_s + extra_s)
        # A kernel that gave a wrong answer may have written anywhere.
        if isinstance(answer, Attempt) and answer.status == "wrong":
            self._stop(worker)
        else:
            with self._lock:
                self._idle.append(worker)
        return answer

    def warm(self, count: int) -> None:
        """Starts spare workers now. If they cannot start, the next `ask` finds that out too."""
        for _ in range(min(count, self.size - 1)):
            self._threads.submit(lambda: self._idle.append(self._take()))

    def stored(self, step: WorkerStep, config: KernelConfig) -> Attempt | None:
        return self.journal.get(step, config, self._timeout_s)

    def attempt(self, step: WorkerStep, config: KernelConfig) -> Attempt:
        return self.stored(step, config) or self.attempt_anew(step, config)

    def submit(self, step: WorkerStep, config: KernelConfig) -> Future[Attempt]:
        return self._threads.submit(self.attempt, step, config)

    def start(self, steps: Callable[[KernelConfig], Attempt], config: KernelConfig) -> Future[Attempt]:
        """Like `submit`, for a function that makes several attempts in turn."""
        return self._threads.submit(steps, config)

    def watch(self, step: WorkerStep, configs: Sequence[KernelConfig], default: KernelConfig) -> None:
        """From now on, raises CommonFault if these configs all seem to cost a worker at this step."""
        if len(configs) > MAX_FAULTS and not any(map(_worked, self.journal.entries(step).values())):
            self._watches[step] = FaultWatch(configs, default)

    def attempt_anew(self, step: WorkerStep, config: KernelConfig) -> Attempt:
        with self._recording:  # Waits for any probes.
            if self._common_fault:
                raise self._common_fault
        found, lost_worker = self._run(step, config)
        with self._recording:
            self._record(step, config, found, lost_worker)
            if (watch := self._watches.get(step)) and watch.suspicious:
                self._probe(step, watch)
        return found

    def _run(self, step: WorkerStep, config: KernelConfig, retry: bool = True) -> tuple[Attempt, bool]:
        """The attempt, and whether it cost the worker."""
        try:
            return self.ask(step, config), False
        except CALL_ERRORS as error:
            if retry and isinstance(error, Died) and _FROM_OUTSIDE.search(str(error)):
                return self._run(step, config, retry=False)  # That need not be this config's doing.
            return self.failure(step, error), True

    def _record(self, step: WorkerStep, config: KernelConfig, found: Attempt, lost_worker: bool) -> None:
        if self._common_fault:
            raise self._common_fault
        if not self._closed and not is_transient(found.reason):
            self.journal.put(step, config, found)
        if _worked(found):
            self._watches.pop(step, None)
        elif lost_worker and step in self._watches:
            self._watches[step].faults.append((config, found))

    def _probe(self, step: WorkerStep, watch: FaultWatch) -> None:
        for config in watch.probes():
            self._record(step, config, *self._run(step, config))
            if step not in self._watches:
                return
            if len(watch.faults) >= MAX_FAULTS:
                self.journal.forget_failures()  # The fix, such as a new driver, may change no key.
                self._common_fault = watch.error()
                raise self._common_fault
        del self._watches[step]

    def failure(self, subject: str, error: KprofError) -> Attempt:
        """Of a call that ended in one of CALL_ERRORS."""
        text = " ".join(str(error).split())[:300]
        if isinstance(error, TimedOut):
            reason = f"{subject} timed out: {text} (`timeout_seconds`)"
            return Attempt(status="failed", reason=reason, timeout_s=self._timeout_s)
        verb = "raised" if isinstance(error, Raised) else "crashed:"
        return Attempt(status="failed", reason=f"{subject} {verb} {text}")

    def close(self) -> None:
        with self._lock:
            self._closed, workers = True, list(self._alive)
        for worker in workers:
            worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in list(self._alive):
            self._stop(worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self) -> Worker:
        with self._lock:
            if self._closed:
                raise CannotStart("the sweep has ended")
            if self._idle:
                return self._idle.pop()
        worker = Worker(self._env)
        with self._lock:
            self._alive.add(worker)
            if self._closed:
                worker.kill()
        try:
            self._call(
                worker, "_open", *self._factory, timeout_s=max(_START_SECONDS, _START_STEPS * self._timeout_s)
            )
        except CALL_ERRORS as error:
            raise CannotStart(f"a worker could not load the kernel: {error}") from error
        return worker

    def _call(self, worker: Worker, function: str, *arguments: object, timeout_s: float) -> Any:
        try:
            return worker.call(f"{__name__}:{function}", *arguments, timeout_s=timeout_s)
        except KprofError as error:
            self._stop(worker)
            if isinstance(error, Raised):
                print(error.details, file=sys.stderr)
            raise

    def _stop(self, worker: Worker) -> None:
        worker.kill()
        worker.close(kill=True)
        with self._lock:
            self._alive.discard(worker)


def _worked(attempt: Attempt) -> bool:
    """Whether the launch ran to its end, or as far as it can without a GPU."""
    return attempt.status in ("ok", "wrong", "unknown")


def _open(factory: str, arguments: tuple[object, ...]) -> None:
    global _instance
    _instance = pkgutil.resolve_name(factory)(*arguments)


def _invoke(method: str, *arguments: object) -> object:
    return getattr(_instance, method)(*arguments)
