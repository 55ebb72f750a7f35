"""The GPUs that a kernel can be compiled for, and their limits. Needs neither Triton nor the GPU."""

import difflib
import re
from dataclasses import dataclass
from typing import Self

from kprof.hardware.sheets import SHEETS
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
    """One SM, or on AMD one compute unit (on RDNA, a pair of them). Sizes are in bytes."""

    shared_per_block: int
    shared_per_sm: int
    reserved: int  # Shared memory that the driver adds to each block's.
    granule: int  # Shared memory is handed out in multiples of this.
    warps_per_sm: int
    blocks_per_sm: int
    warp_size: int = 32
    tensor_columns: int = 0


@dataclass(frozen=True)
class Gpu:
    architecture: str
    sms: int
    bandwidth_gb_s: float
    memory_gib: int
    driver_name: str  # What `torch.cuda.get_device_name` gives.
    matches: str | None = None  # Finds it in a driver's name, in lower case. Otherwise its key does.

    @classmethod
    def of(cls, name: str, driver_name: str, matches: str | None = None) -> Self:
        sheet = SHEETS[name]
        gib = round(sheet.memory_bytes / 2**30)
        return cls(sheet.architecture, sheet.sms, sheet.bytes_per_s / 1e9, gib, driver_name, matches)


# From `arch_traits` in NVIDIA's CCCL, and from ROCm's table of GPUs and LLVM's AMDGPU backend.
ARCHITECTURES = {
    "sm_70": Architecture(98304, 98304, 0, 256, 64, 32),
    "sm_75": Architecture(65536, 65536, 0, 256, 32, 16),
    "sm_80": Architecture(166912, 167936, 1024, 128, 64, 32),
    "sm_86": Architecture(101376, 102400, 1024, 128, 48, 16),
    "sm_87": Architecture(166912, 167936, 1024, 128, 48, 16),
    "sm_89": Architecture(101376, 102400, 1024, 128, 48, 24),
    "sm_90": Architecture(232448, 233472, 1024, 128, 64, 32),
    "sm_100": Architecture(232448, 233472, 1024, 128, 64, 32, tensor_columns=512),
    "sm_103": Architecture(232448, 233472, 1024, 128, 64, 32, tensor_columns=512),
    "sm_120": Architecture(101376, 102400, 1024, 128, 48, 24),
    "sm_121": Architecture(101376, 102400, 1024, 128, 48, 24),
    "gfx90a": Architecture(65536, 65536, 0, 512, 32, 32, warp_size=64),
    "gfx942": Architecture(65536, 65536, 0, 512, 32, 32, warp_size=64),
    "gfx950": Architecture(163840, 163840, 0, 1280, 32, 32, warp_size=64),
    "gfx1100": Architecture(65536, 131072, 0, 512, 64, 32),
    "gfx1201": Architecture(65536, 131072, 0, 512, 64, 32),
}
# Those that a kernel can name as its target. Their figures are in `SHEETS`.
GPUS = {
    "t4": Gpu.of("t4", "Tesla T4"),
    "a10g": Gpu.of("a10g", "NVIDIA A10G"),
    "a100": Gpu.of("a100", "NVIDIA A100-SXM4-80GB"),  # Any A100 counts as one, as any H100 does.
    "a100-40gb": Gpu.of("a100-40gb", "NVIDIA A100-SXM4-40GB", "a100.*40gb"),
    "h100": Gpu.of("h100", "NVIDIA H100 80GB HBM3"),
    "h200": Gpu.of("h200", "NVIDIA H200"),
    "b200": Gpu.of("b200", "NVIDIA B200"),
    "b300": Gpu.of("b300", "NVIDIA B300 SXM6 AC"),
    "l4": Gpu.of("l4", "NVIDIA L4"),
    "l40s": Gpu.of("l40s", "NVIDIA L40S"),
    "rtx3090": Gpu.of("rtx3090", "NVIDIA GeForce RTX 3090", "rtx ?3090"),
    "rtx4090": Gpu.of("rtx4090", "NVIDIA GeForce RTX 4090", "rtx ?4090"),
    "rtx5090": Gpu.of("rtx5090", "NVIDIA GeForce RTX 5090", "rtx ?5090"),
    "rtx-pro-6000": Gpu.of(
        "rtx-pro-6000", "NVIDIA RTX PRO 6000 Blackwell Workstation Edition", "rtx pro 6000"
    ),
    "dgx-spark": Gpu.of("dgx-spark", "NVIDIA GB10", "gb10"),
    "mi250": Gpu.of("mi250", "AMD Instinct MI250X/MI250"),
    "mi300x": Gpu.of("mi300x", "AMD Instinct MI300X"),
    "mi325x": Gpu.of("mi325x", "AMD Instinct MI325X"),
    "mi355x": Gpu.of("mi355x", "AMD Instinct MI355X"),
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
_MAKERS = re.compile("^(nvidia|geforce|tesla|amd|instinct|iluvatar)+")
# Every GPU whose name has one of these forms has that architecture. A1000 and A100, or T4 and L4, do not.
_SERIES = {r"h\d+": "sm_90", r"l\d+": "sm_89"}
ARCHITECTURE_FORM = re.compile(r"sm_[1-9]\d{1,2}|gfx[1-9]\d{1,2}[0-9a-f]")


def of_architecture(architecture: str, **changes: object) -> Target:
    """One that is not listed takes its `shared_bytes` from `changes`."""
    limits = ARCHITECTURES.get(architecture)
    stated = {
        "name": architecture,
        "shared_bytes": limits and limits.shared_per_block,
        "warp_size": limits.warp_size if limits else 64 if architecture.startswith("gfx9") else 32,
    }
    return Target.model_validate({**stated, "architecture": architecture, **changes})


TARGETS = {
    **{
        name: of_architecture(gpu.architecture, name=name, sms=gpu.sms, bandwidth_gb_s=gpu.bandwidth_gb_s)
        for name, gpu in GPUS.items()
    },
    "bi-v100": of_architecture(
        "sm_80", name="bi-v100", shared_bytes=49152, sms=16, bandwidth_gb_s=900, stand_in=True
    ),
    **{architecture: of_architecture(architecture) for architecture in ARCHITECTURES},
}


def target_name(written: str) -> str:
    """The key in `TARGETS`, however it is spelt: `RTX 4090`, `sm90`, `Iluvatar BI-V100`."""
    names = {_plain(name): name for name in TARGETS}
    names |= {_plain(gpu.driver_name): name for name, gpu in GPUS.items()}
    if (name := names.get(_plain(written))) is None:
        raise ValueError(
            f"'{written}' is not a target. {_near_miss(_plain(written))}Valid: {', '.join(TARGETS)}. "
            "For another GPU, name its architecture, or write its limits."
        )
    return name


def architecture_name(written: str) -> str:
    """Listed or not: Triton says whether it can compile for it."""
    name = re.sub(r"^sm(\d+)[af]?$", r"sm_\1", _letters(written))
    if not ARCHITECTURE_FORM.fullmatch(name):
        begun = [each for each in ARCHITECTURES if _letters(each).startswith(_letters(written))]
        guess = f"Did you mean '{begun[0]}'? " if len(begun) == 1 else ""
        raise ValueError(f"'{written}' is not an architecture. {guess}Write it as sm_90 or gfx942.")
    return name


def _near_miss(written: str) -> str:
    """Only a slip in the letters, or a GPU of the same series: one digit away is often another chip."""
    series = [architecture for form, architecture in _SERIES.items() if re.fullmatch(form, written)]
    candidates = {
        _plain(name): name
        for name, gpu in GPUS.items()
        if gpu.architecture in series or re.findall(r"\d+", name) == re.findall(r"\d+", written)
    }
    close = difflib.get_close_matches(written, candidates, n=1, cutoff=0.85)
    return f"Did you mean '{candidates[close[0]]}'? " if close else ""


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
    if (gpu := GPUS.get(target.name)) is None:
        return target.name == target.architecture or _letters(target.name) in _letters(device.name)
    word = f"(?<![a-z0-9]){gpu.matches or target.name}(?![a-z0-9])"
    return any(re.search(word, name.lower()) for name in device_names(device))


def _plain(name: str) -> str:
    return _MAKERS.sub("", _letters(name))


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())
