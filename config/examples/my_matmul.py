"""A Triton matmul of your own, made sweepable. `sweeps.yaml` sweeps it."""

import torch
import triton
import triton.language as tl

import kprof


@triton.jit
def matmul_kernel(a, b, c, m, n, k, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for start in range(0, k, BLOCK_K):
        depth = start + tl.arange(0, BLOCK_K)
        left = tl.load(a + rows * k + depth[None, :], (rows < m) & (depth[None, :] < k), 0.0)
        right = tl.load(b + depth[:, None] * n + columns, (depth[:, None] < k) & (columns < n), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


def make_inputs(device, m, n, k):
    return torch.randn(m, k, device=device).half(), torch.randn(k, n, device=device).half()


def launch(a, b, **config):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    grid = triton.cdiv(m, config["BLOCK_M"]), triton.cdiv(n, config["BLOCK_N"])
    matmul_kernel[grid](a, b, c, m, n, k, **config)
    return c


matmul = kprof.Kernel(
    inputs=make_inputs,
    launch=launch,
    reference=torch.matmul,
    space={"BLOCK_M": [32, 128], "BLOCK_N": [64, 256], "BLOCK_K": [32, 128], "num_warps": [4, 8]},
    shape={"m": 4096, "n": 4096, "k": 4096},
    check_shape={"m": 70, "n": 50, "k": 90},
    # An accumulator of more than 128 floats a thread is not worth compiling.
    valid=lambda config, shape: config["BLOCK_M"] * config["BLOCK_N"] <= 128 * 32 * config["num_warps"],
    flops=lambda m, n, k: 2 * m * n * k,
)
