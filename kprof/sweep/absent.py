"""Answers for a GPU that is not there, so that launch code and Triton do what they would do on it."""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from kprof.plan.targets import TARGETS
from kprof.records.sweep import Target


def triton_target(target: Target) -> Any:
    from triton.backends.compiler import GPUTarget

    architecture = str(target.architecture)
    if architecture.startswith("sm_"):
        return GPUTarget("cuda", int(architecture.removeprefix("sm_")), target.warp_size)
    return GPUTarget("hip", architecture, target.warp_size)


def pretend(target: Target, place: str) -> None:
    """For the rest of this process. `place` is where tensors really are."""
    import triton

    # A persistent kernel sizes its grid by this, so a bare architecture borrows the count of one of its GPUs.
    kin = [gpu.sms for gpu in TARGETS.values() if gpu.architecture == target.architecture and gpu.sms]
    sms = target.sms or next(iter(kin), 64)
    limits = {
        "max_shared_mem": target.shared_bytes,
        "multiprocessor_count": sms,
        "warpSize": target.warp_size,
        "max_num_regs": 65536,
    }
    gpu = triton_target(target)
    driver = SimpleNamespace(
        get_current_target=lambda: gpu,
        get_current_device=lambda: 0,
        get_current_stream=lambda device=None: 0,
        get_active_torch_device=lambda: torch.device(place),
        utils=SimpleNamespace(get_device_properties=lambda device: limits),
    )
    triton.runtime.driver.set_active(driver)

    digits = gpu.arch if gpu.backend == "cuda" else int(gpu.arch[3:-1])
    card = SimpleNamespace(
        name=target.name.upper(),
        major=digits // 10,
        minor=digits % 10,
        gcnArchName=target.architecture,
        multi_processor_count=sms,
        warp_size=target.warp_size,
        shared_memory_per_block_optin=target.shared_bytes,
    )
    answers: dict[str, object] = {"device": contextlib.nullcontext, "synchronize": lambda device=None: None}
    if not (target.present and torch.cuda.is_available()):
        answers |= {
            "current_device": lambda: 0,
            "set_device": lambda device: None,
            "get_device_properties": lambda device=None: card,
            "get_device_name": lambda device=None: card.name,
            "get_device_capability": lambda device=None: (card.major, card.minor),
        }
    for name, answer in answers.items():
        setattr(torch.cuda, name, answer)


@contextlib.contextmanager
def tensors_on_a_gpu() -> Iterator[None]:
    """Launch code often begins with `assert x.is_cuda`."""
    with mock.patch.object(torch.Tensor, "is_cuda", True):
        yield
