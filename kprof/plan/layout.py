"""Where each task's output lives. A path holds the fingerprint, so a file that exists is up to date."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from kprof.kinds import KINDS
from kprof.plan.backends import BACKENDS
from kprof.plan.environment import installed_as
from kprof.plan.fingerprint import digest, source_digest, versions
from kprof.plan.folders import PROBES, RESULTS
from kprof.plan.host import cpu_identity, driver_names, gpu_identity, gpu_in_sight, this_host
from kprof.plan.jobs import Job
from kprof.plan.llama_build import library_files
from kprof.plan.machines import Site, machine_identity
from kprof.plan.python_path import code_digest
from kprof.plan.settings import Settings, Timed
from kprof.plan.sources import Source
from kprof.plan.task import TIMING_RULES, Task, VariantTask
from kprof.plan.variables import speed_variables
from kprof.plan.variants import STEPS_MODULE, VARIANT_RUNNER
from kprof.records.machine import DeviceInfo, Probe
from kprof.records.manifest import Manifest

PROBE_RUNNER = "kprof.pipeline.probe:probe"


def manifest_path(source: Source) -> Path:
    return RESULTS / "sources" / f"{source.key}.json"


@dataclass(frozen=True)
class ProbeRequest:
    """A backend's devices, and the ceilings of the one that a job runs on."""

    backend: str
    device: str = "auto"
    threads: int | None = None  # All that are usable.
    library: str | None = None


def probe_request(settings: Settings, site: Site) -> ProbeRequest | None:
    """Jobs that come to the same device and thread count share one, as far as that can be seen from here."""
    if not (backend := settings.backend_name()) or (not site.key and settings.skip_reason()):
        return None
    device, threads = (settings.device, settings.threads) if isinstance(settings, Timed) else ("auto", None)
    library = settings.backend_library()
    if not site.scheduled:
        # A build with Vulkan, say, can use a GPU that is not in sight.
        if sys.platform != "darwin" and not gpu_in_sight() and not library:
            device = "auto"
        if threads and threads >= site.machine.threads(this_host().threads):
            threads = None
    return ProbeRequest(backend, device, threads if device in ("auto", "cpu") else None, library)


@cache
def probe_path(request: ProbeRequest, site_key: str | None = None) -> Path:
    entry = BACKENDS[request.backend]
    site = site_key or _this_site(entry.libraries)
    source = source_digest([PROBE_RUNNER, entry.module], entry.data)
    build = (
        [Source(str(path)).key for path in library_files(Path(request.library))] if request.library else []
    )
    return PROBES / f"{request.backend}-{digest(site, source, request.device, request.threads, *build)}.json"


def _this_site(libraries: tuple[str, ...]) -> object:
    spec = importlib.util.find_spec(libraries[0].replace("-", "_"))
    # Whether it would import from where it is installed, and not be shadowed or hidden.
    origin = spec and spec.origin and Path(spec.origin).parts[-3:]
    return [
        cpu_identity(),
        gpu_identity(),
        this_host().threads,
        speed_variables(),
        versions(libraries),
        origin,
    ]


def job_tasks(
    job: Job, probe: Callable[[Job], Probe], manifest: Callable[[Source], Manifest], site: Site | None = None
) -> list[Task[Settings]]:
    """In order. `probe` and `manifest` supply what is only known once earlier rules have run."""
    tasks = _own_tasks(job, probe, manifest, site or Site())
    if not job.variant:
        return tasks
    own, base = tasks[-1], job_tasks(job.variant.base, probe, manifest, site)[-1]
    skip = f"its base is skipped: {base.skip}" if base.skip else own.skip
    fingerprint = digest(own.fingerprint, base.fingerprint, job.variant.check.model_dump())
    output = RESULTS / ("skip" if skip else own.rule) / f"{fingerprint}.json"
    if skip:
        return [replace(own, fingerprint=fingerprint, output=output, skip=skip, previous=None, upstream=())]
    both = replace(
        own,
        runner=VARIANT_RUNNER,
        fingerprint=fingerprint,
        output=output,
        versions=base.versions | own.versions,
        manifests=(*base.manifests, *own.manifests),
        upstream=(base.output, *own.upstream),
        variant=VariantTask(base, own, KINDS[job.kind].module(STEPS_MODULE), job.variant.check),
    )
    return [*tasks[:-1], both]


