"""Probes one backend: its devices and their ceilings."""

import contextlib
from pathlib import Path

from kprof.backends import find_devices, open_device
from kprof.errors import KprofError
from kprof.measure.ceilings import measure_ceilings
from kprof.measure.sampler import wall_timer
from kprof.plan.backends import BACKENDS
from kprof.plan.environment import install_hint, take_inventory
from kprof.plan.fingerprint import versions
from kprof.plan.host import gpu_identity, node_hardware, this_host
from kprof.plan.machines import ANY_GPU, Site, device_matches
from kprof.records.machine import DeviceInfo, Probe
from kprof.records.result import now


def probe(backend: str, output: Path, site: Site) -> None:
    host = this_host()
    found = Probe(
        backend=backend, host=host, versions=versions(BACKENDS[backend].libraries), finished_at=now()
    )
    try:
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
        found.inventory = take_inventory()
    for info in found.devices:
        print(f"Measuring the ceilings of {info.name} ({info.id}) with {backend}")
        device = open_device(backend, info, site.machine.threads(host.threads))
        ceilings, warnings = measure_ceilings(device, backend, wall_timer(device))
        found.ceilings += ceilings
        found.warnings += warnings
    found.write(output)


def _check_expected_device(site: Site, own: list[DeviceInfo]) -> None:
    """A backend has to see the GPU: jobs on a GPU that only the driver sees would run on the CPU."""
    expected = site.machine.expected_device

    def found_in(devices: list[DeviceInfo]) -> bool:
        if expected == ANY_GPU:
            return any(device.id != "cpu" for device in devices)
        return not expected or device_matches(
            expected, [this_host().chip, *(device.name for device in devices)]
        )

    seen = list(own)
    for backend in BACKENDS:
        if found_in(seen):
            return
        with contextlib.suppress(ImportError):
            seen += find_devices(backend)
    if not found_in(seen):
        names = ", ".join(dict.fromkeys([this_host().chip, *(device.name for device in seen)]))
        raise KprofError(
            f"machine '{site.name}' expects {'a GPU' if expected == ANY_GPU else expected}, but on node "
            f"{this_host().name} the installed backends see only {names}: correct its `partition`, `gpu` or "
            "`python`, or set `expect` to the device's name"
        )
