"""A dense matmul of block-quantised fp8 or int8, tiled and scaled as vLLM's and SGLang's Triton one is."""

from typing import Any

import torch
import triton
import triton.language as tl

from kprof.kernels import eight_bit
from kprof.kernels.kernel import Kernel
from kprof.kernels.tile_order import grouped_tile

SPACE = {
    "BLOCK_SIZE_M": [16, 32, 64, 128, 256],
    "BLOCK_SIZE_N": [32, 64, 128, 256],
    "BLOCK_SIZE_K": [32, 64, 128],
    "GROUP_SIZE_M": [1, 16, 32, 64],
    "num_warps": [4, 8],
    "num_stages": [2, 3, 4, 5],
}
# The sizes are those of one GPU's weight, which the servers call N and K. `dtype` is the output's.
SHAPE = {
    "tokens": 32,
    "output_size": 4608,
    "input_size": 7168,
    "dtype": "bfloat16",
    "quantisation": "fp8_w8a8",
    "block_n": 128,
    "block_k": 128,
}
CHOICES = {"quantisation": ["fp8_w8a8", "int8_w8a8"]}


@triton.jit
def block_scaled_gemm(
    x_ptr,
    x_scales_ptr,
    weight_ptr,
    weight_scales_ptr,
    out_ptr,
    M,
    N,
    K,
    SCALE_N: tl.constexpr,
    SCALE_K: tl.constexpr,
    BLOCK_SIZE_M: tl.constexpr,
    BLOCK_SIZE_N: tl.constexpr,
    BLOCK_SIZE_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr,
):
    row_block, column_block = grouped_tile(tl.cdiv(M, BLOCK_SIZE_M), tl.cdiv(N, BLOCK_SIZE_N), GROUP_SIZE_M)
    rows = (row_block * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M)).to(tl.int64)
    columns = (column_block * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)).to(tl.int64)
    depth, groups = tl.arange(0, BLOCK_SIZE_K), tl.cdiv(K, SCALE_K)
    # Rows and columns past the edge wrap around, which spares a mask. They are not stored.
    x_ptrs = x_ptr + (rows % M)[:, None] * K + depth[None, :]
    weight_ptrs = weight_ptr + (columns % N)[None, :] * K + depth[:, None]
    x_scale_ptrs = x_scales_ptr + rows % M * groups
    weight_scale_ptrs = weight_scales_ptr + columns % N // SCALE_N * groups
    total = tl.full([BLOCK_SIZE_M, BLOCK_SIZE_N], 0.0, tl.float32)
    for start in range(0, K, BLOCK_SIZE_K):
        x = tl.load(x_ptrs, (depth < K - start)[None, :], 0.0)
        weight = tl.load(weight_ptrs, (depth < K - start)[:, None], 0.0)
        x_scales = tl.load(x_scale_ptrs + start // SCALE_K)
        weight_scales = tl.load(weight_scale_ptrs + start // SCALE_K)
        total += tl.dot(x, weight) * x_scales[:, None] * weight_scales[None, :]
        x_ptrs += BLOCK_SIZE_K
        weight_ptrs += BLOCK_SIZE_K
    inside = (rows < M)[:, None] & (columns < N)[None, :]
    tl.store(out_ptr + rows[:, None] * N + columns[None, :], total.to(out_ptr.dtype.element_ty), inside)


def inputs(
    device: torch.device,
    tokens: int,
    output_size: int,
    input_size: int,
    dtype: str,
    quantisation: str,
    block_n: int,
    block_k: int,
) -> tuple[Any, ...]:
    """The activations come quantised, since the servers tune the matmul alone."""
    stored, block = eight_bit.storage_dtype(quantisation), (block_n, block_k)
    return (
        *eight_bit.random_quantised((tokens, input_size), (1, block_k), 1, stored, device),
        *eight_bit.random_quantised((output_size, input_size), block, input_size**-0.5, stored, device),
        block,
        getattr(torch, dtype),
    )


def launch(
    x: torch.Tensor,
    x_scales: torch.Tensor,
    weight: torch.Tensor,
    weight_scales: torch.Tensor,
    block: tuple[int, int],
    dtype: torch.dtype,
    **config: Any,
) -> torch.Tensor:
    (m, k), n = x.shape, len(weight)
    out = x.new_empty((m, n), dtype=dtype)
    tiles = triton.cdiv(m, config["BLOCK_SIZE_M"]) * triton.cdiv(n, config["BLOCK_SIZE_N"])
    tensors = (tensor.contiguous() for tensor in (x, x_scales, weight, weight_scales))
    block_scaled_gemm[(tiles,)](*tensors, out, m, n, k, *block, **config)
    return out


def reference(
    x: torch.Tensor,
    x_scales: torch.Tensor,
    weight: torch.Tensor,
    weight_scales: torch.Tensor,
    block: tuple[int, int],
    dtype: torch.dtype,
) -> torch.Tensor:
    left = eight_bit.dequantised(x, x_scales, (1, block[1]))
    return (left @ eight_bit.dequantised(weight, weight_scales, block).T).to(dtype)


def valid(config: dict[str, Any], shape: dict[str, Any]) -> bool:
    """A step along K has one scale. Both servers give wrong answers with a longer step."""
    return bool(shape["block_k"] % config["BLOCK_SIZE_K"] == 0)


def flops(tokens: int, output_size: int, input_size: int, **_: Any) -> int:
    return 2 * tokens * output_size * input_size


def bytes_moved(tokens: int, output_size: int, input_size: int, dtype: str, **_: Any) -> int:
    """Scales aside."""
    return int((tokens + output_size) * input_size + tokens * output_size * getattr(torch, dtype).itemsize)


KERNEL = Kernel(
    inputs=inputs,
    launch=launch,
    reference=reference,
    space=SPACE,
    shape=SHAPE,
    check_shape={"tokens": 23, "output_size": 200, "input_size": 264},
    default={
        "BLOCK_SIZE_M": 64,
        "BLOCK_SIZE_N": 128,
        "BLOCK_SIZE_K": 128,
        "GROUP_SIZE_M": 32,
        "num_warps": 4,
        "num_stages": 3,
    },
    valid=valid,
    flops=flops,
    bytes_moved=bytes_moved,
    cpu_shape={"output_size": 512, "input_size": 1024},
)
