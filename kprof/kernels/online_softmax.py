"""What the attention kernels share: a softmax over blocks of keys, and flash attention built on it."""

# Triton gives annotations a meaning of its own, so a kernel's other arguments have none.

import math

import torch
import triton
import triton.language as tl


def score_scale(head_size: int) -> float:
    """1 / sqrt(head size), in base 2: the hardware's exponential is `exp2`."""
    return math.log2(math.e) / math.sqrt(head_size)


def padded(head_size: int) -> int:
    """A block is a power of two wide, and `tl.dot` needs at least 16."""
    return max(16, 1 << (head_size - 1).bit_length())


def plain_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, visible: torch.Tensor | None
) -> torch.Tensor:
    """The unfused form that the kernels are compared with."""
    scores = (q / math.sqrt(q.shape[-1])) @ k.mT
    return (scores if visible is None else scores.masked_fill(~visible, -math.inf)).softmax(-1) @ v


@triton.jit
def load_keys(ptrs, present, HEAD_SIZE: tl.constexpr):
    """A block of keys or values. `present` says which exist, and is None where all do."""
    if present is not None:
        block = tl.load(ptrs, present[:, None] & (tl.arange(0, ptrs.shape[1]) < HEAD_SIZE)[None, :], 0.0)
    elif ptrs.shape[1] > HEAD_SIZE:
        block = tl.load(ptrs, (tl.arange(0, ptrs.shape[1]) < HEAD_SIZE)[None, :], 0.0)
    else:
        block = tl.load(ptrs)
    return block


@triton.jit
def attend(
    q, k_ptrs, v_ptrs, present, visible, scale, sums, HEAD_SIZE: tl.constexpr, PRE_LOAD_V: tl.constexpr
):
    """Adds one block of keys to the running `sums`. `visible` is None where each query sees each key."""
    row_max, total, weighted = sums
    k = load_keys(k_ptrs, present, HEAD_SIZE)
    if PRE_LOAD_V:
        v = load_keys(v_ptrs, present, HEAD_SIZE)
    scores = tl.dot(q, tl.trans(k))
    if visible is not None:
        scores = tl.where(visible, scores, float("-inf"))
    # The scale is positive, so it can wait for the subtraction, with which it makes one instruction.
    new_max = tl.maximum(row_max, tl.max(scores, 1) * scale)
    weights = tl.exp2(scores * scale - new_max[:, None])
    decay = tl.exp2(row_max - new_max)
    if not PRE_LOAD_V:
        v = load_keys(v_ptrs, present, HEAD_SIZE)
    weighted = tl.dot(weights.to(v.dtype), v, weighted * decay[:, None])
    return new_max, total * decay + tl.sum(weights, 1), weighted


@triton.jit
def no_keys_yet(BLOCK_M: tl.constexpr, BLOCK_D: tl.constexpr):
    """The running sums: each query's largest score, its total weight, and its weighted values."""
    row_max = tl.full([BLOCK_M], float("-inf"), tl.float32)
    return row_max, tl.full([BLOCK_M], 0.0, tl.float32), tl.full([BLOCK_M, BLOCK_D], 0.0, tl.float32)


