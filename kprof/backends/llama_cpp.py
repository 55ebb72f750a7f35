"""The devices of a llama.cpp build, and their ceilings as its own kernels reach them."""

import itertools
import re
import timeit
import weakref
from collections.abc import Iterator
from ctypes import c_size_t
from pathlib import Path

from kprof.backends import cpu
from kprof.backends.libllama import LlamaLibrary
from kprof.errors import KprofError
from kprof.measure.device import STREAM_WIDTH, Workload
from kprof.plan.llama_build import find_library, no_build_reason
from kprof.records.machine import DeviceInfo

QUANTISED = "quantised"
# The weights' types behind each matmul ceiling. Of several, the fastest counts.
MATMUL_TYPES = {
    "float32": ("f32",),
    "bfloat16": ("bf16",),
    "float16": ("f16",),
    QUANTISED: ("q8_0", "q4_0", "q4_K"),
}
# kprof's names for hardware that other backends reach too.
_FAMILIES = {"CUDA": "cuda", "ROCm": "cuda", "MTL": "metal", "Metal": "metal"}
_loaded: list[LlamaLibrary] = []


def use_library(path: str | None = None) -> LlamaLibrary:
    """The build of this process. Unless the first call names one, it is the one that kprof finds."""
    if not _loaded:
        if not (found := Path(path) if path else find_library()):
            raise KprofError(no_build_reason())
        _loaded.append(LlamaLibrary(found))
    if path and not _loaded[0].path.samefile(path):
        raise KprofError(f"{path} cannot be loaded beside {_loaded[0].path}: use a process for each")
    return _loaded[0]


def describe_build() -> str:
    library = use_library()
    return f"{library.path} ({library.build}; {' '.join(library.cpu_features)})"


def devices() -> list[DeviceInfo]:
    library = use_library()
    return [*(_gpu_info(library, gpu) for gpu in _handles(library, gpus=True)), cpu.info()]


def device_id(name: str) -> str:
    """From ggml's name for a GPU, such as CUDA1 or Vulkan0."""
    family, index = re.findall(r"^(.*?)(\d*)$", name)[0]
    family = _FAMILIES.get(family, family.lower())
    return family if family == "metal" or not index else f"{family}:{index}"


def open_device(info: DeviceInfo, threads: int) -> "LlamaDevice":
    return LlamaDevice(info, threads) if info.id == "cpu" else LlamaGpu(info, threads)


class LlamaDevice(cpu.HostDevice):
    """The CPU, with the BLAS library that llama.cpp may call on it."""

    matmul_dtypes = tuple(MATMUL_TYPES)
    gpu: int | None = None

    def __init__(self, info: DeviceInfo, threads: int) -> None:
        super().__init__(info)
        self.library, self.threads = use_library(), threads
        self.threadpool = self.library.kprof_threadpool(threads)

    def streams(self, size_bytes: int) -> dict[str, tuple[Workload, int]]:
        rows = max(1, size_bytes // 4 // STREAM_WIDTH)
        work = next(self._matmuls("f32", 1, STREAM_WIDTH, rows), None)
        if not work:
            raise MemoryError(f"llama.cpp could not allocate {size_bytes:,} bytes")
        return {"matrix times vector": (work, 4 * rows * STREAM_WIDTH)}

    def matmul(self, rows: int, size: int, dtype: str) -> Workload | None:
        found = [work for name in MATMUL_TYPES[dtype] for work in self._matmuls(name, rows, size, size)]
        return min(found, key=lambda work: min(timeit.repeat(work, number=1, repeat=2)), default=None)

    def _matmuls(self, weight_type: str, *shape: int) -> Iterator[Workload]:
        """In each way that llama.cpp has of running it here."""
        library = self.library
        for device in [self.gpu] if self.gpu else _handles(library, gpus=False):
            layouts = (library.kprof_layout(device, index) for index in itertools.count())
            for layout in itertools.takewhile(bool, layouts):
                arguments = (device, layout, weight_type.encode(), *shape, self.threads, self.threadpool)
                if matmul := library.kprof_matmul(*arguments):
                    yield _Matmul(library, matmul)


class LlamaGpu(LlamaDevice):
    """llama.cpp allocates all that it needs beforehand, so the memory in use is its peak."""

    peak_method = "GPU memory that any process took during the job"

    def __init__(self, info: DeviceInfo, threads: int) -> None:
        super().__init__(info, threads)
        seen = {gpu: _gpu_info(self.library, gpu) for gpu in _handles(self.library, gpus=True)}
        self.gpu = next(
            (gpu for gpu, one in seen.items() if (one.id, one.name) == (info.id, info.name)), None
        )
        if not self.gpu:
            raise KprofError(
                f"{self.library.path} does not see {info.name} as {info.id}, as it did when it was probed: "
                "delete results/machine, and run again"
            )
        self._free_bytes_at_first = self.free_bytes()

    def free_bytes(self) -> int:
        return _memory_bytes(self.library, self.gpu)[0]

    def peak_bytes(self) -> int | None:
        return max(0, self._free_bytes_at_first - self.free_bytes()) or None


class _Matmul:
    def __init__(self, library: LlamaLibrary, matmul: int) -> None:
        self._run, self._matmul = library.kprof_matmul_run, matmul
        weakref.finalize(self, library.kprof_matmul_free, matmul)

    def __call__(self) -> None:
        if status := self._run(self._matmul):
            raise RuntimeError(f"a matmul ended with ggml's status {status}")


def _handles(library: LlamaLibrary, gpus: bool) -> list[int]:
    found = map(library.ggml_backend_dev_get, range(library.ggml_backend_dev_count()))
    return [device for device in found if library.kprof_is_gpu(device) == gpus]


def _gpu_info(library: LlamaLibrary, gpu: int) -> DeviceInfo:
    return DeviceInfo(
        id=device_id(library.ggml_backend_dev_name(gpu).decode()),
        name=library.ggml_backend_dev_description(gpu).decode().strip(),
        memory_bytes=_memory_bytes(library, gpu)[1] or None,
    )


def _memory_bytes(library: LlamaLibrary, device: int | None) -> tuple[int, int]:
    free, total = c_size_t(), c_size_t()
    library.ggml_backend_dev_memory(device, free, total)
    return free.value, total.value
