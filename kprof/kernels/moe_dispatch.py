"""From a router's logits: the top k experts' renormalised weights, their indices, and every probability."""

from typing import Any

import torch
import triton
import triton.language as tl

from kprof.kernels.kernel import Kernel

# A program takes as many whole tokens as make BLOCK_SIZE logits, and at least one.
SPACE = {"BLOCK_SIZE": [128, 256, 512, 1024, 2048, 4096], "num_warps": [1, 2, 4, 8]}
SHAPE = {"batch": 32, "tokens": 512, "experts": 8, "top_k": 2, "dtype": "float16"}

Choice = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


@triton.jit
def moe_dispatch(
    logits_ptr,
    weights_ptr,
    indices_ptr,
    probabilities_ptr,
    count,
    EXPERTS: tl.constexpr,
    TOP_K: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK_E: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    experts, ranks = tl.arange(0, BLOCK_E)[None, :], tl.arange(0, BLOCK_K)[None, :]
    offsets, inside = rows * EXPERTS + experts, (rows < count) & (experts < EXPERTS)
    free = tl.broadcast_to(experts < EXPERTS, (ROWS, BLOCK_E))
    logits = tl.where(free, tl.load(logits_ptr + offsets, inside, 0.0).to(tl.float32), float("-inf"))
    row_max = tl.max(logits, 1)[:, None]
    odds = tl.exp(logits - row_max)
    probabilities = odds * (1 / tl.sum(odds, 1))[:, None]
    tl.store(probabilities_ptr + offsets, probabilities.to(probabilities_ptr.dtype.element_ty), inside)

    # Chosen by logit, which no rounding has touched. Among equals, the lowest index comes first.
    weights, indices = tl.full([ROWS, BLOCK_K], 0.0, tl.float32), tl.full([ROWS, BLOCK_K], 0, tl.int32)
    for rank in tl.static_range(TOP_K):
        top = tl.max(tl.where(free, logits, float("-inf")), 1)[:, None]
        # "Not below" holds for NaN too, so an index is always that of a real expert.
        index = tl.min(tl.where(free & ~(logits < top), experts, BLOCK_E), 1)[:, None]
        free &= experts != index
        weights = tl.where(ranks == rank, tl.exp(top - row_max), weights)
        indices = tl.where(ranks == rank, index, indices)
    weights *= (1 / tl.sum(weights, 1))[:, None]
    chosen, wanted = rows * TOP_K + ranks, (rows < count) & (ranks < TOP_K)
    tl.store(weights_ptr + chosen, weights.to(weights_ptr.dtype.element_ty), wanted)
    tl.store(indices_ptr + chosen, indices.to(tl.int64), wanted)


def inputs(
    device: torch.device, batch: int, tokens: int, experts: int, top_k: int, dtype: str
) -> tuple[Any, ...]:
    logits = torch.randn(batch, tokens, experts, device=device, dtype=getattr(torch, dtype))
    # So that every check meets ties. Adding 0 leaves no -0, which a sort by bits would put after 0.
    logits.view(-1, experts)[1:5].round_().add_(0)
    return logits, top_k


def launch(logits: torch.Tensor, top_k: int, **config: Any) -> Choice:
    *leading, experts = logits.shape
    weights, probabilities = logits.new_empty(*leading, top_k), logits.new_empty(logits.shape)
    indices = logits.new_empty(*leading, top_k, dtype=torch.int64)
    count, width = logits.numel() // experts, triton.next_power_of_2(experts)
    rows = max(1, config.pop("BLOCK_SIZE") // width)
    moe_dispatch[(triton.cdiv(count, rows),)](
        *(logits.contiguous(), weights, indices, probabilities, count),
        EXPERTS=experts,
        TOP_K=top_k,
        ROWS=rows,
        BLOCK_E=width,
        BLOCK_K=triton.next_power_of_2(top_k),
        **config,
    )
    return weights, indices, probabilities


def reference(logits: torch.Tensor, top_k: int) -> Choice:
    """Breaks ties as the Triton kernel does."""
    ordered, indices = logits.sort(dim=-1, descending=True, stable=True)
    return ordered[..., :top_k].softmax(-1), indices[..., :top_k], logits.softmax(-1)


def unfused(logits: torch.Tensor, top_k: int) -> Choice:
    """Softmax, top k, sum, divide."""
    probabilities = logits.softmax(-1)
    weights, indices = probabilities.topk(top_k)
    return weights / weights.sum(-1, keepdim=True), indices, probabilities


def best(logits: torch.Tensor, top_k: int) -> Choice:
    """Top k of the logits and a softmax over those, in place of the sum and the division."""
    top, indices = logits.topk(top_k)
    return top.softmax(-1), indices, logits.softmax(-1)


def mlx(logits: Any, top_k: int) -> tuple[Any, Any, Any]:
    """`mx.argsort`, and a softmax over the top k."""
    import mlx.core as mx

    indices = mx.argsort(-logits, axis=-1)[..., :top_k]
    weights = mx.softmax(mx.take_along_axis(logits, indices, axis=-1), axis=-1, precise=True)
    return weights, indices, mx.softmax(logits, axis=-1, precise=True)


def comparable(choice: Choice, logits: torch.Tensor, top_k: int) -> Choice:
    """An index stands for its expert's true probability, so any of several equal experts is right.

    One that is no expert's, or that a token has twice, stands for NaN.
    """
    weights, indices, probabilities = choice
    indices = indices.to(logits.device, torch.int64)
    real = indices.clamp(0, logits.shape[-1] - 1)
    once = (indices[..., :, None] == indices[..., None, :]).sum(-1) == 1
    probability = logits.float().softmax(-1).gather(-1, real).where(once & (indices == real), torch.nan)
    return weights, probability.to(weights.dtype), probabilities


def flops(batch: int, tokens: int, experts: int, top_k: int, **_: Any) -> int:
    """Five for each logit's softmax, a comparison with each for every rank, and the renormalising."""
    return batch * tokens * ((5 + top_k) * experts + 2 * top_k)


def bytes_moved(batch: int, tokens: int, experts: int, top_k: int, dtype: str) -> int:
    return batch * tokens * ((2 * experts + top_k) * int(getattr(torch, dtype).itemsize) + 8 * top_k)


KERNEL = Kernel(
    inputs=inputs,
    launch=launch,
    reference=reference,
    space=SPACE,
    shape=SHAPE,
    check_shape={"batch": 3, "tokens": 47},
    default={"BLOCK_SIZE": 512, "num_warps": 2},
    flops=flops,
    bytes_moved=bytes_moved,
    unfused=unfused,
    best=best,
    mlx=mlx,
    comparable=comparable,
)
