"""How far a run has come, and about how long the rest will take."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from kprof.pipeline.status_line import Status, rough_time
from kprof.plan.jobs import Job
from kprof.plan.settings import Timed
from kprof.plan.variants import DEFAULT_SECONDS

_START_S = 10  # A process, its framework and a small model.
_UNTIMED_S = 2
_SAMPLED_SECONDS = 10  # Of a phase, unless `max_seconds` is set.
_PHASES = 2.5  # Most kinds have two, each with its warm-up.
_REPORT_S = 3
_TAIL_BYTES = 4000
# As in "Timing decode", "Screened 3/8" or a progress bar, and unlike what libraries log.
_WORTH_SHOWING = re.compile(r"[A-Z][a-z]+(ing | \d)|.*\d%\|")


@dataclass(frozen=True)
class _Step:
    message: str
    log: Path | None
    job: str | None
    start_s: float


def expected_s(job: Job) -> float:
    """From its settings alone."""
    settings = job.settings
    if not isinstance(settings, Timed) or settings.skip_reason():
        return _UNTIMED_S
    if job.variant:
        return job.variant.check.variant_seconds or DEFAULT_SECONDS
    return settings.repeats * (_START_S + _PHASES * (settings.max_seconds or _SAMPLED_SECONDS))


class Progress:
    """Steps are Snakemake's jobs, by their numbers. `status` may be called from another thread."""

    def __init__(
        self, stale: Iterable[Job], queued: bool = False, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`queued` says that jobs wait for a cluster's scheduler, for a time that nobody knows."""
        self._expected_s = {job.label: expected_s(job) for job in stale}
        self._queued, self._clock, self._start_s = queued, clock, clock()
        self._spent_s: dict[str, float] = {}  # By each job that has begun, in its finished steps.
        self._running: dict[int, _Step] = {}
        self._failed: set[int] = set()

    def start(self, number: int, message: str, log: Path | None, job: Job | None) -> None:
        if job:
            self._expected_s.setdefault(job.label, expected_s(job))
            self._spent_s.setdefault(job.label, 0)
        self._running[number] = _Step(message, log, job.label if job else None, self._clock())

    def end(self, number: int, failed: bool = False) -> None:
        (self._failed.add if failed else self._failed.discard)(number)
        if (step := self._running.pop(number, None)) and step.job:
            self._spent_s[step.job] += self._clock() - step.start_s

    def message(self, number: int) -> str:
        return step.message if (step := self._running.get(number)) else f"Step {number}"

    def status(self) -> Status | None:
        running, spent_s = list(self._running.copy().values()), self._spent_s.copy()
        if not running:
            return None
        step, jobs = running[-1], len(self._expected_s)
        notes = [f"job {len(spent_s)} of {jobs}"] if step.job and jobs > 1 else []
        notes += [f"{len(self._failed)} failed"] if self._failed else []
        if self._queued:
            notes.append(f"{len(running)} submitted, {rough_time(self._clock() - self._start_s)} so far")
        else:
            notes.append(self._time_left(running, spent_s))
        return Status(step.message, ", ".join(notes), _last_line(step.log) if step.log else "")

    def _time_left(self, running: list[_Step], spent_s: dict[str, float]) -> str:
        """What the settings suggest, at the pace of the jobs that have ended."""
        expected = self._expected_s.copy()
        so_far = {step.job: spent_s[step.job] + self._clock() - step.start_s for step in running if step.job}
        ended = spent_s.keys() - so_far.keys()
        # The constant keeps one job that fails at once from setting the pace.
        pace = (60 + sum(spent_s[job] for job in ended)) / (60 + sum(expected[job] for job in ended))
        waiting_s = pace * sum(seconds for job, seconds in expected.items() if job not in spent_s)
        rest_s = sum(max(0, pace * expected[job] - seconds) for job, seconds in so_far.items())
        if so_far and not rest_s and not waiting_s:
            return f"{rough_time(max(so_far.values()))} so far, longer than expected"
        # Nothing says how long a download, a probe or an overdue job will take.
        known = rest_s or not waiting_s
        return f"{'about' if known else 'then about'} {rough_time(waiting_s + rest_s + _REPORT_S)} left"


def _last_line(log: Path) -> str:
    """A runner says there what it is doing, and a download or a sweep its own time left."""
    with contextlib.suppress(OSError), log.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        lines = file.read().decode(errors="replace").splitlines()
        return next(filter(_WORTH_SHOWING.match, reversed(lines)), "")[:200]
    return ""
