"""A backend on numpy. A test copies it to kprof/backends/toy.py."""

import numpy as np

from kprof.backends import cpu


def devices():
    return [cpu.info()]


def open_device(info, threads):
    return Device(info)


class Device(cpu.HostDevice):
    def streams(self, size_bytes):
        return {"sum": (np.ones(size_bytes // 4, "float32").sum, size_bytes)}

    def matmul(self, rows, size, dtype):
        return None
