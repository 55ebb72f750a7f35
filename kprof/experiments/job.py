"""Runs one stage of a job, and stores its measurement with its provenance."""

import pkgutil
import time

from kprof.errors import Skip
from kprof.plan.host import this_host
from kprof.plan.settings import Settings
from kprof.plan.task import Task
from kprof.records.result import Measurement, Result, now
from kprof.records.timing import Notice


def run(task: Task[Settings], command: str) -> None:
    start, host = time.perf_counter(), this_host()
    measurement, reason = Measurement(), task.skip or _skipped_earlier(task)
    if not reason:
        try:
            measurement = pkgutil.resolve_name(task.runner)(task)
        except Skip as skip:
            reason = str(skip)
    if reason:
        print(f"Skipped: {reason}")
    elif task.threads > host.threads:
        message = f"{task.threads} threads ran on {host.threads} usable cores, which can be many times slower"
        next_step = f"Set `threads` to {host.threads} or less."
        measurement.notices.append(Notice(code="oversubscribed", message=message, next_step=next_step))
    Result(
        **dict(measurement),
        kind=task.kind,
        status="skipped" if reason else "ok",
        reason=reason,
        settings=task.settings.model_dump(mode="json"),
        fingerprint=task.fingerprint,
        inputs={manifest.location: manifest.version for manifest in task.manifests},
        command=command,
        host=host,
        backend=task.settings.backend_name(),
        device=task.device,
        threads=task.threads,
        versions=task.versions,
        duration_s=time.perf_counter() - start,
        finished_at=now(),
    ).write(task.output)


def _skipped_earlier(task: Task[Settings]) -> str | None:
    return Result.read(task.previous).reason if task.previous else None
