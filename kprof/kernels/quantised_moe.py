"""`fused_moe` with fp8 or int8 weights, tiled and scaled as vLLM's and SGLang's Triton MoE is."""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

from kprof.kernels import eight_bit, fused_moe
from kprof.kernels.kernel import Kernel
from kprof.kernels.tile_order import grouped_tile

SPACE = {
    "BLOCK_SIZE_M": [16, 32, 64, 128, 256],
    "BLOCK_SIZE_N": [32, 64, 128, 256],
    "BLOCK_SIZE_K": [64, 128, 256],
    "GROUP_SIZE_M": [1, 16, 32, 64],
    "num_warps": [4, 8],
    "num_stages": [2, 3, 4, 5],
}
# `dtype` is that of the activations. `block_n` and `block_k` count only with `scales: block`.
SHAPE = {
    "tokens": 32,
    "experts": 256,
    "top_k": 8,
    "hidden_size": 3584,
    "expert_size": 512,
    "expert_shards": 1,
    "dtype": "bfloat16",
    "quantisation": "fp8_w8a8",
    "scales": "block",
    "block_n": 128,
    "block_k": 128,
    "projection": "both",
}
CHOICES = {
    "quantisation": ["fp8_w8a8", "int8_w8a8", "int8_w8a16"],
    "scales": ["tensor", "channel", "block"],
    "projection": ["both", "down"],
}
# The reference quantises activations too, but a last bit may tip one to the next fp8 value, 6 to 12% away.
# With 1% of noise in the sums, the worst of half a million elements needs 0.2, and the norm 0.055.
_TOLERANCE, _NORM_TOLERANCE = 0.3, 0.07


@dataclass(frozen=True)
class Scheme:
    activations: torch.dtype | None  # What they are quantised to, if they are.
    scales: str
    block_n: int
    block_k: int

    def weight_block(self, n: int, k: int) -> tuple[int, int]:
        """The rows and columns of an expert's matrix that share a scale. Activations share the columns."""
        return {"tensor": (n, k), "channel": (1, k), "block": (self.block_n, self.block_k)}[self.scales]


