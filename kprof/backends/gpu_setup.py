"""Says why torch sees no GPU on a machine that has one, and how to mend that."""

import contextlib
import os
import subprocess

from kprof.plan.host import VISIBLE_DEVICES, driver_names, gpu_identity
from kprof.records.machine import GPU_UNREACHABLE
from kprof.records.warning import ResultWarning

_PCI_VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD"}
_PLATFORMS = {"NVIDIA": "CUDA", "AMD": "ROCm"}
_WHERE = "as pytorch.org/get-started shows"


def explain_unused_gpu(
    version: str, cuda: str | None, hip: str | None, complaint: str
) -> ResultWarning | None:
    """Takes torch's version, those of the CUDA or ROCm that it was built for, and its warning."""
    found = gpu_identity()
    reachable = _reachable_vendors(found)
    vendors = reachable or [_PCI_VENDORS[vendor] for vendor in found["pci"]]
    if not vendors or any(os.environ.get(name) in ("", "-1") for name in VISIBLE_DEVICES):
        return None  # There is none, or the user hid it.
    built_for = "NVIDIA" if cuda else "AMD" if hip else None
    vendor = built_for if built_for in vendors else vendors[0]
    platform, chosen = _PLATFORMS[vendor], [name for name in VISIBLE_DEVICES if name in os.environ]
    code = "unused_gpu"
    if not reachable:
        cause = "its driver is not loaded, or it is not passed to this container or job"
        fix = "Install the driver, or start the container or job with the GPU"
    elif built_for != vendor:
        cause = f"torch {version} is built for {_PLATFORMS.get(built_for or '', 'the CPU only')}"
        fix = f"Install torch's {platform} build, {_WHERE}"
    elif "driver" in complaint and ("too old" in complaint or "insufficient" in complaint):
        driver = ", ".join(driver_names(found["drivers"])) or "version unknown"
        cause = f"the driver ({driver}) is too old for {platform} {cuda or hip}"
        fix = f"Update the driver, or install a torch built for an older {platform}, {_WHERE}"
    elif vendor == "AMD" and not os.access("/dev/kfd", os.R_OK | os.W_OK):
        code, cause = GPU_UNREACHABLE, "this user may not open /dev/kfd"
        fix = "Join the group `render`, then delete results/machine"
    else:
        code = GPU_UNREACHABLE
        cause = complaint.partition(" (Triggered")[0].rstrip(". ") or f"{platform} finds no device"
        fix = f"Check {', '.join([*chosen, 'the driver'])}, then delete results/machine"
    message = f"this machine has an {vendor} GPU that torch cannot use, so its jobs run on the CPU: {cause}"
    return ResultWarning(code, message, f"{fix}. If the CPU is what you want, set `device: cpu`.")


def _reachable_vendors(found: dict[str, list[str]]) -> list[str]:
    nvidia = bool(found["nvidia"]) or any(node.startswith("nvidia") for node in found["nodes"])
    if not nvidia and "nvidia-smi" in found["tools"]:  # Under WSL it is the only witness.
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            nvidia = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=30).returncode == 0
    return ["NVIDIA"] * nvidia + ["AMD"] * ("kfd" in found["nodes"])
