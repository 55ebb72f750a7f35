"""All code that touches a device: one module per backend, listed in `kprof.plan.backends`."""

import importlib

from kprof.measure.device import Device
from kprof.plan.backends import BACKENDS
from kprof.records.machine import DeviceInfo


def find_devices(backend: str) -> list[DeviceInfo]:
    """The backend's devices, the preferred one first."""
    return list(importlib.import_module(BACKENDS[backend].module).devices())


def open_device(backend: str, info: DeviceInfo, threads: int) -> Device:
    device: Device = importlib.import_module(BACKENDS[backend].module).open_device(info, threads)
    return device
