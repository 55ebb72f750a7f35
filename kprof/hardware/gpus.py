"""The GPUs that a kernel can be compiled for, and their limits. Needs neither Triton nor the GPU."""

import re
from dataclasses import dataclass

from kprof.errors import nearest
from kprof.records.machine import DeviceInfo
from kprof.records.store import Record


class Target(Record):
    """A GPU, or for a launch with no Triton in it, any device."""

    name: str
    architecture: str | None = None  # What Triton compiles for: sm_90, gfx942...
    shared_bytes: int | None = None  # The most that one block may have; likewise threads.
    max_threads: int = 1024
    warp_size: int = 32
    sms: int | None = None
    bandwidth_gb_s: float | None = None  # As its maker states it.
    stand_in: bool = False  # Triton cannot compile for it, and `architecture` is another GPU's.
    present: bool = False  # It is the job's device, so configs are timed.


@dataclass(frozen=True)
class Architecture:
    """One SM, or on AMD one compute unit. Sizes are in bytes."""

    shared_per_block: int
    shared_per_sm: int
    reserved: int  # Shared memory that the driver adds to each block's.
    granule: int  # Shared memory is handed out in multiples of this.
    warps_per_sm: int
    blocks_per_sm: int
    warp_size: int = 32
    tensor_columns: int = 0


ARCHITECTURES = {
    "sm_70": Architecture(98304, 98304, 0, 256, 64, 32),
    "sm_75": Architecture(65536, 65536, 0, 256, 32, 16),
    "sm_80": Architecture(166912, 167936, 1024, 128, 64, 32),
    "sm_86": Architecture(101376, 102400, 1024, 128, 48, 16),
    "sm_89": Architecture(101376, 102400, 1024, 128, 48, 24),
    "sm_90": Architecture(232448, 233472, 1024, 128, 64, 32),
    "sm_100": Architecture(232448, 233472, 1024, 128, 64, 32, tensor_columns=512),
    "sm_120": Architecture(101376, 102400, 1024, 128, 48, 24),
    "gfx90a": Architecture(65536, 65536, 0, 512, 32, 32, warp_size=64),
    "gfx942": Architecture(65536, 65536, 0, 512, 32, 32, warp_size=64),
    "gfx950": Architecture(163840, 163840, 0, 1280, 32, 32, warp_size=64),
}
# Architecture, SMs and GB/s. The A100 is the 80 GB SXM model, the H100 the SXM one, and an MI250 is one die.
_GPUS = {
    "a100": ("sm_80", 108, 2039),
    "h100": ("sm_90", 132, 3350),
    "h200": ("sm_90", 132, 4800),
    "b200": ("sm_100", 148, 8000),
    "l4": ("sm_89", 58, 300),
    "l40s": ("sm_89", 142, 864),
    "rtx3090": ("sm_86", 82, 936),
    "rtx4090": ("sm_89", 128, 1008),
    "rtx5090": ("sm_120", 170, 1792),
    "mi250": ("gfx90a", 104, 1638),
    "mi300x": ("gfx942", 304, 5300),
}
# Without AMD's list of PCI ids, ROCm gives every Instinct one of these names.
_UNNAMED = ("", "AMD Radeon Graphics")
# Architecture and GiB. Each die of an MI250 is a device of its own.
_INSTINCTS = {
    ("gfx90a", 64): ("MI210", "MI250", "MI250X"),
    ("gfx942", 128): ("MI300A",),
    ("gfx942", 192): ("MI300X",),
    ("gfx942", 256): ("MI325X",),
    ("gfx950", 288): ("MI350X", "MI355X"),
}
_MAKERS = re.compile("^(nvidia|geforce|amd|instinct|iluvatar)+")


def of_architecture(architecture: str, **changes: object) -> Target:
    limits = ARCHITECTURES[architecture]
    stated = {"name": architecture, "shared_bytes": limits.shared_per_block, "warp_size": limits.warp_size}
    return Target.model_validate({**stated, "architecture": architecture, **changes})


TARGETS = {
    **{
        name: of_architecture(architecture, name=name, sms=sms, bandwidth_gb_s=bandwidth)
        for name, (architecture, sms, bandwidth) in _GPUS.items()
    },
    "bi-v100": of_architecture(
        "sm_80", name="bi-v100", shared_bytes=49152, sms=16, bandwidth_gb_s=900, stand_in=True
    ),
    **{architecture: of_architecture(architecture) for architecture in ARCHITECTURES},
}


def target_name(written: str) -> str:
    """The key in `TARGETS`, however it is spelt: `RTX 4090`, `sm90`, `Iluvatar BI-V100`."""
    names = {_letters(name): name for name in TARGETS}
    if (name := names.get(_MAKERS.sub("", _letters(written)))) is None:
        raise ValueError(f"'{written}' is not a target. {nearest(written, TARGETS)}")
    return name


def device_names(device: DeviceInfo) -> list[str]:
    """The driver's name, and where that says nothing, those of the GPUs with its architecture and memory."""
    gib = (device.memory_bytes or 0) / 2**30
    alike = (
        f"AMD Instinct {name}"
        for (architecture, size), names in _INSTINCTS.items()
        if architecture == device.architecture and (not gib or 0.9 * size < gib <= 1.01 * size)
        for name in names
    )
    return [device.name, *(alike if device.name in _UNNAMED else ())]


def is_device(target: Target, device: DeviceInfo) -> bool:
    """Whether times taken on this device are the target's. An H100's are not an H200's."""
    if target.stand_in or target.architecture != device.architecture:
        return False
    if target.name not in _GPUS:
        return target.name == target.architecture or _letters(target.name) in _letters(device.name)
    words = re.sub(r"rtx\s+", "rtx", " ".join(device_names(device)).lower())
    return target.name in re.split("[^a-z0-9]+", words)


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())
