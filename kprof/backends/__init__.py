"""All code that touches a device: one module per backend, listed in `kprof.plan.backends`."""

import importlib

from kprof.measure.device import Device
from kprof.plan.backends import BACKENDS
from kprof.records.machine import DeviceInfo
from kprof.records.warning import ResultWarning


def use_library(backend: str, path: str) -> None:
    """For a backend whose build is a file: the one that this process is to use."""
    importlib.import_module(BACKENDS[backend].module).use_library(path)


def find_devices(backend: str) -> list[DeviceInfo]:
    """The backend's devices, the preferred one first."""
    return list(importlib.import_module(BACKENDS[backend].module).devices())


def open_device(backend: str, info: DeviceInfo, threads: int) -> Device:
    device: Device = importlib.import_module(BACKENDS[backend].module).open_device(info, threads)
    return device


def unused_gpu(backend: str) -> ResultWarning | None:
    """Why a backend that runs on GPUs finds none, if this machine has one."""
    explain = getattr(importlib.import_module(BACKENDS[backend].module), "unused_gpu", None)
    return explain() if explain else None


def try_device(backend: str, info: DeviceInfo, threads: int) -> Device:
    """Opens it and runs a little work there. A GPU that is busy or broken raises."""
    device = open_device(backend, info, threads)
    work = device.matmul(64, 256, "float32") or next(iter(device.streams(2**20).values()))[0]
    device.finish(work())
    return device
