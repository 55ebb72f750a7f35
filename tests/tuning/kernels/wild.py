"""A copy whose stride can send it far outside any allocation."""

import torch
import triton
import triton.language as tl

import kprof


@triton.jit
def copy(x_ptr, out_ptr, STRIDE: tl.constexpr):
    at = tl.arange(0, 128).to(tl.int64)
    tl.store(out_ptr + at * STRIDE, tl.load(x_ptr + at))


def launch(x, **config):
    out = torch.empty_like(x)
    copy[(1,)](x, out, **config)
    return out


kernel = kprof.Kernel(
    inputs=lambda device: (torch.randn(128, device=device),),
    launch=launch,
    reference=torch.clone,
    space={"STRIDE": [2**40, 0, 1]},
    shape={},
    default={"STRIDE": 1},
)