@triton.jit
def attend_in_order(
    q,
    k_ptr,
    v_ptr,
    first_row,
    count,
    scale,
    sums,
    STRIDE: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    CAUSAL: tl.constexpr,
    WHOLE_BLOCKS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    PRE_LOAD_V: tl.constexpr,
):
    """Adds `count` keys that lie STRIDE apart. Only blocks on the diagonal or at the end pay for a mask."""
    offsets = tl.arange(0, BLOCK_N)[:, None] * STRIDE + tl.arange(0, q.shape[1])[None, :]
    unmasked = (first_row if CAUSAL else count) // BLOCK_N * BLOCK_N
    # The loops carry no pointer: for AMD, Triton 3.6 cannot compile one that passes from loop to loop.
    for start in range(0, unmasked, BLOCK_N):
        at = tl.cast(start, tl.int64) * STRIDE
        k_ptrs, v_ptrs = k_ptr + at + offsets, v_ptr + at + offsets
        sums = attend(q, k_ptrs, v_ptrs, None, None, scale, sums, HEAD_SIZE, PRE_LOAD_V)
    if CAUSAL or not WHOLE_BLOCKS:
        rows = first_row + tl.arange(0, q.shape[0])
        for start in range(unmasked, tl.minimum(first_row + q.shape[0], count) if CAUSAL else count, BLOCK_N):
            keys = start + tl.arange(0, BLOCK_N)
            visible = keys[None, :] <= rows[:, None] if CAUSAL else keys[None, :] < count
            at = tl.cast(start, tl.int64) * STRIDE
            k_ptrs, v_ptrs = k_ptr + at + offsets, v_ptr + at + offsets
            sums = attend(q, k_ptrs, v_ptrs, keys < count, visible, scale, sums, HEAD_SIZE, PRE_LOAD_V)
    return sums


@triton.jit
def head_start(head, tokens, HEADS_PER_ROW: tl.constexpr):
    return head // HEADS_PER_ROW * tokens * HEADS_PER_ROW + head % HEADS_PER_ROW


@triton.jit
def attention(
    q_ptr,
    k_ptr,
    v_ptr,
    out_ptr,
    tokens,
    kv_tokens,
    scale,
    HEADS_PER_ROW: tl.constexpr,
    GROUP: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    BLOCK_D: tl.constexpr,
    CAUSAL: tl.constexpr,
    WHOLE_BLOCKS: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    PRE_LOAD_V: tl.constexpr,
):
    """One block of one head's queries. A token's row has HEADS_PER_ROW heads, and GROUP share a KV head."""
    STRIDE: tl.constexpr = HEADS_PER_ROW * HEAD_SIZE
    if kv_tokens is None:
        kv_tokens = tokens
    # CUDA allows only 65,535 programs along a grid's second axis, so the first has the heads too.
    row_blocks = tl.cdiv(tokens, BLOCK_M)
    head = (tl.program_id(0) // row_blocks).to(tl.int64)  # Counted over the whole batch.
    q_start = head_start(head, tokens, HEADS_PER_ROW) * HEAD_SIZE
    kv_start = head_start(head // GROUP, kv_tokens, HEADS_PER_ROW) * HEAD_SIZE
    q_ptr, k_ptr, v_ptr, out_ptr = q_ptr + q_start, k_ptr + kv_start, v_ptr + kv_start, out_ptr + q_start
    # The last rows see the most keys. They start first, so that the launch does not end on a long program.
    first_row = (row_blocks - 1 - tl.program_id(0) % row_blocks) * BLOCK_M
    rows = first_row + tl.arange(0, BLOCK_M)
    dims = tl.arange(0, BLOCK_D)
    # One head's tokens can span more than 2**31 elements, so only the offsets within a block are 32-bit.
    before = first_row.to(tl.int64) * STRIDE
    q_ptr, out_ptr = q_ptr + before, out_ptr + before
    q_offsets = tl.arange(0, BLOCK_M)[:, None] * STRIDE + dims[None, :]
    q_mask = (rows < tokens)[:, None] & (dims < HEAD_SIZE)[None, :]
    q = tl.load(q_ptr + q_offsets, q_mask, 0.0)
    sums = no_keys_yet(BLOCK_M, BLOCK_D)
    _, total, weighted = attend_in_order(
        q,
        k_ptr,
        v_ptr,
        first_row,
        kv_tokens,
        scale,
        sums,
        STRIDE,
        HEAD_SIZE,
        CAUSAL,
        WHOLE_BLOCKS,
        BLOCK_N,
        PRE_LOAD_V,
    )
    tl.store(out_ptr + q_offsets, (weighted / total[:, None]).to(out_ptr.dtype.element_ty), q_mask)
