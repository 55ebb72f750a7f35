"""Identifies this machine from what the operating system says, cheaply enough to do on every run."""

import math
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from kprof.records.machine import Host

_CPU_FIELDS = ("cpu family", "model", "stepping", "flags", "Features", "CPU implementer", "CPU part")
VISIBLE_DEVICES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_DRIVERS = ("nvidia", "amdgpu")
# Vendor and class. An Instinct is a processing accelerator or an "other" display controller.
_PCI_GPUS = {("0x10de", "0x0300"), ("0x10de", "0x0302"), ("0x1002", "0x0380"), ("0x1002", "0x1200")}
_ROOT = Path("/")


@cache
def this_host() -> Host:
    mac = sys.platform == "darwin"
    chip = _sysctl("machdep.cpu.brand_string") if mac else _cpuinfo().get("model name")
    system = f"macOS {platform.mac_ver()[0]}" if mac else f"{platform.system()} {platform.release()}"
    return Host(
        name=platform.node().split(".")[0],
        chip=chip or platform.machine(),
        os=f"{system} {platform.machine()}",
        cpus=os.cpu_count() or 1,
        threads=usable_threads(),
        memory_bytes=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        cache_bytes=None if mac else _last_level_cache_bytes(),
    )


def cpu_identity() -> dict[str, object]:
    """What every result depends on."""
    host = this_host()
    return {
        **host.model_dump(exclude={"threads", "memory_bytes"}),
        # The kernel reserves a slightly different amount at each boot.
        "memory_gib": round(host.memory_bytes / 2**30),
        "cpu": [_cpuinfo().get(field) for field in _CPU_FIELDS],
    }


def gpu_identity() -> dict[str, list[str]]:
    """Changes when a GPU, its driver or the choice of visible GPUs does. Opens no device."""
    nvidia = sorted(_ROOT.glob("proc/driver/nvidia/gpus/*/information"))
    others = sorted(_ROOT.glob("sys/class/drm/renderD*/device/device"))
    return {
        "nvidia": [
            line
            for gpu in nvidia
            for line in read_or_empty(gpu).splitlines()
            if "Model" in line or "UUID" in line
        ],
        "others": [read_or_empty(gpu) for gpu in others],
        "nodes": sorted(
            path.name for name in ("nvidia[0-9]*", "kfd", "dxg") for path in _ROOT.glob(f"dev/{name}")
        ),
        "drivers": [read_or_empty(_ROOT / "sys/module" / name / "version") for name in _DRIVERS],
        "tools": ["nvidia-smi"] if shutil.which("nvidia-smi") else [],
        "pci": _pci_gpus(),
        "visible": [os.environ.get(name, "all") for name in VISIBLE_DEVICES],
    }


def driver_names(versions: Sequence[str]) -> list[str]:
    """Of the `drivers` of a GPU identity."""
    return [f"{name} {version}" for name, version in zip(_DRIVERS, versions, strict=False) if version]


@cache
def gpu_in_sight() -> bool:
    """Whether anything hints at a GPU for compute. It may have no driver, or be closed to this process."""
    found = gpu_identity()
    return any(found[key] for key in ("nvidia", "nodes", "tools", "pci"))


def node_hardware() -> list[str]:
    """What the nodes of one machine have in common: the processors, and the models of their GPUs."""
    gpus = gpu_identity()
    models = {line.partition(":")[2].strip() for line in gpus["nvidia"] if line.startswith("Model")}
    models |= {f"PCI device {device}" for device in gpus["others"]}
    return [this_host().chip, f"{this_host().cpus} CPUs", *sorted(models)]


def usable_cpus() -> list[int]:
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_threads(root: Path = _ROOT) -> int:
    """One thread per core that this process may run on, within its cgroup's CPU quota.

    Two threads on one core, or one on an efficiency core, make the others wait at every barrier.
    """
    if sys.platform == "darwin":
        return int(_sysctl("hw.perflevel0.physicalcpu") or os.cpu_count() or 1)
    cpus = root / "sys/devices/system/cpu"
    cores = {read_or_empty(cpus / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in usable_cpus()}
    return max(1, math.floor(min([len(cores), *_cgroup_quotas(root)])))


def cgroup_folders(controller: str, root: Path) -> Iterator[Path]:
    """Of each cgroup from this process's up to the root: v2 and v1."""
    for line in read_or_empty(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / level for level in (own, *own.parents))


@cache
def _pci_gpus() -> list[str]:
    """Their vendors. These are listed even where no driver is loaded."""
    devices = _ROOT.glob("sys/bus/pci/devices/*")
    found = {(read_or_empty(device / "vendor"), read_or_empty(device / "class")[:6]) for device in devices}
    return sorted({vendor for vendor, _ in found & _PCI_GPUS})


def _cgroup_quotas(root: Path) -> Iterator[float]:
    """In CPUs."""
    for folder in cgroup_folders("cpu", root):
        v1 = [read_or_empty(folder / "cpu.cfs_quota_us"), read_or_empty(folder / "cpu.cfs_period_us")]
        quota, period = read_or_empty(folder / "cpu.max").split() or v1
        if quota.isdigit():  # Otherwise "max", -1 or absent.
            yield int(quota) / int(period)


def _last_level_cache_bytes() -> int | None:
    caches = {
        (read_or_empty(index / "level"), read_or_empty(index / "shared_cpu_list")): int(size[:-1]) * 1024
        for index in _ROOT.glob("sys/devices/system/cpu/cpu[0-9]*/cache/index[2-9]")
        if (size := read_or_empty(index / "size")).endswith("K")
    }
    last = max((level for level, _ in caches), default=None)
    return sum(size for (level, _), size in caches.items() if level == last) or None


@cache
def _cpuinfo() -> dict[str, str]:
    first = read_or_empty(_ROOT / "proc/cpuinfo").split("\n\n")[0]
    pairs = (line.partition(":") for line in first.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def _sysctl(name: str) -> str:
    return subprocess.run(["/usr/sbin/sysctl", "-n", name], capture_output=True, text=True).stdout.strip()


def read_or_empty(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
