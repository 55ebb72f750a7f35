"""Prefill behind a cached prefix: new tokens attend to a paged KV cache, and causally to each other."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

from kprof.kernels.kernel import Kernel
from kprof.kernels.online_softmax import padded, plain_attention, score_scale, update_softmax

SPACE = {"BLOCK_M": [16, 32, 64, 128], "num_warps": [2, 4, 8]}
# `tokens` (new) and `context` (cached) are the longest sequence's. The others of a batch are evenly shorter.
SHAPE = {
    "batch": 1,
    "tokens": 4096,
    "context": 4096,
    "heads": 28,
    "kv_heads": 4,
    "head_size": 128,
    "page_size": 16,
    "dtype": "float16",
}

Lengths = list[tuple[int, int]]  # New and cached tokens of each sequence.


@triton.jit
def prefix_prefill(
    q_ptr,
    k_ptr,
    v_ptr,
    k_cache_ptr,
    v_cache_ptr,
    pages_ptr,
    starts_ptr,
    cached_ptr,
    out_ptr,
    pages_per_sequence,
    scale,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    PAGE_SIZE: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    first_row, head, sequence = tl.program_id(0) * BLOCK_M, tl.program_id(1), tl.program_id(2)
    first_token = tl.load(starts_ptr + sequence)
    new = tl.load(starts_ptr + sequence + 1) - first_token
    if first_row >= new:
        return
    cached = tl.load(cached_ptr + sequence)
    kv_head = head // (HEADS // KV_HEADS)

    rows = first_row + tl.arange(0, BLOCK_M)
    dims = tl.arange(0, BLOCK_D)
    in_head = dims < HEAD_SIZE
    q_offsets = ((first_token + rows).to(tl.int64)[:, None] * HEADS + head) * HEAD_SIZE + dims[None, :]
    q_mask = (rows < new)[:, None] & in_head[None, :]
    q = tl.load(q_ptr + q_offsets, q_mask, 0.0)

    row_max = tl.full([BLOCK_M], float("-inf"), tl.float32)
    total = tl.full([BLOCK_M], 0.0, tl.float32)
    weighted = tl.full([BLOCK_M, BLOCK_D], 0.0, tl.float32)
    for start in range(0, cached, BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        page = tl.load(pages_ptr + sequence * pages_per_sequence + keys // PAGE_SIZE, keys < cached, 0)
        slots = page.to(tl.int64) * PAGE_SIZE + keys % PAGE_SIZE
        offsets = (slots[:, None] * KV_HEADS + kv_head) * HEAD_SIZE + dims[None, :]
        mask = (keys < cached)[:, None] & in_head[None, :]
        scores = tl.dot(q, tl.trans(tl.load(k_cache_ptr + offsets, mask, 0.0))) * scale
        scores = tl.where(keys[None, :] < cached, scores, float("-inf"))
        weights, row_max, total, weighted = update_softmax(scores, row_max, total, weighted)
        weighted = tl.dot(weights.to(q.dtype), tl.load(v_cache_ptr + offsets, mask, 0.0), weighted)
    for start in range(0, tl.minimum(first_row + BLOCK_M, new), BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        slots = (first_token + keys).to(tl.int64)
        offsets = (slots[:, None] * KV_HEADS + kv_head) * HEAD_SIZE + dims[None, :]
        mask = (keys < new)[:, None] & in_head[None, :]
        scores = tl.dot(q, tl.trans(tl.load(k_ptr + offsets, mask, 0.0))) * scale
        scores = tl.where(keys[None, :] <= rows[:, None], scores, float("-inf"))
        weights, row_max, total, weighted = update_softmax(scores, row_max, total, weighted)
        weighted = tl.dot(weights.to(q.dtype), tl.load(v_ptr + offsets, mask, 0.0), weighted)
    tl.store(out_ptr + q_offsets, (weighted / total[:, None]).to(out_ptr.dtype.element_ty), q_mask)


def _lengths(batch: int, tokens: int, context: int) -> Lengths:
    return [(max(1, tokens * share // batch), context * share // batch) for share in range(batch, 0, -1)]


def inputs(
    device: torch.device,
    batch: int,
    tokens: int,
    context: int,
    heads: int,
    kv_heads: int,
    head_size: int,
    page_size: int,
    dtype: str,
) -> tuple[Any, ...]:
    def random(*sizes: int) -> torch.Tensor:
        return torch.randn(*sizes, head_size, device=device, dtype=getattr(torch, dtype))

    lengths = _lengths(batch, tokens, context)
    starts = [0, *itertools.accumulate(new for new, _ in lengths)]
    page_count = batch * max(1, triton.cdiv(context, page_size))
    return (
        *(random(starts[-1], count) for count in (heads, kv_heads, kv_heads)),
        *(random(page_count, page_size, kv_heads) for _ in "kv"),
        # Scattered, as in a cache that has been in use.
        torch.randperm(page_count, dtype=torch.int32).view(batch, -1).to(device),
        torch.tensor(starts, dtype=torch.int32, device=device),
        torch.tensor([cached for _, cached in lengths], dtype=torch.int32, device=device),
        lengths,
    )


def launch(*arguments: Any, BLOCK_N: int = 64, num_stages: int = 1, **config: Any) -> torch.Tensor:
    *tensors, lengths = arguments
    q, _, _, k_cache, _, pages, _, _ = tensors
    _, heads, head_size = q.shape
    out: torch.Tensor = q.new_empty(q.shape)
    longest = max(new for new, _ in lengths)
    prefix_prefill[triton.cdiv(longest, config["BLOCK_M"]), heads, len(lengths)](
        *(each.contiguous() for each in tensors),
        out,
        pages.shape[1],
        score_scale(head_size),
        HEADS=heads,
        KV_HEADS=k_cache.shape[2],
        HEAD_SIZE=head_size,
        PAGE_SIZE=k_cache.shape[1],
        BLOCK_D=padded(head_size),
        BLOCK_N=BLOCK_N,
        num_stages=num_stages,
        **config,
    )
    return out


def reference(*arguments: Any) -> torch.Tensor:
    """Gathers each sequence's pages, then `scaled_dot_product_attention`."""
    return _gathered(torch.nn.functional.scaled_dot_product_attention, *arguments)


