"""Kernels for scripts to launch. `note` shows what the script saw, as a constant of a launch."""

import torch
import triton
import triton.language as tl


@triton.jit
def noted(x, WHAT: tl.constexpr):
    tl.store(x, 1)


@triton.jit
def square(a, c, k, BLOCK: tl.constexpr):
    r = tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for s in range(0, k, BLOCK):
        total = tl.dot(tl.load(a + r[:, None] * k + s + r), tl.load(a + (s + r[:, None]) * 128 + r), total)
    tl.store(c + r[:, None] * 128 + r, total)


def note(what):
    """Returns a tensor that a kernel has written."""
    x = torch.zeros(1, dtype=torch.int32, device="cuda")
    noted[(1,)](x, str(what))
    return x


def operands(k=4096):
    a = torch.ones(128, 4096, dtype=torch.float16, device="cuda")
    return a, a.new_empty(128, 128), k


def tile(block, stages=4, **options):
    """At 4 stages, 128 requires 196,608 bytes on an L40S."""
    return triton.Config({"BLOCK": block}, num_stages=stages, **options)
