"""A backend on numpy. A test copies it to kprof/backends/toy.py."""

import numpy as np

from kprof.backends import cpu


def devices():
    return [cpu.info()]


def open_device(info, threads):
    return Device(info)


class Device:
    peak_method = cpu.PEAK_METHOD
    reset_peak, peak_bytes, free_bytes = map(staticmethod, (cpu.reset_peak, cpu.peak_bytes, cpu.free_bytes))

    def __init__(self, info):
        self.info = info

    def finish(self, output=None):
        """numpy returns only when it is done."""

    def streams(self, size_bytes):
        return {"sum": (np.ones(size_bytes // 4, "float32").sum, size_bytes)}

    def matmul(self, rows, size, dtype):
        return None
