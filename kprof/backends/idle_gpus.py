"""Finds the GPUs that nobody uses, without opening any: that alone would take memory from their owners."""

import contextlib
import subprocess
from pathlib import Path
from typing import Any

_IDLE_BYTES = 400 * 2**20  # A driver keeps some for itself, and a process's context takes more than this.
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_QUERY = ("--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits")


def is_idle(properties: Any, amd: bool) -> bool:
    """Takes torch's properties of a GPU. One whose use cannot be read, like a MIG slice, is not idle."""
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        busy_percent, used_bytes = _amd_use(properties) if amd else _nvidia_use(properties)
        return busy_percent == 0 and used_bytes < _IDLE_BYTES
    return False


def _nvidia_use(properties: Any) -> tuple[int, int]:
    # By UUID, since nvidia-smi numbers the GPUs otherwise and ignores CUDA_VISIBLE_DEVICES.
    command = ["nvidia-smi", f"--id=GPU-{properties.uuid}", *_QUERY]
    busy_percent, used_mib = subprocess.check_output(command, text=True, timeout=10).split(",")
    return int(busy_percent), int(used_mib) * 2**20


def _amd_use(properties: Any) -> tuple[int, int]:
    address = f"{properties.pci_domain_id:04x}:{properties.pci_bus_id:02x}:{properties.pci_device_id:02x}.0"
    busy_percent, used_bytes = (
        int((_PCI_DEVICES / address / name).read_text())
        for name in ("gpu_busy_percent", "mem_info_vram_used")
    )
    return busy_percent, used_bytes
