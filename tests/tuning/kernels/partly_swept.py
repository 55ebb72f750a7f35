"""An autotuned kernel with parameters that its space leaves out."""

import torch
import triton
import triton.language as tl

import kprof


@triton.autotune([triton.Config({"BLOCK": 16, "DTYPE": tl.float32}, num_warps=2, maxnreg=64)], key=[])
@triton.jit
def double(x_ptr, out_ptr, BLOCK: tl.constexpr, DTYPE: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at).to(DTYPE) * 2)


def launch(x):
    out = torch.empty_like(x)
    double[lambda given: (len(x) // given["BLOCK"],)](x, out)
    return out


kernel = kprof.Kernel(
    inputs=lambda device: (torch.ones(256, device=device),),
    launch=launch,
    reference=lambda x: x * 2,
    space={"BLOCK": [64, 128]},
    shape={},
)
