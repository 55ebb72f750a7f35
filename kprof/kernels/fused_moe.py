"""A mixture-of-experts block: tokens sorted by expert, two grouped GEMMs, and routed weights."""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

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
# `experts` are this GPU's. Tokens choose among `expert_shards` times as many, and the rest are not computed.
SHAPE = {
    "tokens": 32,
    "experts": 256,
    "top_k": 8,
    "hidden_size": 3584,
    "expert_size": 512,
    "expert_shards": 1,
    "dtype": "bfloat16",
}
_POPULARITY = 0.5  # The spread of the experts' mean scores, against 1 for a token's own.
_SCAN = 1024

# A choice is one of a token's top k experts, and is numbered token * top_k + rank.


@triton.jit
def count_choices(chosen_ptr, counts_ptr, choices, SCAN: tl.constexpr):
    expert = tl.program_id(0)
    hits = tl.full([SCAN], 0, tl.int32)
    for start in range(0, choices, SCAN):
        numbers = start + tl.arange(0, SCAN)
        hits += (tl.load(chosen_ptr + numbers, numbers < choices, -1) == expert).to(tl.int32)
    tl.store(counts_ptr + expert, tl.sum(hits, 0))


@triton.jit
def sort_choices(
    chosen_ptr,
    counts_ptr,
    sorted_ptr,
    expert_ids_ptr,
    choices,
    block_rows,
    EXPERTS: tl.constexpr,
    SCAN: tl.constexpr,
):
    """Gives each expert whole blocks of rows, and lists its choices in them."""
    expert = tl.program_id(0)
    others = tl.arange(0, EXPERTS)
    first_block = tl.sum(tl.cdiv(tl.load(counts_ptr + others, others < expert, 0), block_rows), 0)
    for block in range(0, tl.cdiv(tl.load(counts_ptr + expert), block_rows)):
        tl.store(expert_ids_ptr + first_block + block, expert)
    row = first_block * block_rows
    for start in range(0, choices, SCAN):
        numbers = start + tl.arange(0, SCAN)
        mine = tl.load(chosen_ptr + numbers, numbers < choices, -1) == expert
        tl.store(sorted_ptr + row + tl.cumsum(mine.to(tl.int32), 0) - 1, numbers, mine)
        row += tl.sum(mine.to(tl.int32), 0)


