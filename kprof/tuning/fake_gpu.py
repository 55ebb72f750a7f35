"""Answers torch's and Triton's questions about a GPU that is not there, as that GPU would."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Self

import torch

from kprof.backends.torch import devices
from kprof.hardware.gpus import ARCHITECTURES, GPUS, Target, is_device
from kprof.tuning.fake_tensors import GPU
from kprof.tuning.fake_values import Guess
from kprof.tuning.occupancy import REGISTERS_PER_SM

# What a timer reads, so that code which divides by a time goes on. Nothing reports it.
PLACEHOLDER_MS = 1.0
_CUDA_VERSION, _ROCM_VERSION = "12.8", "7.0.0"
_DO_NOTHING = (
    "init _lazy_init synchronize set_stream empty_cache ipc_collect manual_seed manual_seed_all seed "
    "seed_all set_rng_state set_rng_state_all reset_peak_memory_stats reset_max_memory_allocated "
    "reset_accumulated_memory_stats set_per_process_memory_fraction set_sync_debug_mode"
)
_UNLISTED_PROPERTIES = ("L2_cache_size", "clock_rate", "memory_bus_width", "memory_clock_rate", "uuid")
_UNLISTED_LIMITS = ("sm_clock_rate", "mem_clock_rate", "mem_bus_width")  # Triton's names for some of those.
_MEMORY_IN_USE = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved"


def fake_gpu(target: Target, guess: Guess | None = None) -> None:
    """For the rest of this process, it has one GPU: the target. `GpuTensors` puts tensors on it.

    `guess` is asked for a property that the table of GPUs lacks. Without it, reading one raises.
    """
    import triton
    from triton.backends.compiler import GPUTarget

    name = str(target.architecture)
    backend, architecture = ("cuda", int(name[3:])) if name.startswith("sm_") else ("hip", name)
    gpu = GPUTarget(backend, architecture, target.warp_size)
    properties = _real_properties(target) or _Properties(_fake_properties(target), guess)
    # Whatever gets past the stand-in must not reach a GPU that is here, which may be another.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""
    _answer_torch(properties, backend)
    triton.runtime.driver.set_active(_driver(target, gpu, properties, guess))
    triton.testing.do_bench = triton.testing.do_bench_cudagraph = run_once


def run_once(function: Any, *positional: Any, quantiles: Any = None, **options: Any) -> Any:
    """In place of `triton.testing.do_bench`."""
    function()
    if quantiles is not None and len(quantiles) > 1:
        return [PLACEHOLDER_MS] * len(quantiles)
    return [PLACEHOLDER_MS] if options.get("return_mode") == "all" else PLACEHOLDER_MS


def _driver(target: Target, gpu: Any, properties: Any, guess: Guess | None) -> Any:
    limits = {
        "max_shared_mem": target.shared_bytes,
        "multiprocessor_count": properties.multi_processor_count,
        "warpSize": target.warp_size,
        "max_num_regs": REGISTERS_PER_SM,
    }
    if gpu.backend == "hip":
        limits |= {"max_threads_per_sm": properties.max_threads_per_multi_processor, "arch": gpu.arch}
    return SimpleNamespace(
        get_current_target=lambda: gpu,
        get_current_device=torch.cuda.current_device,
        set_current_device=torch.cuda.set_device,
        get_device_capability=torch.cuda.get_device_capability,
        get_current_stream=lambda device=None: 0,
        get_active_torch_device=lambda: GPU,
        get_device_interface=lambda: torch.cuda,
        get_benchmarker=lambda: run_once,
        get_empty_cache_for_benchmark=lambda: torch.empty(1),
        clear_cache=_nothing,
        is_active=lambda: True,
        utils=SimpleNamespace(get_device_properties=_answering(_Limits(limits, guess))),
    )


def _answer_torch(properties: Any, backend: str) -> None:
    capability, hip = (properties.major, properties.minor), backend == "hip"
    answers: dict[str, Any] = {
        **dict.fromkeys(_DO_NOTHING.split(), _nothing),
        **dict.fromkeys(_MEMORY_IN_USE.split(), lambda device=None: 0),
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": _check_index,
        "get_device_properties": _answering(properties),
        "get_device_name": _answering(properties.name),
        "get_device_capability": _answering(capability),
        # torch emulates bfloat16 on older GPUs, and by default counts that.
        "is_bf16_supported": lambda including_emulation=True: including_emulation or capability[0] >= 8,
        "mem_get_info": lambda device=None: (properties.total_memory,) * 2,
        "memory_stats": lambda device=None: defaultdict(int),
        "memory_summary": lambda device=None, abbreviated=False: "",
        "get_arch_list": lambda: [properties.gcnArchName if hip else "sm_{}{}".format(*capability)],
        "cudart": lambda: SimpleNamespace(cudaProfilerStart=lambda: 0, cudaProfilerStop=lambda: 0),
        "initial_seed": torch.initial_seed,
        "is_current_stream_capturing": lambda: False,
        "current_stream": _Inert,
        "default_stream": _Inert,
        "graph_pool_handle": lambda: (0, 0),
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "get_rng_state_all": lambda: [torch.get_rng_state()],
        **dict.fromkeys(("device", "device_of", "stream", "graph", "Stream", "Event", "CUDAGraph"), _Inert),
    }
    generic = {name: answers[name] for name in answers if hasattr(torch.accelerator, name)} | {
        "current_accelerator": lambda check_available=False: torch.device("cuda"),
        "current_device_index": answers["current_device"],
        "set_device_index": _check_index,
        "device_index": _Inert,
    }
    ranges = {"range_push": _nothing, "range_pop": _nothing, "mark": _nothing, "range": _Inert}
    parts = torch.cuda.memory, torch.cuda.random  # `torch.cuda` only repeats their names.
    for module, replacements in (
        (torch.cuda, answers),
        (torch.accelerator, generic),
        *((part, {name: answers[name] for name in answers if name in part.__all__}) for part in parts),
        (torch.cuda.nvtx, ranges),
        (torch.cuda.profiler, {"start": _nothing, "stop": _nothing}),
        (torch._C, {"_cuda_getCurrentRawStream": lambda index: 0}),  # Libraries launch with it.
    ):
        vars(module).update({name: _own_copy(name, answer) for name, answer in replacements.items()})
    vars(torch.backends.cuda)["is_built"] = lambda: True
    vars(torch)["Generator"] = _Generator
    vars(torch.cuda)["default_generators"] = (_Generator(),)
    torch.version.cuda = None if hip else torch.version.cuda or _CUDA_VERSION
    torch.version.hip = torch.version.hip or _ROCM_VERSION if hip else None


def _own_copy(name: str, answer: Any) -> Any:
    """Dynamo keeps a rule for each of torch's functions, and refuses one object under two names."""
    if isinstance(answer, type):
        return type(name, (answer,), {})
    return lambda *args, **kwargs: answer(*args, **kwargs)


