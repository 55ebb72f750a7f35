"""A whole backend for `kind: module`, on numpy. A test copies it to kprof/backends/toy.py."""

import contextlib

import numpy as np

from kprof.backends import cpu
from kprof.kinds.replay.program import Parts
from kprof.measure.sampler import Case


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


def seed(value):
    np.random.seed(value)


def program(function, args, kwargs, settings, device):
    return Program(lambda: function(*args, **kwargs))


class Program:
    """Its own eager phase too, which it does not take apart."""

    method, dtype, cases, op_count = "none", None, (), None
    running = contextlib.nullcontext

    def __init__(self, run):
        self.step = Case("eager", run)

    def eager(self, signposts):
        return self

    def parts(self, timings):
        return Parts()

    def capture(self, signposts):
        raise NotImplementedError("numpy has no graphs")

    def outputs(self, step):
        return [np.asarray(step.run(), "float64")]
