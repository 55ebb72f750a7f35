"""Each config's outcome, on disk as soon as it is known, so that a sweep never does the same work twice."""

import json
import os
import threading
from collections.abc import Callable
from pathlib import Path

from kprof.records.store import write_atomically
from kprof.tuning.attempt import Attempt, WorkerStep
from kprof.tuning.configs import KernelConfig, config_key

_FAILURES = ("failed", "unknown")


class Journal:
    """A file of JSON lines that only grows. A config's last line counts. The file is optional."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._lock = path, threading.Lock()
        self._attempts: dict[tuple[str, str], Attempt] = {}
        for line in path.read_bytes().splitlines() if path and path.exists() else []:
            try:
                step, config, attempt = json.loads(line)
                self._attempts[step, config_key(config)] = Attempt.model_validate(attempt)
            except (ValueError, TypeError):
                continue  # Cut off by a kill. That config runs again.

    def get(self, step: WorkerStep, config: KernelConfig, timeout_s: float) -> Attempt | None:
        """A config that ran out of time gets another try under a longer limit."""
        found = self._attempts.get((step, config_key(config)))
        return None if found and found.timeout_s and found.timeout_s < timeout_s else found

    def entries(self, step: WorkerStep) -> dict[str, Attempt]:
        """By `config_key`."""
        with self._lock:
            return {key: found for (taken, key), found in self._attempts.items() if taken == step}

    def put(self, step: WorkerStep, config: KernelConfig, attempt: Attempt) -> None:
        line = _line(step, config, attempt)
        with self._lock:
            self._attempts[step, config_key(config)] = attempt
            if self._path:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("ab") as file:
                    # The line break comes first, so that a line cut off before it spoils only itself.
                    file.write(f"\n{line}".encode())
                    file.flush()
                    os.fsync(file.fileno())

    def forget_failures(self) -> None:
        self.forget(lambda step, attempt: attempt.status in _FAILURES)

    def forget_times(self, before_ns: int) -> None:
        """Makes the sweep time its configs again, unless it has begun to since that moment.

        A wrong answer is remembered: a config that is only sometimes wrong must not win on another try.
        """
        if self._path and self._attempts and self._path.stat().st_mtime_ns < before_ns:
            self.forget(lambda step, attempt: step == "time" and attempt.status != "wrong")

    def forget(self, unwanted: Callable[[str, Attempt], bool]) -> None:
        with self._lock:
            kept = {key: found for key, found in self._attempts.items() if not unwanted(key[0], found)}
            if self._path and len(kept) < len(self._attempts):
                lines = (_line(step, json.loads(config), found) for (step, config), found in kept.items())
                write_atomically(self._path, "\n".join(lines))
            self._attempts = kept


def _line(step: str, config: KernelConfig, attempt: Attempt) -> str:
    return json.dumps([step, config, attempt.model_dump(exclude_defaults=True)])
