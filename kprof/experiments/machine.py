"""Probes one backend: its devices and their ceilings."""

from pathlib import Path

from kprof.backends import find_devices, open_device
from kprof.measure.ceilings import measure_ceilings
from kprof.measure.sampler import wall_timer
from kprof.plan.backends import BACKENDS, install_hint
from kprof.plan.fingerprint import versions
from kprof.plan.host import this_host
from kprof.records.machine import Probe
from kprof.records.result import now


def probe(backend: str, output: Path) -> None:
    host = this_host()
    found = Probe(
        backend=backend, host=host, versions=versions(BACKENDS[backend].libraries), finished_at=now()
    )
    try:
        found.devices = find_devices(backend)
    except ImportError as error:
        found.unavailable = f"{backend} is not installed: {install_hint(backend)}"
        if backend in found.versions:
            found.unavailable = (
                f"{backend} does not import ({error}): {install_hint(backend)}, "
                "or repair it and delete results/machine"
            )
    for info in found.devices:
        print(f"Measuring the ceilings of {info.name} ({info.id}) with {backend}")
        device = open_device(backend, info, host.threads)
        ceilings, notices = measure_ceilings(device, backend, wall_timer(device))
        found.ceilings += ceilings
        found.notices += notices
    found.write(output)
