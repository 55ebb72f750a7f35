"""Where each stage's output lives. A path holds the fingerprint, so a file that exists is up to date."""

import importlib.util
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from kprof.plan.backends import BACKENDS
from kprof.plan.fingerprint import digest, source_digest, versions
from kprof.plan.host import cpu_identity, gpu_identity, this_host
from kprof.plan.jobs import Job
from kprof.plan.settings import Settings, Timed
from kprof.plan.sources import Source
from kprof.plan.task import Task
from kprof.records.machine import DeviceInfo, Probe
from kprof.records.manifest import Manifest

RESULTS = Path("results")
REPORTS = Path("reports")
PROBE_RUNNER = "kprof.experiments.machine:probe"
JOB_RUNNER = "kprof.experiments.job:run"


def manifest_path(source: Source) -> Path:
    return RESULTS / "sources" / f"{source.key}.json"


@cache
def probe_path(backend: str) -> Path:
    entry = BACKENDS[backend]
    spec = importlib.util.find_spec(entry.libraries[0])
    key = digest(
        cpu_identity(),
        gpu_identity(),
        this_host().threads,
        versions(entry.libraries),
        # Whether it would import from where it is installed, and not be shadowed or hidden.
        spec and spec.origin and Path(spec.origin).parts[-3:],
        source_digest([PROBE_RUNNER, entry.module]),
    )
    return RESULTS / "machine" / f"{backend}-{key}.json"


def job_tasks(
    job: Job, probe: Callable[[str], Probe], manifest: Callable[[Source], Manifest]
) -> list[Task[Settings]]:
    """The job's stages. `probe` and `manifest` supply what is only known once earlier rules have run."""
    settings, usable = job.settings, this_host().threads
    threads = (settings.threads if isinstance(settings, Timed) else None) or usable
    skip, device = settings.obstacle(), None
    if not skip and (backend := settings.backend_name()):
        found = probe(backend)
        wanted = settings.device if isinstance(settings, Timed) else "auto"
        device = choose_device(wanted, found.devices)
        present = ", ".join(info.id for info in found.devices)
        skip = found.unavailable or (
            None if device else f"{backend} has no device '{wanted}' here, only {present}"
        )
    # A job that will be skipped downloads nothing.
    manifests = () if skip else tuple(manifest(source) for source in settings.sources())

    upstream = () if skip else tuple(job_tasks(other, probe, manifest)[-1].output for other in job.after)

    tasks: list[Task[Settings]] = []
    for stage in settings.stages()[-1:] if skip else settings.stages():
        libraries = versions(stage.libraries)
        fingerprint = digest(
            job.kind,
            settings.model_dump(mode="json", exclude=set(stage.ignores)),
            [found.version for found in manifests],
            source_digest([JOB_RUNNER, stage.runner, *stage.modules], stage.data),
            libraries,
            cpu_identity(),
            # A stage that only prepares weights is shared by the jobs that time them.
            None if "threads" in stage.ignores else [_device_identity(device), threads],
            skip,
            sorted(path.stem for path in upstream),
            tasks[-1].fingerprint if tasks else None,
        )
        output = RESULTS / stage.rule / f"{fingerprint}.json"
        previous = tasks[-1].output if tasks else None
        tasks.append(
            Task(
                job.kind,
                settings,
                stage.runner,
                fingerprint,
                output,
                libraries,
                threads,
                device,
                manifests,
                previous,
                skip,
                upstream,
            )
        )
    return tasks


def choose_device(wanted: str, devices: Sequence[DeviceInfo]) -> DeviceInfo | None:
    def matches(device: DeviceInfo) -> bool:
        return wanted in ("auto", device.id, device.id.partition(":")[0]) or (
            wanted == "gpu" and device.id != "cpu"
        )

    return next(filter(matches, devices), None)


def _device_identity(device: DeviceInfo | None) -> object:
    if device is None or device.id == "cpu":
        return None
    return [device.model_dump(), gpu_identity()]
