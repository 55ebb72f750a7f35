"""Fakes a GPU that is not there, so that launch code and Triton do what they would do on it."""

import contextlib
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from kprof.backends.torch import devices
from kprof.hardware.gpus import TARGETS, Target, is_device
from kprof.tuning.occupancy import REGISTERS_PER_SM


def fake_gpu(target: Target, torch_device: str) -> None:
    """For the rest of this process. `torch_device` is where tensors really are."""
    import triton
    from triton.backends.compiler import GPUTarget

    name = str(target.architecture)
    backend, architecture = ("cuda", int(name[3:])) if name.startswith("sm_") else ("hip", name)
    gpu = GPUTarget(backend, architecture, target.warp_size)
    properties = _real_properties(target) or _fake_properties(target, gpu)
    limits = {
        "max_shared_mem": target.shared_bytes,
        "multiprocessor_count": properties.multi_processor_count,
        "warpSize": target.warp_size,
        "max_num_regs": REGISTERS_PER_SM,
    }
    driver = SimpleNamespace(
        get_current_target=lambda: gpu,
        get_current_device=lambda: 0,
        get_current_stream=lambda device=None: 0,
        get_active_torch_device=lambda: torch.device(torch_device),
        utils=SimpleNamespace(get_device_properties=lambda device: limits),
    )
    triton.runtime.driver.set_active(driver)
    answers = {
        "device": contextlib.nullcontext,
        "current_device": lambda: 0,
        "set_device": lambda device: None,
        "synchronize": lambda device=None: None,
        "get_device_properties": lambda device=None: properties,
        "get_device_name": lambda device=None: properties.name,
        "get_device_capability": lambda device=None: (properties.major, properties.minor),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, answer)


def _real_properties(target: Target) -> Any:
    found = (info.id for info in (devices() if target.present else []) if is_device(target, info))
    return next((torch.cuda.get_device_properties(name) for name in found), None)


def _fake_properties(target: Target, gpu: Any) -> Any:
    # A persistent kernel sizes its grid by this, so a bare architecture borrows the count of one of its GPUs.
    same = (
        other.sms for other in TARGETS.values() if other.architecture == target.architecture and other.sms
    )
    digits = gpu.arch if gpu.backend == "cuda" else int(gpu.arch[3:-1])
    return SimpleNamespace(
        name=target.name.upper(),
        major=digits // 10,
        minor=digits % 10,
        gcnArchName=target.architecture,
        multi_processor_count=target.sms or next(same, 64),
        warp_size=target.warp_size,
        shared_memory_per_block_optin=target.shared_bytes,
    )


def tensors_on_a_gpu() -> contextlib.AbstractContextManager[object]:
    """Launch code often begins with `assert x.is_cuda`."""
    return mock.patch.object(torch.Tensor, "is_cuda", True)
