"""MLX's devices: Apple's GPU and the CPU."""

import mlx.core as mx
import numpy as np

from kprof.backends import cpu
from kprof.measure.device import STREAM_WIDTH, Workload
from kprof.plan.host import this_host
from kprof.records.machine import DeviceInfo


def devices() -> list[DeviceInfo]:
    if not mx.metal.is_available():
        return [cpu.info()]
    found = mx.device_info(mx.gpu)
    gpu = DeviceInfo(
        id="metal",
        name=this_host().chip,
        architecture=str(found["architecture"]),
        memory_bytes=int(found["max_recommended_working_set_size"]),
    )
    return [gpu, cpu.info()]


def open_device(info: DeviceInfo, threads: int) -> "MlxDevice":
    """MLX has no thread setting of its own: its BLAS reads the environment that the job was started with."""
    mx.set_default_device(mx.cpu if info.id == "cpu" else mx.gpu)
    return MlxDevice(info)


class MlxDevice(cpu.HostDevice):
    """MLX is lazy: nothing runs until it is evaluated, so timed work must return all that it computes."""

    peak_method = "arrays that MLX holds"

    def finish(self, output: object = None) -> None:
        if output is None:
            mx.synchronize()
        else:
            mx.eval(output)

    def reset_peak(self) -> None:
        mx.reset_peak_memory()

    def peak_bytes(self) -> int:
        return int(max(mx.get_peak_memory(), mx.get_active_memory()))

    def streams(self, size_bytes: int) -> dict[str, tuple[Workload, int]]:
        vector = mx.random.uniform(shape=(STREAM_WIDTH,))
        source = mx.random.uniform(shape=(size_bytes // 4 // STREAM_WIDTH, 1)) + vector
        mx.eval(source)
        found: dict[str, tuple[Workload, int]] = {
            "sum": (source.sum, size_bytes),
            "matrix times vector": (lambda: source @ vector, size_bytes),
            "add": (lambda: source + 1, 2 * size_bytes),
        }
        if self.info.id == "cpu":
            # MLX's own CPU kernels use one core. Alone, they would set a ceiling far below the hardware's.
            matrix, row = (np.array(array, copy=False) for array in (source, vector))
            found["numpy's matrix times vector"] = (lambda: matrix @ row, size_bytes)
        return found

    def matmul(self, rows: int, size: int, dtype: str) -> Workload:
        x, weight = (mx.random.normal((n, size)).astype(getattr(mx, dtype)) for n in (rows, size))
        mx.eval(x, weight)
        return lambda: x @ weight.T
