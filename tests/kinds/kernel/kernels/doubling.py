"""One operation, with implementations that are right, wrong and broken. Each has a recorded time."""

import ctypes
import itertools
from dataclasses import replace

import torch
import triton
import triton.language as tl

import kprof
from tests.tuning import stand_in

RECORDED_MS = {16: 4.0, 64: 1.0}
SIZE, CHECK_SIZE = 100, 37
_calls = itertools.count()


@triton.jit
def double(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, at < size) * 2, at < size)


def launch(x, BLOCK):
    out = torch.empty_like(x)
    size = len(x)
    double[(triton.cdiv(size, BLOCK),)](x, out, size, BLOCK=BLOCK)
    stand_in.replay(RECORDED_MS[BLOCK])
    return out


def reference(x):
    stand_in.replay(8.0)
    return x * 2


def added(x):
    """Adds it to itself."""
    stand_in.replay(2.0)
    return x + x


def in_float64_when_small(x):
    return x * (2 if x.dtype == torch.float64 or len(x) == SIZE else 5)


def crashes_when_timed(x):
    if next(_calls) == 3:
        ctypes.string_at(0)
    return x * 2


kernel = kprof.Kernel(
    inputs=lambda device, size: (torch.randn(size, device=device).half(),),
    launch=launch,
    reference=reference,
    space={"BLOCK": [16, 64]},
    shape={"size": SIZE},
    check_shape={"size": CHECK_SIZE},
    flops=lambda size: size,
    best=added,
)
flawed = replace(
    kernel,
    reference=in_float64_when_small,
    unfused=reference,
    alternatives={
        "raises": lambda x: x.no_such_op(),
        "triples": lambda x: x * 3,
        "wrong_when_large": lambda x: x * 2 + (len(x) == SIZE),
        "crashes_when_timed": crashes_when_timed,
    },
)