@triton.jit
def grouped_gemm(
    x_ptr,
    weights_ptr,
    out_ptr,
    routing_ptr,
    sorted_ptr,
    expert_ids_ptr,
    row_blocks,
    N,
    K,
    CHOICES_PER_ROW: tl.constexpr,
    ROUTED: tl.constexpr,
    EVEN_K: tl.constexpr,
    BLOCK_SIZE_M: tl.constexpr,
    BLOCK_SIZE_N: tl.constexpr,
    BLOCK_SIZE_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr,
):
    row_block, column_block = grouped_tile(row_blocks, tl.cdiv(N, BLOCK_SIZE_N), GROUP_SIZE_M)
    expert = tl.load(expert_ids_ptr + row_block).to(tl.int64)
    if expert < 0:
        return

    choices = tl.load(sorted_ptr + row_block * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M)).to(tl.int64)
    real = choices >= 0
    columns = column_block * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)
    depth = tl.arange(0, BLOCK_SIZE_K)
    x_ptrs = x_ptr + (choices // CHOICES_PER_ROW)[:, None] * K + depth[None, :]
    # Columns past the edge wrap around, which spares a mask. They are not stored.
    weight_ptrs = weights_ptr + (expert * N + columns % N)[None, :] * K + depth[:, None]
    total = tl.full([BLOCK_SIZE_M, BLOCK_SIZE_N], 0.0, tl.float32)
    for start in range(0, K, BLOCK_SIZE_K):
        if EVEN_K:
            x, weights = tl.load(x_ptrs, real[:, None], 0.0), tl.load(weight_ptrs)
        else:
            x = tl.load(x_ptrs, real[:, None] & (depth < K - start)[None, :], 0.0)
            weights = tl.load(weight_ptrs, (depth < K - start)[:, None], 0.0)
        total = tl.dot(x, weights, total)
        x_ptrs += BLOCK_SIZE_K
        weight_ptrs += BLOCK_SIZE_K
    if ROUTED:
        total *= tl.load(routing_ptr + choices, real, 0.0)[:, None]
    out_ptrs = out_ptr + choices[:, None] * N + columns[None, :]
    tl.store(out_ptrs, total.to(out_ptr.dtype.element_ty), real[:, None] & (columns < N)[None, :])


@triton.jit
def swiglu(gate_up_ptr, out_ptr, width, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(gate_up_ptr + 2 * row * width + columns, columns < width, 0.0).to(tl.float32)
    up = tl.load(gate_up_ptr + (2 * row + 1) * width + columns, columns < width, 0.0).to(tl.float32)
    active = gate * tl.sigmoid(gate) * up
    tl.store(out_ptr + row * width + columns, active.to(out_ptr.dtype.element_ty), columns < width)


def route(tokens: int, experts: int, top_k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each token's weights and its distinct experts. As in a trained router, some experts are favourites."""
    generator = torch.Generator().manual_seed(torch.initial_seed())
    popularity = _POPULARITY * torch.randn(experts, generator=generator)
    scores, chosen = (popularity + torch.randn(tokens, experts, generator=generator)).topk(top_k)
    # Renumbered so that expert 0 is chosen: a GPU that holds only the first few always has work to time.
    return scores.softmax(1), ((chosen - chosen[0, 0]) % experts).to(torch.int32)


def inputs(
    device: torch.device,
    tokens: int,
    experts: int,
    top_k: int,
    hidden_size: int,
    expert_size: int,
    expert_shards: int,
    dtype: str,
) -> tuple[Any, ...]:
    def normal(*sizes: int, std: float) -> torch.Tensor:
        return torch.empty(sizes, device=device, dtype=getattr(torch, dtype)).normal_(std=std)

    return (
        normal(tokens, hidden_size, std=1),
        normal(experts, 2 * expert_size, hidden_size, std=hidden_size**-0.5),
        normal(experts, hidden_size, expert_size, std=expert_size**-0.5),
        *(tensor.to(device) for tensor in route(tokens, experts * expert_shards, top_k)),
        expert_shards,
    )


def sorted_gemm(
    kernel: Any, routing: torch.Tensor, chosen: torch.Tensor, experts: int, config: dict[str, Any]
) -> Callable[..., torch.Tensor]:
    """Sorts the choices by expert, and returns a function that runs a kernel like `grouped_gemm` on them."""
    routing, chosen = routing.contiguous(), chosen.contiguous()
    choices, block_rows = chosen.numel(), config["BLOCK_SIZE_M"]
    # The most that any routing needs, so that the host never waits to learn this one's.
    row_blocks = min(choices, (choices + experts * (block_rows - 1)) // block_rows)
    counts = chosen.new_empty(experts)
    rows, expert_ids = chosen.new_full((row_blocks * block_rows,), -1), chosen.new_full((row_blocks,), -1)
    count_choices[(experts,)](chosen, counts, choices, SCAN=_SCAN)
    width = triton.next_power_of_2(experts)
    sort_choices[(experts,)](chosen, counts, rows, expert_ids, choices, block_rows, EXPERTS=width, SCAN=_SCAN)

    def gemm(x: torch.Tensor, weights: torch.Tensor, out: torch.Tensor, **more: Any) -> torch.Tensor:
        _, n, k = weights.shape
        kernel[(row_blocks * triton.cdiv(n, config["BLOCK_SIZE_N"]),)](
            *(x.contiguous(), weights.contiguous(), out, routing, rows, expert_ids, row_blocks, n, k),
            CHOICES_PER_ROW=choices // len(x),
            EVEN_K=k % config["BLOCK_SIZE_K"] == 0,
            **more,
            **config,
        )
        return out

    return gemm


def new_rows(x: torch.Tensor, choices: int, width: int, expert_shards: int) -> torch.Tensor:
    """Nothing writes the rows of choices that another GPU serves."""
    return x.new_zeros(choices, width) if expert_shards > 1 else x.new_empty(choices, width)


def activate(gate_up: torch.Tensor) -> torch.Tensor:
    choices, width = len(gate_up), gate_up.shape[1] // 2
    active = gate_up.new_empty(choices, width)
    swiglu[choices, triton.cdiv(width, _SCAN)](gate_up, active, width, BLOCK=_SCAN)
    return active


def launch(
    x: torch.Tensor,
    gate_up: torch.Tensor,
    down: torch.Tensor,
    routing: torch.Tensor,
    chosen: torch.Tensor,
    expert_shards: int,
    **config: Any,
) -> torch.Tensor:
    gemm = sorted_gemm(grouped_gemm, routing, chosen, len(down), config)
    first, second = (new_rows(x, chosen.numel(), w.shape[1], expert_shards) for w in (gate_up, down))
    active = activate(gemm(x, gate_up, first, ROUTED=False))
    return gemm(active, down, second, ROUTED=True).view(*chosen.shape, -1).sum(1)


def reference(
    x: torch.Tensor,
    gate_up: torch.Tensor,
    down: torch.Tensor,
    routing: torch.Tensor,
    chosen: torch.Tensor,
    expert_shards: int,
) -> torch.Tensor:
    """A loop over the chosen experts."""
    out = torch.zeros_like(x, dtype=torch.promote_types(x.dtype, torch.float32))
    for expert in chosen[chosen < len(down)].unique().tolist():  # type: ignore[no-untyped-call]
        token, rank = torch.where(chosen == expert)
        gate, up = (x[token] @ gate_up[expert].T).to(out.dtype).chunk(2, 1)
        active = (torch.nn.functional.silu(gate) * up).to(x.dtype)
        out.index_add_(0, token, (active @ down[expert].T) * routing[token, rank, None])
    return out.to(x.dtype)


def best(
    x: torch.Tensor,
    gate_up: torch.Tensor,
    down: torch.Tensor,
    routing: torch.Tensor,
    chosen: torch.Tensor,
    expert_shards: int,
) -> torch.Tensor:
    """`grouped_mm` twice. Except for bfloat16 on Hopper or sm_100, it may loop over experts on the host."""
    sorted_experts, order = chosen.flatten().sort()
    experts = torch.arange(len(down), device=x.device, dtype=sorted_experts.dtype)
    ends = torch.searchsorted(sorted_experts, experts, right=True, out_int32=True)
    gate, up = torch.nn.functional.grouped_mm(x[order // chosen.shape[1]], gate_up.mT, offs=ends).chunk(2, 1)
    served = torch.nn.functional.grouped_mm(torch.nn.functional.silu(gate) * up, down.mT, offs=ends)
    if expert_shards > 1:
        served = served.where(sorted_experts[:, None] < len(down), 0)
    by_token = torch.empty_like(served).index_copy_(0, order, served).view(*chosen.shape, -1)
    return torch.bmm(routing[:, None].to(x.dtype), by_token)[:, 0]


def served_experts(tokens: int, experts: int, top_k: int, expert_shards: int, **_: Any) -> list[int]:
    """The expert of each choice that this GPU serves."""
    chosen = route(tokens, experts * expert_shards, top_k)[1]
    return chosen[chosen < experts].tolist()


def flops(hidden_size: int, expert_size: int, **shape: Any) -> int:
    return 6 * len(served_experts(**shape)) * hidden_size * expert_size


def bytes_moved(hidden_size: int, expert_size: int, dtype: str, **shape: Any) -> int:
    vectors = 3 * expert_size * len(set(served_experts(**shape))) + 2 * shape["tokens"]
    return int(vectors * hidden_size * getattr(torch, dtype).itemsize)


KERNEL = Kernel(
    inputs=inputs,
    launch=launch,
    reference=reference,
    space=SPACE,
    shape=SHAPE,
    check_shape={"tokens": 23, "experts": 5, "top_k": 3, "hidden_size": 136, "expert_size": 72},
    default={
        "BLOCK_SIZE_M": 16,
        "BLOCK_SIZE_N": 64,
        "BLOCK_SIZE_K": 64,
        "GROUP_SIZE_M": 1,
        "num_warps": 4,
        "num_stages": 3,
    },
    flops=flops,
    bytes_moved=bytes_moved,
    cpu_shape={"hidden_size": 512, "expert_size": 128},
    best=best,
)
