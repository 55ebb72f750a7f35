"""Launches with no Triton in them."""

import math

import torch

import kprof
from tests.sweep import stand_in


def chunked(a, b, rows):
    return torch.cat([part @ b for part in a.split(rows)])


def bowl(a, b, x, y):
    stand_in.replay(1 + math.hypot(x - 13, y - 4))
    return a @ b


_PRODUCT = {
    "inputs": lambda device, size: [torch.randn(size, size, device=device) for _ in "ab"],
    "reference": torch.matmul,
    "shape": {"size": 64},
}
matmul = kprof.Kernel(launch=chunked, space={"rows": [1, 64]}, **_PRODUCT)
landscape = kprof.Kernel(launch=bowl, space={"x": range(20), "y": range(20)}, **_PRODUCT)
