"""Runs one task of a job, and stores its measurement with its provenance."""

import os
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from kprof.errors import KprofError, Skip
from kprof.pipeline.failures import NODE_CHANGED
from kprof.pipeline.repeats import measure
from kprof.plan.environment import installed
from kprof.plan.fingerprint import installed_version
from kprof.plan.host import driver_names, gpu_identity, node_hardware, this_host
from kprof.plan.opened import watching_opens
from kprof.plan.python_path import code_files, path_entries
from kprof.plan.settings import Settings
from kprof.plan.task import Task
from kprof.plan.variables import speed_variables, without_secrets
from kprof.records.facts import first_few
from kprof.records.result import Measurement, Result, now
from kprof.records.warning import ResultWarning


def run(task: Task[Settings], command: str, output: Path) -> None:
    start, host = time.perf_counter(), this_host()
    # Taken first, since libraries set more as they are imported.
    variables = speed_variables() if task.settings.backend_name() else {}
    if not task.skip:
        _check_node(task)
        _check_libraries(task)
    measurement, reason = Measurement(), task.skip or _skipped_earlier(task)
    if not reason:
        try:
            measurement = _watched(task)
        except Skip as skip:
            reason = str(skip)
    if reason:
        print(f"Skipped: {reason}")
    elif task.threads > host.threads:
        message = f"{task.threads} threads ran on {host.threads} usable cores, which can be many times slower"
        next_step = f"Set `threads` to {host.threads} or less."
        measurement.warnings.append(
            ResultWarning(code="oversubscribed", message=message, next_step=next_step)
        )
    if task.shared_node and not reason:
        message = "its machine has `exclusive: false`, so other jobs may have shared the node"
        next_step = "Take a whole node for figures that you will compare."
        measurement.warnings.append(ResultWarning(code="shared_node", message=message, next_step=next_step))
    Result(
        **dict(measurement),
        kind=task.kind,
        status="skipped" if reason else "ok",
        reason=reason,
        settings=task.settings.model_dump(mode="json", exclude={"machine"}),
        fingerprint=task.fingerprint,
        inputs={manifest.location: manifest.version for manifest in task.manifests},
        command=command,
        host=host,
        backend=task.settings.backend_name(),
        device=task.device,
        threads=task.threads,
        versions=task.versions,
        driver=", ".join(_drivers()) or None if task.device and task.device.id != "cpu" else None,
        variables=variables | without_secrets(task.settings.env),
        peak_rss_bytes=peak_rss_bytes(),
        duration_s=time.perf_counter() - start,
        finished_at=now(),
    ).write(output)


def peak_rss_bytes() -> int:
    """Of this process, or of the largest that it has waited for."""
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak if sys.platform == "darwin" else peak * 1024


def _watched_files(task: Task[Settings]) -> Iterator[Path]:
    inherited = os.environ if task.variant and not task.scheduled else {}
    for side in (task.variant.base, task.variant.own) if task.variant else (task,):
        for source in (source for source in side.settings.sources() if not source.hub):
            yield from source.local_files().values()
        for entry in path_entries({**inherited, **side.settings.env}):
            yield from code_files(entry)


def _watched(task: Task[Settings]) -> Measurement:
    with watching_opens(_watched_files(task)) as unwatched:
        measurement = measure(task)
    if unwatched:
        message = f"it reads {first_few(unwatched)}, and a change there would not make it stale"
        measurement.warnings.append(
            ResultWarning("unwatched", message, next_step="List each, or its folder, under `depends`.")
        )
    return measurement


def _drivers() -> list[str]:
    return driver_names(gpu_identity()["drivers"])


def _check_node(task: Task[Settings]) -> None:
    """The fingerprint was made from a probe, which another node ran, or this one some time ago."""
    if task.hardware and list(task.hardware) != (found := [*node_hardware(), *_drivers()]):
        raise KprofError(
            f"node {this_host().name} {NODE_CHANGED}: "
            f"it has {', '.join(found)}, not {', '.join(task.hardware)}. "
            "The next run probes the machine again. If its nodes differ, narrow it with `constraint`"
        )


def _check_libraries(task: Task[Settings]) -> None:
    """The planner listed them when the run began, or from a probe that is older still."""
    for name, version in task.versions.items():
        planned = version.partition(" (editable")[0]
        found = installed().python if name == "python" else installed_version(name)
        if found != planned:
            raise KprofError(
                f"the job was planned for {name} {planned}, and {this_host().name} has {found or 'none'}: "
                "run again, and if that does not help, delete results/machine"
            )


def _skipped_earlier(task: Task[Settings]) -> str | None:
    return Result.read(task.previous).reason if task.previous else None
