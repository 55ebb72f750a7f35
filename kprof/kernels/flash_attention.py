"""Flash attention's forward pass: causal or not, with grouped KV heads."""

from typing import Any

import torch
import triton

from kprof.kernels.kernel import Kernel
from kprof.kernels.online_softmax import attention, padded, plain_attention, score_scale

SPACE: dict[str, list[Any]] = {
    "BLOCK_M": [16, 32, 64, 128, 256],
    "BLOCK_N": [16, 32, 64, 128],
    "num_warps": [2, 4, 8],
    "num_stages": [1, 2, 3, 4],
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
    attention[(triton.cdiv(tokens, config["BLOCK_M"]) * batch * heads,)](
        *(each.contiguous() for each in (q, k, v)),
        out,
        tokens,
        None,
        score_scale(head_size),
        HEADS_PER_ROW=1,
        GROUP=heads // k.shape[1],
        HEAD_SIZE=head_size,
        BLOCK_D=padded(head_size),
        CAUSAL=causal,
        WHOLE_BLOCKS=tokens % config["BLOCK_N"] == 0,
        **config,
    )
    return out


def reference(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    """`scaled_dot_product_attention`."""
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)


def unfused(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    """Matmul, mask, softmax, matmul: every score goes through memory."""
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    visible = torch.ones(q.shape[2], q.shape[2], dtype=torch.bool, device=q.device).tril() if causal else None
    return plain_attention(q, k, v, visible)


def mlx(q: Any, k: Any, v: Any, causal: bool) -> Any:
    """`mx.fast.scaled_dot_product_attention`."""
    import mlx.core as mx

    mask = "causal" if causal else None
    return mx.fast.scaled_dot_product_attention(q, k, v, scale=q.shape[-1] ** -0.5, mask=mask)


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
    cpu_shape={"tokens": 128},
    unfused=unfused,
    best=reference,
    mlx=mlx,
)
