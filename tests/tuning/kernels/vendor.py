"""Launches with no Triton in them."""

import math

import torch

import kprof
from tests.tuning import stand_in


def chunked(a, b, rows):
    return torch.cat([part @ b for part in a.split(rows)])


def bowl(a, x, y):
    stand_in.replay(1 + math.hypot(x - 13, y - 4))
    return a.clone()


matmul = kprof.Kernel(
    inputs=lambda device, size: [torch.randn(size, size, device=device) for _ in "ab"],
    launch=chunked,
    reference=torch.matmul,
    space={"rows": [1, 64]},
    shape={"size": 64},
)
landscape = kprof.Kernel(
    inputs=lambda device: torch.randn(8, device=device),
    launch=bowl,
    reference=torch.clone,
    space={"x": range(20), "y": range(20)},
    shape={},
)
