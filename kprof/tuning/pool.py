"""Workers that take one step for one config at a time, and are replaced when a config harms them."""

import contextlib
import pkgutil
import re
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import psutil

from kprof.errors import KprofError
from kprof.isolate import Died, Raised, TimedOut, Worker
from kprof.tuning.attempt import Attempt, WorkerStep, is_transient
from kprof.tuning.configs import KernelConfig
from kprof.tuning.journal import Journal

CALL_ERRORS = (Raised, Died, TimedOut)
_START_SECONDS = 900  # Imports, inputs and the reference's answer.
_FROM_OUTSIDE = re.compile(r"SIGKILL|signal (1|2|15) ")
_instance: Any = None  # In a worker: the object whose methods are called.


class CannotStart(KprofError):
    """No config is the cause, so the job ends. What it has stored is kept."""


class _PooledWorker:
    def __init__(self, env: Mapping[str, str]) -> None:
        self.child = Worker(env)
        self.process = psutil.Process(self.child.call("os:getpid"))

    def call(self, function: str, *arguments: object, timeout_s: float) -> Any:
        # Not Worker's own time limit, which would leave a stalled `ptxas` running.
        overdue = threading.Event()

        def give_up() -> None:
            overdue.set()
            self.kill()

        timer = threading.Timer(timeout_s, give_up)
        timer.daemon = True
        timer.start()
        try:
            answer = self.child.call(f"{__name__}:{function}", *arguments)
        except KprofError:
            if not overdue.is_set():
                raise
        finally:
            timer.cancel()
        if overdue.is_set():
            raise TimedOut(f"no answer within {timeout_s:g} s")
        return answer

    def kill(self) -> None:
        with contextlib.suppress(psutil.Error):
            for process in [self.process, *self.process.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    process.kill()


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
        self._idle: list[_PooledWorker] = []
        self._alive: set[_PooledWorker] = set()
        self._lock, self._closed = threading.Lock(), False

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

    def attempt_anew(self, step: WorkerStep, config: KernelConfig, retry: bool = True) -> Attempt:
        try:
            found: Attempt = self.ask(step, config)
        except CALL_ERRORS as error:
            if retry and isinstance(error, Died) and _FROM_OUTSIDE.search(str(error)):
                return self.attempt_anew(step, config, retry=False)  # That need not be this config's doing.
            found = self.failure(step, error)
        if not self._closed and not is_transient(found.reason):
            self.journal.put(step, config, found)
        return found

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

    def _take(self) -> _PooledWorker:
        with self._lock:
            if self._closed:
                raise CannotStart("the sweep has ended")
            if self._idle:
                return self._idle.pop()
        worker = _PooledWorker(self._env)
        with self._lock:
            self._alive.add(worker)
            if self._closed:
                worker.kill()
        try:
            self._call(worker, "_open", *self._factory, timeout_s=max(_START_SECONDS, self._timeout_s))
        except CALL_ERRORS as error:
            raise CannotStart(f"a worker could not load the kernel: {error}") from error
        return worker

    def _call(self, worker: _PooledWorker, function: str, *arguments: object, timeout_s: float) -> Any:
        try:
            return worker.call(function, *arguments, timeout_s=timeout_s)
        except KprofError as error:
            self._stop(worker)
            if isinstance(error, Raised):
                print(error.details, file=sys.stderr)
            raise

    def _stop(self, worker: _PooledWorker) -> None:
        worker.kill()
        worker.child.close(kill=True)
        with self._lock:
            self._alive.discard(worker)


def _open(factory: str, arguments: tuple[object, ...]) -> None:
    global _instance
    _instance = pkgutil.resolve_name(factory)(*arguments)


def _invoke(method: str, *arguments: object) -> object:
    return getattr(_instance, method)(*arguments)
