"""PyTorch's devices: the CPU, CUDA and ROCm GPUs, and Apple's GPU."""

import logging
import os
import re
import time
import warnings
from functools import cache, cached_property
from typing import Any

import torch

from kprof.backends import cpu
from kprof.backends.gpu_setup import explain_unused_gpu
from kprof.backends.idle_gpus import is_idle
from kprof.measure.device import STREAM_WIDTH, Workload
from kprof.plan.host import this_host
from kprof.records.machine import DeviceInfo
from kprof.records.warning import ResultWarning

_FLUSH_BYTES = 256 * 2**20
_STALL_CYCLES = 500_000


def devices() -> list[DeviceInfo]:
    found = [_gpu(index) for index in range(torch.cuda.device_count() if _cuda_complaint() is None else 0)]
    if torch.backends.mps.is_available():
        found.append(
            DeviceInfo(id="metal", name=this_host().chip, memory_bytes=torch.mps.recommended_max_memory())
        )
    return [*found, cpu.info()]


def _gpu(index: int) -> DeviceInfo:
    try:
        gpu = torch.cuda.get_device_properties(index)
    except (RuntimeError, torch.cuda.DeferredCudaCallError):  # Opening it says why.
        return DeviceInfo(id=f"cuda:{index}", name="unknown GPU")
    return DeviceInfo(
        id=f"cuda:{index}",
        name=gpu.name,
        architecture=gpu.gcnArchName.split(":")[0] if torch.version.hip else f"sm_{gpu.major}{gpu.minor}",
        memory_bytes=gpu.total_memory,
        cache_bytes=gpu.L2_cache_size,
    )


@cache  # torch warns only once.
def _cuda_complaint() -> str | None:
    """None if torch can use CUDA or ROCm. Otherwise the warning with which it gave up, or nothing."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return None
    return " ".join(str(warning.message) for warning in caught)


def unused_gpu() -> ResultWarning | None:
    return explain_unused_gpu(
        torch.__version__, torch.version.cuda, torch.version.hip, _cuda_complaint() or ""
    )


def open_device(info: DeviceInfo, threads: int) -> "TorchDevice":
    torch.set_num_threads(threads)
    quieten_libraries()
    return {"cpu": TorchDevice, "cuda": CudaDevice, "metal": MpsDevice}[info.id.partition(":")[0]](info)


def quieten_libraries() -> None:
    """transformers imports torchao, whose notes on its own build look like faults of the job."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler logs each start and stop.
    for name in ("torchao", "torch.utils._pytree"):
        logging.getLogger(name).addFilter(_concerns_the_job)


def _concerns_the_job(record: logging.LogRecord) -> bool:
    return not re.search(r"^Failed to load \S+\.so|is an Enum subclass", record.getMessage())


class TorchDevice(cpu.HostDevice):
    """The CPU. The GPUs override what differs."""

    @cached_property
    def torch_device(self) -> torch.device:
        return torch.device("mps" if self.info.id == "metal" else self.info.id)

    def mark(self) -> Any:
        return time.perf_counter()

    def read_marks(self, marks: list[Any]) -> list[float]:
        return [(mark - marks[0]) * 1e3 for mark in marks]

    def flush_cache(self) -> None:
        self._flush_buffer.add_(1)

    def streams(self, size_bytes: int) -> dict[str, tuple[Workload, int]]:
        # Random, because some GPUs compress uniform memory. Both are written, so every page is real.
        source = torch.rand(size_bytes // 4 // STREAM_WIDTH, STREAM_WIDTH, device=self.torch_device)
        target, vector = source.clone(), source[0].clone()
        return {
            "sum": (source.sum, size_bytes),
            "matrix times vector": (lambda: source @ vector, size_bytes),
            "copy": (lambda: target.copy_(source), 2 * size_bytes),
        }

    def matmul(self, rows: int, size: int, dtype: str) -> Workload:
        x, weight = (
            torch.randn(n, size, device=self.torch_device).to(getattr(torch, dtype)) for n in (rows, size)
        )
        return lambda: torch.nn.functional.linear(x, weight)

    @cached_property
    def _flush_buffer(self) -> torch.Tensor:
        size_bytes = max(_FLUSH_BYTES, 2 * (self.info.cache_bytes or 0))
        return torch.zeros(size_bytes // 4, dtype=torch.int32, device=self.torch_device)


class CudaDevice(TorchDevice):
    """Work is queued, and time is read from events. Events are reused, because making one is slow."""

    peak_method = "tensors on the GPU"

    def __init__(self, info: DeviceInfo) -> None:
        super().__init__(info)
        torch.cuda.set_device(self.torch_device)
        self._spare_events: list[Any] = []

    def finish(self, output: object = None) -> None:
        torch.cuda.synchronize()

    def mark(self) -> Any:
        spare = self._spare_events
        event = spare.pop() if spare else torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        event.record()
        return event

    def read_marks(self, marks: list[Any]) -> list[float]:
        times = [0.0, *(marks[0].elapsed_time(mark) for mark in marks[1:])]
        self._spare_events += marks
        return times

    def idle_twins(self) -> list[DeviceInfo]:
        """The other GPUs of this model that this process may see, and that nobody uses."""
        own = self.info
        twins = (
            gpu for gpu in devices() if gpu.id != own.id and gpu.model_copy(update={"id": own.id}) == own
        )
        return [
            gpu for gpu in twins if is_idle(torch.cuda.get_device_properties(gpu.id), bool(torch.version.hip))
        ]

    def stall(self) -> None:
        """Queues a fraction of a millisecond of work that touches no memory."""
        torch.cuda._sleep(_STALL_CYCLES)  # type: ignore[no-untyped-call]

    def reset_peak(self) -> None:
        torch.cuda.reset_peak_memory_stats(self.torch_device)

    def peak_bytes(self) -> int:
        return torch.cuda.max_memory_allocated(self.torch_device)

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info(self.torch_device)[0]


class MpsDevice(TorchDevice):
    """An MPS event can end one interval only, or `elapsed_time` waits for ever. So none is reused."""

    # The allocator keeps what it has freed, so what it holds after a step stands in for the peak.
    peak_method = "memory that Metal holds for the process afterwards"

    def finish(self, output: object = None) -> None:
        torch.mps.synchronize()

    def mark(self) -> Any:
        event = torch.mps.Event(enable_timing=True)
        event.record()
        return event

    def read_marks(self, marks: list[Any]) -> list[float]:
        """Each event is stamped by a callback on the host, and those of close events can run out of order."""
        times = [0.0]
        for mark in marks[1:]:
            try:
                times.append(max(times[-1], marks[0].elapsed_time(mark)))
            except RuntimeError as error:
                if "not recorded after" not in str(error):
                    raise
                times.append(times[-1])
        return times

    def reset_peak(self) -> None:
        torch.mps.empty_cache()

    def peak_bytes(self) -> int:
        return int(torch.mps.driver_allocated_memory())