def _own_tasks(
    job: Job, probe: Callable[[Job], Probe], manifest: Callable[[Source], Manifest], site: Site
) -> list[Task[Settings]]:
    settings = job.settings
    backend = settings.backend_name()
    # All that is known of another site comes from its probe: nothing of this host describes it.
    node = probe(job) if backend and site.key else None
    with installed_as(node.inventory if node else None):
        skip, device = settings.skip_reason(), None
        specs = [(spec, versions(spec.libraries)) for spec in settings.task_specs()]
    if not skip and backend:
        device, skip = _device(settings, probe(job))
    usable = site.machine.threads((node.host if node else this_host()).threads)
    threads = (settings.threads if isinstance(settings, Timed) else None) or usable
    host, gpus = _identities(site, node)
    # A job that needs no backend, like one that reads a file, gives the same result under any.
    variables = node.variables if node else speed_variables() if backend else {}
    unused = {"machine", *(["timeout_seconds"] if settings.job_timeout_s() else [])}
    # A job that will be skipped downloads nothing.
    manifests = () if skip else tuple(manifest(source) for source in settings.sources())
    upstream = (
        () if skip else tuple(job_tasks(other, probe, manifest, site)[-1].output for other in job.after)
    )

    code = [code_digest(entry) for entry in job.python_path(on_this_host=not site.scheduled)]

    tasks: list[Task[Settings]] = []
    for spec, libraries in specs[-1:] if skip else specs:
        gpu = [device.model_dump(), gpus] if device and device.id != "cpu" else None
        fingerprint = digest(
            job.kind,
            settings.model_dump(mode="json", exclude=unused | spec.ignores),
            settings.env,  # The dump masks some of its values.
            None if "env" in spec.ignores else code,
            [found.version for found in manifests],
            source_digest(job.modules(spec), spec.data),
            libraries,
            host,
            # A task that only prepares weights is shared by the jobs that time them.
            None if "threads" in spec.ignores else [gpu, threads, variables],
            skip,
            sorted(path.stem for path in upstream),
            tasks[-1].fingerprint if tasks else None,
        )
        timed = not skip and spec.rule in TIMING_RULES
        task = Task(
            job.kind,
            settings,
            spec.runner,
            fingerprint,
            output=RESULTS / ("skip" if skip else spec.rule) / f"{fingerprint}.json",
            versions=libraries,
            threads=threads,
            device=device,
            manifests=manifests,
            previous=tasks[-1].output if tasks else None,
            skip=skip,
            upstream=upstream,
            hardware=(*node.hardware, *driver_names(node.drivers)) if node and timed else (),
            site=digest(host, gpus, variables, settings.env, *code),
            scheduled=site.scheduled,
            shared_node=timed and not site.machine.exclusive,
        )
        tasks.append(task)
    return tasks


def _device(settings: Settings, found: Probe) -> tuple[DeviceInfo | None, str | None]:
    """The device that the job runs on, or the reason to skip it."""
    wanted = settings.device if isinstance(settings, Timed) else "auto"
    device = choose_device(wanted, found.devices)
    absent = f"{found.backend} has no device '{wanted}' here, only {', '.join(d.id for d in found.devices)}"
    absent += f". {found.unused_gpu.message}. {found.unused_gpu.next_step}" if found.unused_gpu else ""
    return device, found.unavailable or (None if device else absent)


def _identities(site: Site, node: Probe | None) -> tuple[object, object]:
    """What every result of the site depends on, and what those of a GPU do besides."""
    if not node:
        return cpu_identity(), gpu_identity()
    if not site.scheduled:
        return [machine_identity(site.machine), cpu_identity()], gpu_identity()
    # Not the host's name, nor the GPUs' serial numbers: the scheduler picks any node that is alike.
    return [
        machine_identity(site.machine),
        node.host.model_dump(include={"chip", "os", "cpus"}),
    ], [node.hardware, node.drivers]


def choose_device(wanted: str, devices: Sequence[DeviceInfo]) -> DeviceInfo | None:
    def matches(device: DeviceInfo) -> bool:
        return wanted in ("auto", device.id, device.id.partition(":")[0]) or (
            wanted == "gpu" and device.id != "cpu"
        )

    return next(filter(matches, devices), None)
