"""Prefill behind a cached prefix: new tokens attend to a paged KV cache, and causally to each other."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import _disable_current_modes

from kprof.kernels.kernel import Kernel
from kprof.kernels.online_softmax import (
    attend,
    attend_in_order,
    no_keys_yet,
    padded,
    plain_attention,
    score_scale,
)

SPACE = {
    "BLOCK_M": [16, 32, 64, 128],
    "BLOCK_N": [32, 64, 128],
    "num_warps": [2, 4, 8],
    "num_stages": [1, 2, 3, 4],
}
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
def cache_offsets(
    pages_ptr, keys, present, STRIDE: tl.constexpr, PAGE_SIZE: tl.constexpr, BLOCK_D: tl.constexpr
):
    slots = tl.load(pages_ptr + keys // PAGE_SIZE, present).to(tl.int64) * PAGE_SIZE + keys % PAGE_SIZE
    return slots[:, None] * STRIDE + tl.arange(0, BLOCK_D)[None, :]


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
    STRIDE: tl.constexpr = KV_HEADS * HEAD_SIZE
    # The last rows see the most keys, and start first.
    first_row = (tl.num_programs(0) - 1 - tl.program_id(0)) * BLOCK_M
    head, sequence = tl.program_id(1), tl.program_id(2)
    first_token = tl.load(starts_ptr + sequence)
    new = tl.load(starts_ptr + sequence + 1) - first_token
    if first_row >= new:
        return
    cached = tl.load(cached_ptr + sequence)
    pages_ptr += sequence * pages_per_sequence
    kv_start = head // (HEADS // KV_HEADS) * HEAD_SIZE
    k_cache_ptr, v_cache_ptr = k_cache_ptr + kv_start, v_cache_ptr + kv_start

    rows = first_row + tl.arange(0, BLOCK_M)
    dims = tl.arange(0, BLOCK_D)
    q_offsets = ((first_token + rows).to(tl.int64)[:, None] * HEADS + head) * HEAD_SIZE + dims[None, :]
    q_mask = (rows < new)[:, None] & (dims < HEAD_SIZE)[None, :]
    q = tl.load(q_ptr + q_offsets, q_mask, 0.0)

    sums = no_keys_yet(BLOCK_M, BLOCK_D)
    unmasked = cached // BLOCK_N * BLOCK_N
    for start in range(0, unmasked, BLOCK_N):
        at = cache_offsets(pages_ptr, start + tl.arange(0, BLOCK_N), None, STRIDE, PAGE_SIZE, BLOCK_D)
        sums = attend(q, k_cache_ptr + at, v_cache_ptr + at, None, None, scale, sums, HEAD_SIZE, False)
    if unmasked < cached:
        keys = unmasked + tl.arange(0, BLOCK_N)
        present = keys < cached
        at = cache_offsets(pages_ptr, keys, present, STRIDE, PAGE_SIZE, BLOCK_D)
        sums = attend(
            q, k_cache_ptr + at, v_cache_ptr + at, present, present[None, :], scale, sums, HEAD_SIZE, False
        )
    own = first_token.to(tl.int64) * STRIDE + kv_start
    _, total, weighted = attend_in_order(
        q,
        k_ptr + own,
        v_ptr + own,
        first_row,
        new,
        scale,
        sums,
        STRIDE,
        HEAD_SIZE,
        True,
        False,
        BLOCK_N,
        False,
    )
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


def launch(*arguments: Any, **config: Any) -> torch.Tensor:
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
        **config,
    )
    return out


def reference(*arguments: Any) -> torch.Tensor:
    return _gathered(partial(_with_a_mask, scaled_dot_product_attention), *arguments)


def unfused(*arguments: Any) -> torch.Tensor:
    """Gathers each sequence's pages, then matmul, mask, softmax, matmul."""
    return _gathered(partial(_with_a_mask, plain_attention), *arguments)


def best(*arguments: Any) -> torch.Tensor:
    """Gathers each sequence's pages, then `scaled_dot_product_attention` with `causal_lower_right`."""
    from torch.nn.attention.bias import causal_lower_right  # It loads Dynamo, which a sweep does not need.

    def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        # A mask in a tensor would rule out the flash kernel, and hidden blocks would not be skipped.
        with _disable_current_modes():  # torch cannot make one under a dispatch mode, such as the checker's.
            causal = causal_lower_right(q.shape[2], k.shape[2])
        return scaled_dot_product_attention(q, k, v, causal, enable_gqa=True)

    return _gathered(attention, *arguments)


def _with_a_mask(
    attention: Callable[..., torch.Tensor], q: torch.Tensor, k: torch.Tensor, v: torch.Tensor
) -> torch.Tensor:
    new, keys = q.shape[2], k.shape[2]
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    return attention(q, k, v, torch.ones(new, keys, dtype=torch.bool, device=q.device).tril(keys - new))


def _gathered(attention: Callable[..., torch.Tensor], *arguments: Any) -> torch.Tensor:
    q, k, v, k_cache, v_cache, pages, _, _, lengths = arguments
    outputs, start = [], 0
    for table, (new, cached) in zip(pages, lengths, strict=True):
        own = slice(start, start := start + new)
        keys, values = (
            torch.cat([cache[table].flatten(0, 1)[:cached], fresh[own]]).transpose(0, 1)[None]
            for cache, fresh in ((k_cache, k), (v_cache, v))
        )
        outputs.append(attention(q[own].transpose(0, 1)[None], keys, values)[0].transpose(0, 1))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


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
    default={"BLOCK_M": 64, "BLOCK_N": 64, "num_warps": 4, "num_stages": 2},
    flops=flops,
    bytes_moved=bytes_moved,
    cpu_shape={"tokens": 256, "context": 512},
    unfused=unfused,
    best=best,
)
