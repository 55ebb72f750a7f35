"""Refuses a model that cannot fit in memory, before any of its weights is read.

Only what is sure to be needed counts, so that nothing is refused that could run. What exceeds the hardware
is skipped. What exceeds a limit that may be gone by the next run fails, because a failure is tried again.
"""

from dataclasses import dataclass

from rich.filesize import decimal

from kprof.errors import KprofError, Skip
from kprof.kinds.llm.settings import LlmSettings
from kprof.measure.device import Device
from kprof.measure.memory import cgroup_free_bytes, free_with_swap_bytes
from kprof.plan.backends import LLAMA_CPP
from kprof.plan.host import this_host

_CACHE_COPIES = 2  # Every decode sample starts from a copy of the same cache.


@dataclass(frozen=True)
class MemoryNeed:
    weight_bytes: int  # As they will be held: cast, quantised, and tied ones once.
    cache_bytes: int
    loading_bytes: int = 0  # Beside the weights, and gone before there is a cache.
    staged_bytes: int = 0  # In the host's memory, on their way to a GPU.

    @property
    def total_bytes(self) -> int:
        return self.weight_bytes + max(self.loading_bytes, _CACHE_COPIES * self.cache_bytes)


def require_fit(need: MemoryNeed, settings: LlmSettings, device: Device) -> None:
    info, needed = device.info, need.total_bytes
    discrete_gpu = info.id not in ("cpu", "metal")
    # Metal states a recommended size, and a model may go beyond it. A finding says so if it does.
    capacity = this_host().memory_bytes if info.id == "metal" else info.memory_bytes
    if _CACHE_COPIES * need.cache_bytes >= need.loading_bytes:
        rest = f"{_CACHE_COPIES} copies of a {decimal(need.cache_bytes)} cache"
    else:
        rest = f"{decimal(need.loading_bytes)} while they are made"
    needs = f"{settings.model} needs {decimal(needed)} ({decimal(need.weight_bytes)} of weights, and {rest})"
    if needed == need.weight_bytes:
        needs = f"{settings.model} needs {decimal(needed)} for its weights"
    if _CACHE_COPIES * need.cache_bytes > need.weight_bytes:
        fix = "lower `context` or `batch`"
    elif settings.backend == LLAMA_CPP:
        fix = "choose a smaller GGUF file" + ", or fewer `gpu_layers`" * discrete_gpu
    else:
        fix = "choose a smaller model or `dtype`" + ", or `quantize`" * (settings.backend == "mlx")
    if capacity and needed > capacity:
        raise Skip(f"{needs}, and {info.name} ({info.id}) has {decimal(capacity)} of memory: {fix}")
    if discrete_gpu:
        if needed > (free := device.free_bytes()):
            raise KprofError(
                f"{needs}, and {info.name} ({info.id}) has {decimal(free)} of memory free: "
                f"stop what else uses it, or {fix}"
            )
        needed, fix = need.staged_bytes, "run it in the checkpoint's own `dtype`"
        needs = f"{settings.model} needs {decimal(needed)} on the host while it is converted"
    if (cgroup := cgroup_free_bytes()) and needed > cgroup[0]:
        raise KprofError(
            f"{needs}, and {decimal(cgroup[0])} is left under this job's memory limit of "
            f"{decimal(cgroup[1])}: ask the container or the scheduler for more, or {fix}"
        )
    if (left := free_with_swap_bytes()) is not None and needed > left:
        raise KprofError(
            f"{needs}, and the host has {decimal(left)} of memory free: close other programs, or {fix}"
        )
