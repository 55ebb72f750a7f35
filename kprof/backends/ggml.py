"""ggml's one device here: the CPU."""

import numpy as np

from kprof.backends import cpu, libggml
from kprof.backends.libggml import Array, Session
from kprof.errors import KprofError
from kprof.measure.device import Work
from kprof.records.machine import DeviceInfo

_ROW = 4096


def devices() -> list[DeviceInfo]:
    try:
        if libggml.bundled_library():
            libggml.load()
    except KprofError as error:
        raise ImportError(str(error)) from None
    return [cpu.info()]


def open_device(info: DeviceInfo, threads: int) -> "GgmlDevice":
    return GgmlDevice(info, Session(libggml.load(), threads) if libggml.bundled_library() else None)


def filled_matrix(size_bytes: int) -> Array:
    """Written, so that every page is real, and with no two pages alike, which a hypervisor could merge."""
    matrix = libggml.aligned((max(1, size_bytes // 4 // _ROW), _ROW))
    rows, columns = (np.arange(size, dtype=np.float32) for size in matrix.shape)
    np.add(rows[:, None], columns / _ROW, out=matrix)
    return matrix


class GgmlDevice:
    """Work is done when the call returns. With no session, as when jobs bring their libggml, numpy reads."""

    peak_method = cpu.PEAK_METHOD

    def __init__(self, info: DeviceInfo, session: Session | None) -> None:
        self.info, self._session = info, session

    def finish(self, output: object = None) -> None:
        pass

    def reset_peak(self) -> None:
        cpu.reset_peak()

    def peak_bytes(self) -> int | None:
        return cpu.peak_bytes()

    def free_bytes(self) -> int:
        return cpu.free_bytes()

    def streams(self, size_bytes: int) -> dict[str, tuple[Work, int]]:
        matrix = filled_matrix(size_bytes)
        if not self._session:
            return {"matrix times vector in numpy": (lambda: matrix @ matrix[0], matrix.nbytes)}
        return {"matrix times vector": (self._session.reader(matrix), matrix.nbytes)}

    def matmul(self, rows: int, size: int, dtype: str) -> None:
        """It multiplies quantised weights as integers, which no ceiling of a float type bounds."""