@triton.jit
def scaled_grouped_gemm(
    x_ptr,
    weights_ptr,
    out_ptr,
    routing_ptr,
    sorted_ptr,
    expert_ids_ptr,
    row_blocks,
    N,
    K,
    x_scales_ptr,
    weight_scales_ptr,
    SCALE_N: tl.constexpr,
    SCALE_K: tl.constexpr,
    BLOCKWISE: tl.constexpr,
    SWAPPED: tl.constexpr,
    CHOICES_PER_ROW: tl.constexpr,
    ROUTED: tl.constexpr,
    EVEN_K: tl.constexpr,
    BLOCK_SIZE_M: tl.constexpr,
    BLOCK_SIZE_N: tl.constexpr,
    BLOCK_SIZE_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr,
):
    """If SWAPPED, it sums the transposed product, whose longer side fills Hopper's 64-row instruction."""
    row_block, column_block = grouped_tile(row_blocks, tl.cdiv(N, BLOCK_SIZE_N), GROUP_SIZE_M)
    expert = tl.load(expert_ids_ptr + row_block).to(tl.int64)
    if expert < 0:
        return

    choices = tl.load(sorted_ptr + row_block * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M)).to(tl.int64)
    real, rows = choices >= 0, choices // CHOICES_PER_ROW
    columns = column_block * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)
    depth, groups = tl.arange(0, BLOCK_SIZE_K), tl.cdiv(K, SCALE_K)
    x_ptrs = x_ptr + rows[:, None] * K + depth[None, :]
    weight_ptrs = weights_ptr + (expert * N + columns % N)[None, :] * K + depth[:, None]
    if SCALE_N % BLOCK_SIZE_N == 0:
        scale_rows = column_block * BLOCK_SIZE_N // SCALE_N  # One for the whole tile.
    elif SWAPPED:
        scale_rows = (columns % N // SCALE_N)[:, None]
    else:
        scale_rows = (columns % N // SCALE_N)[None, :]
    weight_scale_ptrs = weight_scales_ptr + (expert * tl.cdiv(N, SCALE_N) + scale_rows) * groups
    if SWAPPED:
        total = tl.full([BLOCK_SIZE_N, BLOCK_SIZE_M], 0.0, tl.float32)
    else:
        total = tl.full([BLOCK_SIZE_M, BLOCK_SIZE_N], 0.0, tl.float32)

    for start in range(0, K, BLOCK_SIZE_K):
        if EVEN_K:
            x, weights = tl.load(x_ptrs, real[:, None], 0.0), tl.load(weight_ptrs)
        else:
            x = tl.load(x_ptrs, real[:, None] & (depth < K - start)[None, :], 0.0)
            weights = tl.load(weight_ptrs, (depth < K - start)[:, None], 0.0)
        if SWAPPED:
            left, right = tl.trans(weights), tl.trans(x)
        else:
            left, right = x, weights.to(x.dtype)
        if BLOCKWISE:
            x_scales = tl.load(x_scales_ptr + rows * groups + start // SCALE_K, real, 0.0)
            x_scales = x_scales[None, :] if SWAPPED else x_scales[:, None]
            total += tl.dot(left, right) * (x_scales * tl.load(weight_scale_ptrs + start // SCALE_K))
        elif x.dtype == tl.int8:
            total += tl.dot(left, right)
        else:
            total = tl.dot(left, right, total)
        x_ptrs += BLOCK_SIZE_K
        weight_ptrs += BLOCK_SIZE_K

    if not BLOCKWISE:
        total *= tl.load(weight_scale_ptrs)
    if SWAPPED:
        total = tl.trans(total)
    if not BLOCKWISE and x_scales_ptr is not None:
        total *= tl.load(x_scales_ptr + rows, real, 0.0)[:, None]
    if ROUTED:
        total *= tl.load(routing_ptr + choices, real, 0.0)[:, None]
    out_ptrs = out_ptr + choices[:, None] * N + columns[None, :]
    tl.store(out_ptrs, total.to(out_ptr.dtype.element_ty), real[:, None] & (columns < N)[None, :])


Weights = tuple[torch.Tensor, torch.Tensor]  # Every expert's matrix, and their scales.


def inputs(
    device: torch.device,
    tokens: int,
    experts: int,
    top_k: int,
    hidden_size: int,
    expert_size: int,
    expert_shards: int,
    dtype: str,
    quantisation: str,
    scales: str,
    block_n: int,
    block_k: int,
    projection: str,
) -> tuple[Any, ...]:
    """With `projection: down` there is no `gate_up`, and `x` has a row for each choice."""
    stored, both = eight_bit.storage_dtype(quantisation), projection == "both"
    scheme = Scheme(stored if quantisation.endswith("a8") else None, scales, block_n, block_k)

    def weights(n: int, k: int) -> Weights:
        return eight_bit.random_quantised((experts, n, k), scheme.weight_block(n, k), k**-0.5, stored, device)

    sizes = (tokens, hidden_size) if both else (tokens * top_k, expert_size)
    x = torch.randn(sizes, device=device) * eight_bit.uneven((sizes[0], 1), device)
    return (
        x.to(getattr(torch, dtype)),
        weights(2 * expert_size, hidden_size) if both else None,
        weights(hidden_size, expert_size),
        *(tensor.to(device) for tensor in fused_moe.route(tokens, experts * expert_shards, top_k)),
        expert_shards,
        scheme,
    )


def launch(
    x: torch.Tensor,
    gate_up: Weights | None,
    down: Weights,
    routing: torch.Tensor,
    chosen: torch.Tensor,
    expert_shards: int,
    scheme: Scheme,
    **config: Any,
) -> torch.Tensor:
    gemm = fused_moe.sorted_gemm(scaled_grouped_gemm, routing, chosen, len(down[0]), config)
    narrow = config["BLOCK_SIZE_M"] < 64 <= config["BLOCK_SIZE_N"]
    swapped = narrow and scheme.activations == torch.float8_e4m3fn and eight_bit.triton_architecture() == 90

    def project(source: torch.Tensor, weights: torch.Tensor, scales: torch.Tensor, routed: bool) -> Any:
        _, n, k = weights.shape
        (scale_n, scale_k), source_scales = scheme.weight_block(n, k), None
        if scheme.activations:
            source, source_scales = eight_bit.quantise(
                source, scheme.activations, scale_k, scheme.scales == "tensor"
            )
        return gemm(
            *(source, weights, fused_moe.new_rows(x, chosen.numel(), n, expert_shards)),
            x_scales_ptr=source_scales,
            weight_scales_ptr=scales.contiguous(),
            SCALE_N=scale_n,
            SCALE_K=scale_k,
            BLOCKWISE=scheme.scales == "block",
            SWAPPED=swapped,
            ROUTED=routed,
        )

    active = fused_moe.activate(project(x, *gate_up, routed=False)) if gate_up else x
    return project(active, *down, routed=True).view(*chosen.shape, -1).sum(1)  # type: ignore[no-any-return]


def reference(
    x: torch.Tensor,
    gate_up: Weights | None,
    down: Weights,
    routing: torch.Tensor,
    chosen: torch.Tensor,
    expert_shards: int,
    scheme: Scheme,
) -> torch.Tensor:
    """A loop over the chosen experts in float32, which rounds where a server does."""
    wide = torch.promote_types(x.dtype, torch.float32)

    def project(source: torch.Tensor, weights: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
        _, n, k = weights.shape
        block, out = scheme.weight_block(n, k), x.new_zeros((chosen.numel(), n), dtype=wide)
        if scheme.activations:
            source = eight_bit.as_quantised(source, scheme.activations, block[1], scheme.scales == "tensor")
        for expert in chosen[chosen < len(weights)].unique().tolist():  # type: ignore[no-untyped-call]
            (choices,) = torch.where(chosen.flatten() == expert)
            matrix = eight_bit.dequantised(weights[expert], scales[expert].to(wide), block)
            out[choices] = source[choices // (len(out) // len(source))].to(wide) @ matrix.T
        return out

    active = x
    if gate_up:
        gate, up = project(x, *gate_up).to(x.dtype).to(wide).chunk(2, 1)
        active = (torch.nn.functional.silu(gate) * up).to(x.dtype)
    return (project(active, *down).view(*chosen.shape, -1) * routing[..., None]).sum(1).to(x.dtype)


def valid(config: dict[str, Any], shape: dict[str, Any]) -> bool:
    """A step along K has one scale. SGLang gives wrong answers with a longer step."""
    return bool(shape["scales"] != "block" or shape["block_k"] % config["BLOCK_SIZE_K"] == 0)


def flops(hidden_size: int, expert_size: int, projection: str, **shape: Any) -> int:
    matmuls = 3 if projection == "both" else 1
    return 2 * matmuls * len(fused_moe.served_experts(**shape)) * hidden_size * expert_size


def bytes_moved(hidden_size: int, expert_size: int, dtype: str, projection: str, **shape: Any) -> int:
    """Scales aside."""
    tokens, top_k, both = shape["tokens"], shape["top_k"], projection == "both"
    used = set(fused_moe.served_experts(**shape))
    activations = tokens * (hidden_size + (hidden_size if both else top_k * expert_size))
    weights = len(used) * (3 if both else 1) * expert_size * hidden_size
    return int(weights + activations * getattr(torch, dtype).itemsize)


KERNEL = Kernel(
    inputs=inputs,
    launch=launch,
    reference=reference,
    space=SPACE,
    shape=SHAPE,
    check_shape={"tokens": 11, "experts": 3, "top_k": 2, "hidden_size": 264, "expert_size": 136},
    default={
        "BLOCK_SIZE_M": 16,
        "BLOCK_SIZE_N": 128,
        "BLOCK_SIZE_K": 128,
        "GROUP_SIZE_M": 1,
        "num_warps": 4,
        "num_stages": 3,
    },
    valid=valid,
    flops=flops,
    bytes_moved=bytes_moved,
    tolerance=_TOLERANCE,
    norm_tolerance=_NORM_TOLERANCE,
    cpu_shape={"hidden_size": 512, "expert_size": 128},
)
