"""ggml's one device here: the CPU."""

import numpy as np

from kprof.backends import cpu, libggml
from kprof.backends.libggml import Array, GgmlRuntime
from kprof.errors import KprofError
from kprof.measure.device import STREAM_WIDTH, Workload
from kprof.records.machine import DeviceInfo


def devices() -> list[DeviceInfo]:
    try:
        if libggml.bundled_library():
            libggml.load()
    except KprofError as error:
        raise ImportError(str(error)) from None
    return [cpu.info()]


def open_device(info: DeviceInfo, threads: int) -> "GgmlDevice":
    return GgmlDevice(info, GgmlRuntime(libggml.load(), threads) if libggml.bundled_library() else None)


def filled_matrix(size_bytes: int) -> Array:
    """Written, so that every page is real, and with no two pages alike, which a hypervisor could merge."""
    matrix = libggml.aligned((max(1, size_bytes // 4 // STREAM_WIDTH), STREAM_WIDTH))
    rows, columns = (np.arange(size, dtype=np.float32) for size in matrix.shape)
    np.add(rows[:, None], columns / STREAM_WIDTH, out=matrix)
    return matrix


class GgmlDevice(cpu.HostDevice):
    """`runtime` is None where only the jobs have a libggml. numpy then measures the bandwidth."""

    def __init__(self, info: DeviceInfo, runtime: GgmlRuntime | None) -> None:
        super().__init__(info)
        self._runtime = runtime

    def streams(self, size_bytes: int) -> dict[str, tuple[Workload, int]]:
        matrix = filled_matrix(size_bytes)
        if not self._runtime:
            return {"matrix times vector in numpy": (lambda: matrix @ matrix[0], matrix.nbytes)}
        return {"matrix times vector": (self._runtime.matvec(matrix), matrix.nbytes)}

    def matmul(self, rows: int, size: int, dtype: str) -> None:
        """It multiplies quantised weights as integers, which no ceiling of a float type bounds."""