def _nothing(*_: object, **__: object) -> None:
    pass


def _answering(answer: object) -> Callable[..., object]:
    def query(device: Any = None) -> object:
        _check_index(device)
        return answer

    return query


def _check_index(device: Any = None) -> None:
    index = torch.device(device).index if isinstance(device, str | torch.device) else device
    if isinstance(index, int) and index > 0:
        raise RuntimeError(f"invalid device ordinal {index}: the stand-in is one GPU")


class _Inert(contextlib.ContextDecorator):
    """A stream, an event, a graph or a device guard. Work is over as soon as it is asked for."""

    device, device_index, cuda_stream, stream_id, priority = GPU, 0, 0, 0, 0
    synchronize = record = wait = wait_stream = wait_event = _nothing
    capture_begin = capture_end = replay = reset = pool = _nothing

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def record_event(self, event: object = None) -> object:
        return event or self

    def elapsed_time(self, end: object) -> float:
        return PLACEHOLDER_MS


class _Generator(torch.Generator):
    def __new__(cls, device: object = "cpu") -> Self:
        return super().__new__(cls)

    def __init__(self, device: object = "cpu") -> None:
        pass


def _real_properties(target: Target) -> Any:
    found = (info.id for info in (devices() if target.present else []) if is_device(target, info))
    return next((torch.cuda.get_device_properties(name) for name in found), None)


class _Properties:
    def __init__(self, known: SimpleNamespace, guess: Guess | None) -> None:
        vars(self).update(vars(known))
        self._guess = guess

    def __getattr__(self, name: str) -> float:
        if name not in _UNLISTED_PROPERTIES or not self._guess:
            raise AttributeError(f"kprof's stand-in for the GPU has no `{name}`")
        return self._guess(f"the stand-in does not have, `{name}`", torch.int64)


class _Limits(dict[str, Any]):
    def __init__(self, known: dict[str, Any], guess: Guess | None) -> None:
        super().__init__(known)
        self._guess = guess

    def __missing__(self, name: str) -> float:
        if name not in _UNLISTED_LIMITS or not self._guess:
            raise KeyError(name)
        return self._guess(f"the stand-in does not have, `{name}`", torch.int64)


def _fake_properties(target: Target) -> SimpleNamespace:
    architecture = str(target.architecture)
    # A persistent kernel sizes its grid by the SMs, so an architecture borrows those of one of its GPUs.
    alike = next((gpu for gpu in GPUS.values() if gpu.architecture == architecture), None)
    gpu = GPUS.get(target.name, alike)
    nvidia = architecture.startswith("sm_")
    major, minor = divmod(int(architecture[3:] if nvidia else architecture[3:-1]), 10)
    sm = ARCHITECTURES.get(architecture)
    named = gpu and target.name in (*GPUS, architecture)
    return SimpleNamespace(
        name=gpu.driver_name if gpu and named else target.name,
        major=major,
        minor=minor,
        gcnArchName=architecture,
        multi_processor_count=target.sms or (gpu.sms if gpu else 64),
        total_memory=(gpu.memory_gib if gpu else 16) * 2**30,
        warp_size=target.warp_size,
        regs_per_multiprocessor=REGISTERS_PER_SM,
        max_threads_per_block=target.max_threads,
        max_threads_per_multi_processor=(sm.warps_per_sm if sm else 32) * target.warp_size,
        shared_memory_per_block=48 * 1024 if nvidia else target.shared_bytes,
        shared_memory_per_block_optin=target.shared_bytes,
        shared_memory_per_multiprocessor=sm.shared_per_sm if sm else target.shared_bytes,
        is_integrated=architecture in ("sm_87", "sm_121"),
        is_multi_gpu_board=False,
    )
