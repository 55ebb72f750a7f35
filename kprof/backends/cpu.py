"""The CPU as every backend sees it: its identity, and this process's memory."""

import contextlib
import platform
import re
import resource
import sys
from collections.abc import Container
from pathlib import Path

from kprof.measure.memory import free_memory_bytes
from kprof.plan.host import this_host
from kprof.records.machine import DeviceInfo

_FAST_FEATURES = {"x86_64": "AVX2", "aarch64": "DOTPROD", "arm64": "DOTPROD"}


def info() -> DeviceInfo:
    host = this_host()
    return DeviceInfo(id="cpu", name=host.chip, memory_bytes=host.memory_bytes, cache_bytes=host.cache_bytes)


class HostDevice:
    """A device that uses the host's memory, and whose work is done when the call returns.

    Each backend's device starts from this, and overrides what differs.
    """

    # Only Linux can reset the high-water mark.
    peak_method = "resident memory of the process" + ("" if sys.platform == "linux" else ", loading included")

    def __init__(self, info: DeviceInfo) -> None:
        self.info = info

    def finish(self, output: object = None) -> None:
        pass

    def free_bytes(self) -> int:
        return free_memory_bytes()

    def reset_peak(self) -> None:
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")

    def peak_bytes(self) -> int | None:
        if sys.platform != "linux":
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
        return int(found[1]) * 1024 if found else None


def missing_feature(features: Container[str]) -> str | None:
    """Of a ggml build: the instruction set that its fast kernels need on this processor, if it lacks it."""
    needed = _FAST_FEATURES.get(platform.machine())
    return needed if needed and needed not in features else None
