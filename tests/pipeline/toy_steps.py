"""The steps of a kind with no framework. Its variables say how it misbehaves."""

import contextlib
import os
import time
from pathlib import Path

import numpy as np
import psutil

from kprof.measure.sampler import Case
from kprof.measure.steps import ArrayOutputs, Step, Steps


@contextlib.contextmanager
def steps(task, phases):
    others = [p for p in psutil.Process().parent().children() if p.pid != os.getpid()]
    large = os.environ.get("LARGE")
    crowded = large and any(Path(os.environ["PIDS"], str(p.pid)).exists() for p in others)
    if crowded and large == "weights":
        raise MemoryError
    if folder := os.environ.get("PIDS"):
        Path(folder, str(os.getpid())).touch()

    def timer(work):
        """Not a time: the number that the test gave it, once the other side is seen to be stopped."""
        deadline = time.monotonic() + 20
        for other in (p for p in others if Path(os.environ["PIDS"], str(p.pid)).exists()):
            while other.status() != psutil.STATUS_STOPPED:
                assert time.monotonic() < deadline
        return float(os.environ["MS"])

    output = np.array([float(os.environ.get("OUTPUT", 1)) * (os.getpid() if "UNSEEDED" in os.environ else 1)])
    timed = {"step": Step(Case("step", list), timer)}
    lost = "CUDA out of memory" if crowded else os.environ.get("LOST")
    untimed = {"replay": ("failed", lost)} if lost else {}
    yield Steps(timed, lambda: ArrayOutputs({"step": [output]}, None, 0), untimed)
