"""Flash attention's forward pass: causal or not, with grouped KV heads."""

# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

from typing import Any

import torch
import triton
import triton.language as tl

from kprof.kernels.kernel import Kernel
from kprof.kernels.online_softmax import absorb, padded, score_scale

SPACE: dict[str, list[Any]] = {
    "BLOCK_M": [16, 32, 64, 128, 256],
    "BLOCK_N": [16, 32, 64, 128],
    "num_warps": [2, 4, 8],
    "num_stages": [1, 2],
    "PRE_LOAD_V": [False, True],
}
SHAPE = {
    "batch": 1,
    "tokens": 4096,
    "heads": 32,
    "kv_heads": 8,
    "head_size": 128,
    "causal": True,
    "dtype": "float16",
}


@triton.jit
def flash_attention(
    q_ptr,
    k_ptr,
    v_ptr,
    out_ptr,
    tokens,
    scale,
    GROUP: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    BLOCK_D: tl.constexpr,
    CAUSAL: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    PRE_LOAD_V: tl.constexpr,
):
    first_row = tl.program_id(0) * BLOCK_M
    head = tl.program_id(1).to(tl.int64)  # Counted over the whole batch.
    q_ptr += head * tokens * HEAD_SIZE
    out_ptr += head * tokens * HEAD_SIZE
    k_ptr += head // GROUP * tokens * HEAD_SIZE
    v_ptr += head // GROUP * tokens * HEAD_SIZE

    rows = first_row + tl.arange(0, BLOCK_M)
    dims = tl.arange(0, BLOCK_D)
    in_head = dims < HEAD_SIZE
    q_offsets = rows[:, None] * HEAD_SIZE + dims[None, :]
    q_mask = (rows < tokens)[:, None] & in_head[None, :]
    q = tl.load(q_ptr + q_offsets, q_mask, 0.0)

    peak = tl.full([BLOCK_M], float("-inf"), tl.float32)
    total = tl.full([BLOCK_M], 0.0, tl.float32)
    weighted = tl.full([BLOCK_M, BLOCK_D], 0.0, tl.float32)
    end = tl.minimum(first_row + BLOCK_M, tokens) if CAUSAL else tokens
    for start in range(0, end, BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        offsets = keys[:, None] * HEAD_SIZE + dims[None, :]
        mask = (keys < tokens)[:, None] & in_head[None, :]
        k = tl.load(k_ptr + offsets, mask, 0.0)
        if PRE_LOAD_V:
            v = tl.load(v_ptr + offsets, mask, 0.0)
        visible = keys[None, :] <= rows[:, None] if CAUSAL else keys[None, :] < tokens
        scores = tl.where(visible, tl.dot(q, tl.trans(k)) * scale, float("-inf"))
        weights, peak, total, weighted = absorb(scores, peak, total, weighted)
        if not PRE_LOAD_V:
            v = tl.load(v_ptr + offsets, mask, 0.0)
        weighted = tl.dot(weights.to(v.dtype), v, weighted)
    tl.store(out_ptr + q_offsets, (weighted / total[:, None]).to(out_ptr.dtype.element_ty), q_mask)


def inputs(
    device: torch.device,
    batch: int,
    tokens: int,
    heads: int,
    kv_heads: int,
    head_size: int,
    causal: bool,
    dtype: str,
) -> tuple[Any, ...]:
    q, k, v = (
        torch.randn(batch, count, tokens, head_size, device=device, dtype=getattr(torch, dtype))
        for count in (heads, kv_heads, kv_heads)
    )
    return q, k, v, bool(causal)


def launch(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, **config: Any) -> torch.Tensor:
    batch, heads, tokens, head_size = q.shape
    out = q.new_empty(q.shape)
    flash_attention[triton.cdiv(tokens, config["BLOCK_M"]), batch * heads](
        q,
        k,
        v,
        out,
        tokens,
        score_scale(head_size),
        GROUP=heads // k.shape[1],
        HEAD_SIZE=head_size,
        BLOCK_D=padded(head_size),
        CAUSAL=causal,
        **config,
    )
    return out


def reference(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)


def flops(batch: int, tokens: int, heads: int, head_size: int, causal: bool, **_: Any) -> int:
    pairs = tokens * (tokens + 1) // 2 if causal else tokens * tokens
    return 4 * batch * heads * pairs * head_size


def bytes_moved(
    batch: int, tokens: int, heads: int, kv_heads: int, head_size: int, dtype: str, **_: Any
) -> int:
    return 2 * batch * (heads + kv_heads) * tokens * head_size * int(getattr(torch, dtype).itemsize)


KERNEL = Kernel(
    inputs=inputs,
    launch=launch,
    reference=reference,
    space=SPACE,
    shape=SHAPE,
    check_shape={"batch": 1, "tokens": 139, "heads": 4, "kv_heads": 2},
    default={"BLOCK_M": 64, "BLOCK_N": 64, "num_warps": 4, "num_stages": 2, "PRE_LOAD_V": False},
    flops=flops,
    bytes_moved=bytes_moved,
)
