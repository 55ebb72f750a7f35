"""The ways in which Triton's tutorials launch: autotuned, warmed up for occupancy, and with descriptors."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

DEVICE = triton.runtime.driver.active.get_active_torch_device()
LIMITS = triton.runtime.driver.active.utils.get_device_properties(DEVICE.index)
TILES = [
    {"M": m, "N": n, "K": k} for m, n, k in ((128, 256, 64), (128, 128, 32), (64, 64, 32), (64, 128, 128))
]


def set_blocks(given):
    given["a"].block_shape, given["b"].block_shape = [given["M"], given["K"]], [given["K"], given["N"]]


@triton.autotune([triton.Config(tile, num_warps=8, num_stages=s) for tile in TILES for s in (2, 4)], ["size"])
@triton.jit
def matmul(a, b, c, size, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows, columns = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N + tl.arange(0, N)
    total = tl.zeros([M, N], tl.float32)
    for start in range(0, size, K):
        depth = start + tl.arange(0, K)
        left = tl.load(a + rows[:, None] * size + depth)
        total = tl.dot(left, tl.load(b + depth[:, None] * size + columns), total)
    tl.store(c + rows[:, None] * size + columns, total)


@triton.autotune([triton.Config(tile, num_warps=8, pre_hook=set_blocks) for tile in TILES], ["size"])
@triton.jit
def described_matmul(a, b, c, size, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    row, column, total = tl.program_id(0) * M, tl.program_id(1) * N, tl.zeros([M, N], tl.float32)
    for start in range(0, size, K):
        total = tl.dot(a.load([row, start]), b.load([start, column]), total)
    out = tl.make_tensor_descriptor(c, [size, size], [size, 1], [M, N])
    out.store([row, column], total.to(tl.float16))


@triton.jit
def softmax(x, y, rows, WIDTH: tl.constexpr, STAGES: tl.constexpr):
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=STAGES):
        at = row * WIDTH + tl.arange(0, WIDTH)
        values = tl.load(x + at).to(tl.float32)
        values = tl.exp(values - tl.max(values))
        tl.store(y + at, values / tl.sum(values))


def grid(given):
    return 2048 // given["M"], 2048 // given["N"]


torch.manual_seed(0)
triton.set_allocator(lambda size, alignment, stream: torch.empty(size, device="cuda", dtype=torch.int8))
a, b, c = (torch.randn(2048, 2048, device=DEVICE, dtype=torch.float16) for _ in range(3))
matmul[grid](a, b, c, 2048)
torch.testing.assert_close(c, a @ b, atol=0.5, rtol=0.02)
print(triton.testing.do_bench(lambda: matmul[grid](a, b, c, 2048)), "ms")

described_matmul[grid](*(TensorDescriptor.from_tensor(each, [16, 16]) for each in (a, b)), c, 2048)
print("equal" if torch.allclose(c, a @ b, atol=0.5, rtol=0.02) else "different")

stages = 4 if LIMITS["max_shared_mem"] > 200_000 else 2
compiled = softmax.warmup(a, c, 2048, 2048, stages, num_warps=8, grid=(1,))
compiled._init_handles()
blocks = LIMITS["max_num_regs"] // (compiled.n_regs * LIMITS["warpSize"] * 8)
compiled[(LIMITS["multiprocessor_count"] * blocks, 1, 1)](a, c, 2048, 2048, stages)
assert (c - a.softmax(1)).abs().max() < 1e-2
