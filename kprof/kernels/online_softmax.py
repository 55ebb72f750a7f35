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
def update_softmax(scores, row_max, total, weighted):
    """Returns the block's weights, and the running sums rescaled to the new maximum."""
    new_max = tl.maximum(row_max, tl.max(scores, 1))
    weights = tl.exp2(scores - new_max[:, None])
    decay = tl.exp2(row_max - new_max)
    return weights, new_max, total * decay + tl.sum(weights, 1), weighted * decay[:, None]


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
    ALL_VISIBLE: tl.constexpr,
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
    first_row = tl.program_id(0) % row_blocks * BLOCK_M
    rows = first_row + tl.arange(0, BLOCK_M)
    dims = tl.arange(0, BLOCK_D)
    in_head = dims < HEAD_SIZE
    # One head's tokens can span more than 2**31 elements, so only the offsets within a block are 32-bit.
    before = first_row.to(tl.int64) * STRIDE
    q_ptr, out_ptr = q_ptr + before, out_ptr + before
    q_offsets = tl.arange(0, BLOCK_M)[:, None] * STRIDE + dims[None, :]
    offsets = tl.arange(0, BLOCK_N)[:, None] * STRIDE + dims[None, :]
    q_mask = (rows < tokens)[:, None] & in_head[None, :]
    q = tl.load(q_ptr + q_offsets, q_mask, 0.0)

    row_max = tl.full([BLOCK_M], float("-inf"), tl.float32)
    total = tl.full([BLOCK_M], 0.0, tl.float32)
    weighted = tl.full([BLOCK_M, BLOCK_D], 0.0, tl.float32)
    end = tl.minimum(first_row + BLOCK_M, kv_tokens) if CAUSAL else kv_tokens
    for start in range(0, end, BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        mask = (keys < kv_tokens)[:, None] & in_head[None, :]
        k = tl.load(k_ptr + offsets, mask, 0.0)
        if PRE_LOAD_V:
            v = tl.load(v_ptr + offsets, mask, 0.0)
        scores = tl.dot(q, tl.trans(k)) * scale
        if not ALL_VISIBLE:
            visible = keys[None, :] <= rows[:, None] if CAUSAL else keys[None, :] < kv_tokens
            scores = tl.where(visible, scores, float("-inf"))
        weights, row_max, total, weighted = update_softmax(scores, row_max, total, weighted)
        if not PRE_LOAD_V:
            v = tl.load(v_ptr + offsets, mask, 0.0)
        weighted = tl.dot(weights.to(v.dtype), v, weighted)
        k_ptr += BLOCK_N * STRIDE
        v_ptr += BLOCK_N * STRIDE
    tl.store(out_ptr + q_offsets, (weighted / total[:, None]).to(out_ptr.dtype.element_ty), q_mask)
