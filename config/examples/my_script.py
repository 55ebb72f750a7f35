"""An ordinary CUDA script, with nothing of kprof in it. `kprof prune --script` checks it without a GPU."""

import torch
import triton
import triton.language as tl

TILE = {"M": 128, "N": 256, "K": 64}


@triton.autotune([triton.Config(TILE, num_warps=8, num_stages=stages) for stages in (2, 3, 4)], key=["size"])
@triton.jit
def matmul(a, b, c, size, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    columns = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    total = tl.zeros([M, N], tl.float32)
    for start in range(0, size, K):
        depth = start + tl.arange(0, K)
        left = tl.load(a + rows * size + depth[None, :])
        total = tl.dot(left, tl.load(b + depth[:, None] * size + columns), total)
    tl.store(c + rows * size + columns, total)


size = 2048
a, b, c = (torch.randn(size, size, device="cuda", dtype=torch.float16) for _ in range(3))
matmul[size // TILE["M"], size // TILE["N"]](a, b, c, size)
