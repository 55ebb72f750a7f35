"""What `kind: module` needs of that backend. A test copies it to kprof/kinds/replay/toy_program.py."""

import contextlib

import numpy as np

from kprof.measure.sampler import Case
from kprof.records.result import Measurement


def seed(value):
    np.random.seed(value)


def program(function, args, kwargs, settings, device):
    return Program(lambda: function(*args, **kwargs))


class Program:
    """Its own eager phase too, which it does not break down."""

    method, dtype, cases, op_count = "none", None, (), None
    running = contextlib.nullcontext

    def __init__(self, run):
        self.step = Case("eager", run)

    def eager(self, signposts):
        return self

    def breakdown(self, timings):
        return Measurement()

    def capture(self, signposts):
        raise NotImplementedError("numpy has no graphs")

    def outputs(self, step):
        return [np.asarray(step.run(), "float64")]
