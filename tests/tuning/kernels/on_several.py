"""A launch that logs its stand-in GPU. The second GPU is a little faster, and the third is broken."""

import math
import os
import time
from pathlib import Path

import torch

import kprof
from tests.tuning import stand_in


def bowl(a, x, y):
    if (gpu := stand_in.device_id()) and (log := os.environ.get("GPU_LOG")):
        with Path(log).open("a") as file:
            file.write(f"{gpu} {x} {y}\n")
        while len({line.split()[0] for line in Path(log).read_text().splitlines()}) < 2:
            time.sleep(0.01)  # Until two are at work at once.
    if gpu == "cuda:2":
        stand_in.fault("CUDA error: uncorrectable ECC error encountered")
    stand_in.replay((1 + math.hypot(x - len(a), y - 4)) * (0.97 if gpu == "cuda:1" else 1))
    return a.clone()


kernel = kprof.Kernel(
    inputs=lambda device, size: torch.randn(size, device=device),
    launch=bowl,
    reference=torch.clone,
    space={"x": range(20), "y": range(20)},
    shape={"size": 13},
)
