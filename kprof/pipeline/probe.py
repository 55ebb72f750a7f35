"""Probes one backend: its devices, and the ceilings of the one that a job runs on."""

import contextlib
from pathlib import Path

from kprof.backends import find_devices, try_device, unused_gpu, use_library
from kprof.errors import KprofError, first_line
from kprof.hardware.gpus import device_names
from kprof.measure.ceilings import measure_ceilings
from kprof.measure.sampler import wall_timer
from kprof.plan.backends import BACKENDS, FRAMEWORKS, LLAMA_CPP
from kprof.plan.environment import install_hint, take_inventory
from kprof.plan.fingerprint import versions
from kprof.plan.host import gpu_identity, gpu_in_sight, node_hardware, this_host
from kprof.plan.layout import ProbeRequest, choose_device
from kprof.plan.llama_build import no_build_reason
from kprof.plan.machines import ANY_GPU, Site, device_matches
from kprof.plan.variables import speed_variables
from kprof.records.machine import DeviceInfo, Probe
from kprof.records.result import now
from kprof.records.warning import ResultWarning


def probe(request: ProbeRequest, output: Path, site: Site, threads: int) -> None:
    backend, variables = request.backend, speed_variables()
    found = Probe(
        backend=backend, host=this_host(), versions=versions(BACKENDS[backend].libraries), finished_at=now()
    )
    try:
        if request.library:
            use_library(backend, request.library)
        if backend == LLAMA_CPP and not request.library:
            found.unavailable = no_build_reason()
        else:
            found.devices = find_devices(backend)
    except ImportError as error:
        found.unavailable = f"{backend} is not installed: {install_hint(BACKENDS[backend].extra)}"
        if BACKENDS[backend].libraries[0] in found.versions:
            found.unavailable = (
                f"{backend} does not import ({error}): {install_hint(BACKENDS[backend].extra)}, "
                "or repair it and delete results/machine"
            )
    if site.key:
        _check_expected_device(site, found.devices)
        found.hardware, found.drivers = node_hardware(), gpu_identity()["drivers"]
        found.inventory, found.variables = take_inventory(), variables
    if [info.id for info in found.devices] == ["cpu"] and request.device != "cpu" and gpu_in_sight():
        found.unused_gpu = unused_gpu(backend)
    _measure(found, request, threads)
    if output.exists():
        _carry_over(Probe.read(output), found)
    found.finished_at = now()
    found.write(output)


def _measure(found: Probe, request: ProbeRequest, threads: int) -> None:
    """Opens only the job's device. A GPU that does not work gives way to the next, never to the CPU."""
    while info := choose_device(request.device, found.devices):
        if info.id == "cpu" and found.faults:
            break
        print(f"Measuring the ceilings of {info.name} ({info.id}) with {found.backend}")
        try:
            device = try_device(found.backend, info, threads)
        except Exception as error:  # torch's checks at its first use of a GPU raise no RuntimeError.
            if info.id == "cpu":
                raise
            found.faults[info.id] = first_line(error)
            found.devices.remove(info)
            continue
        found.ceilings, found.warnings = measure_ceilings(device, found.backend, wall_timer(device))
        for ceiling in found.ceilings:
            ceiling.threads = threads if info.id == "cpu" else None
        for name, fault in found.faults.items():
            message = f"{name} does not work ({fault}), so jobs run on {info.id}"
            next_step = "Free or repair it and delete results/machine, or choose a GPU with `device`."
            found.warnings.append(ResultWarning("gpu_fault", message, next_step))
        return
    if found.faults:
        faults = "; ".join(f"{name} does not work ({fault})" for name, fault in found.faults.items())
        raise KprofError(
            f"{faults}. Free it, or hide it with CUDA_VISIBLE_DEVICES: torch reads every visible GPU's "
            "properties, so one that is broken can stop them all. `kprof doctor` checks each"
        )


def _carry_over(old: Probe, new: Probe) -> None:
    """Other work only ever lowers a ceiling, so the higher of two on the same hardware holds."""
    if (old.devices, old.hardware, old.drivers) != (new.devices, new.hardware, new.drivers):
        return
    new.attempt = old.attempt + 1 if old.beaten or old.disturbed or old.missed_a_gpu else 1
    before = {(c.device, c.dtype, c.method): c for c in old.ceilings}
    for ceiling in new.ceilings:
        if earlier := before.get((ceiling.device, ceiling.dtype, ceiling.method)):
            ceiling.per_second = max(ceiling.per_second, earlier.per_second)
            ceiling.warnings = earlier.warnings and ceiling.warnings


def _check_expected_device(site: Site, own: list[DeviceInfo]) -> None:
    """A backend has to see the GPU: jobs on a GPU that only the driver sees would run on the CPU."""
    expected = site.machine.expected_device

    def names(devices: list[DeviceInfo]) -> list[str]:
        return [this_host().chip, *(name for device in devices for name in device_names(device))]

    def found_in(devices: list[DeviceInfo]) -> bool:
        if expected == ANY_GPU:
            return any(device.id != "cpu" for device in devices)
        return not expected or device_matches(expected, names(devices))

    seen = list(own)
    for backend in FRAMEWORKS:
        if found_in(seen):
            return
        with contextlib.suppress(ImportError):
            seen += find_devices(backend)
    if not found_in(seen):
        raise KprofError(
            f"machine '{site.name}' expects {'a GPU' if expected == ANY_GPU else expected}, but on node "
            f"{this_host().name} the installed backends see only {', '.join(dict.fromkeys(names(seen)))}: "
            "correct its `partition`, `gpu` or `python`, or set `expect` to the device's name"
        )