def unfused(*arguments: Any) -> torch.Tensor:
    """Gathers each sequence's pages, then matmul, mask, softmax, matmul."""
    return _gathered(plain_attention, *arguments)


def _gathered(attention: Callable[..., torch.Tensor], *arguments: Any) -> torch.Tensor:
    q, k, v, k_cache, v_cache, pages, _, _, lengths = arguments
    outputs, start = [], 0
    for table, (new, cached) in zip(pages, lengths, strict=True):
        own = slice(start, start := start + new)
        keys, values = (
            torch.cat([cache[table].flatten(0, 1)[:cached], fresh[own]])
            .repeat_interleave(q.shape[1] // k.shape[1], 1)
            .transpose(0, 1)[None]
            for cache, fresh in ((k_cache, k), (v_cache, v))
        )
        visible = torch.ones(new, cached + new, dtype=torch.bool, device=q.device).tril(cached)
        attended = attention(q[own].transpose(0, 1)[None], keys, values, visible)
        outputs.append(attended[0].transpose(0, 1))
    return torch.cat(outputs)


def flops(batch: int, tokens: int, context: int, heads: int, head_size: int, **_: Any) -> int:
    pairs = sum(new * cached + new * (new + 1) // 2 for new, cached in _lengths(batch, tokens, context))
    return 4 * heads * pairs * head_size


def bytes_moved(
    batch: int, tokens: int, context: int, heads: int, kv_heads: int, head_size: int, dtype: str, **_: Any
) -> int:
    vectors = sum(new * heads + (new + cached) * kv_heads for new, cached in _lengths(batch, tokens, context))
    return 2 * vectors * head_size * int(getattr(torch, dtype).itemsize)


KERNEL = Kernel(
    inputs=inputs,
    launch=launch,
    reference=reference,
    space=SPACE,
    shape=SHAPE,
    check_shape={"batch": 2, "tokens": 139, "context": 75, "heads": 4, "kv_heads": 2},
    default={"BLOCK_M": 64, "num_warps": 4},
    flops=flops,
    bytes_moved=bytes_moved,
    cpu_shape={"tokens": 256, "context": 512},
    unfused=unfused,
    best=reference,
)
