"""Queries from one encoder attend to the keys and values of another, whose length may differ."""

import math
from typing import Any

import torch
import triton

from kprof.kernels.kernel import Kernel
from kprof.kernels.online_softmax import attention, padded

SPACE: dict[str, list[Any]] = {
    "BLOCK_M": [32, 64, 128, 256],
    "BLOCK_N": [32, 64, 128],
    "num_warps": [2, 4, 8],
    "num_stages": [1, 2, 3],
    "PRE_LOAD_V": [False, True],
}
# `tokens` are the queries. The heads share `hidden_size`, and `auto` scales by 1 / sqrt(one head's share).
SHAPE = {
    "batch": 32,
    "tokens": 512,
    "kv_tokens": 512,
    "hidden_size": 256,
    "heads": 8,
    "scale": "auto",
    "dtype": "float16",
}


def inputs(
    device: torch.device,
    batch: int,
    tokens: int,
    kv_tokens: int,
    hidden_size: int,
    heads: int,
    scale: float | str,
    dtype: str,
) -> tuple[Any, ...]:
    q, k, v = (
        torch.randn(batch, length, hidden_size, device=device, dtype=getattr(torch, dtype))
        for length in (tokens, kv_tokens, kv_tokens)
    )
    return q, k, v, heads, math.sqrt(heads / hidden_size) if scale == "auto" else float(scale)


def launch(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, heads: int, scale: float, **config: Any
) -> torch.Tensor:
    (batch, tokens, hidden_size), kv_tokens = q.shape, k.shape[1]
    out = q.new_empty(q.shape)
    attention[(triton.cdiv(tokens, config["BLOCK_M"]) * batch * heads,)](
        *(each.contiguous() for each in (q, k, v)),
        *(out, tokens, kv_tokens, scale * math.log2(math.e)),
        HEADS_PER_ROW=heads,  # They are read where the encoders left them.
        GROUP=1,
        HEAD_SIZE=hidden_size // heads,
        BLOCK_D=padded(hidden_size // heads),
        CAUSAL=False,
        WHOLE_BLOCKS=kv_tokens % config["BLOCK_N"] == 0,
        **config,
    )
    return out


def reference(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, heads: int, scale: float) -> torch.Tensor:
    """`scaled_dot_product_attention`."""
    q, k, v = (torch.unflatten(each, 2, (heads, -1)).transpose(1, 2) for each in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=scale).transpose(1, 2).flatten(2)


def unfused(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, heads: int, scale: float) -> torch.Tensor:
    """Scale, matmul, softmax, matmul: every score goes through memory."""
    q, k, v = (torch.unflatten(each, 2, (heads, -1)).transpose(1, 2) for each in (q, k, v))
    return (((q * scale) @ k.mT).softmax(-1) @ v).transpose(1, 2).flatten(2)


def mlx(q: Any, k: Any, v: Any, heads: int, scale: float) -> Any:
    """`mx.fast.scaled_dot_product_attention`."""
    import mlx.core as mx

    split = (each.reshape(*each.shape[:2], heads, -1).swapaxes(1, 2) for each in (q, k, v))
    return mx.fast.scaled_dot_product_attention(*split, scale=scale).swapaxes(1, 2).reshape(q.shape)


def flops(batch: int, tokens: int, kv_tokens: int, hidden_size: int, **_: Any) -> int:
    return 4 * batch * tokens * kv_tokens * hidden_size


def bytes_moved(batch: int, tokens: int, kv_tokens: int, hidden_size: int, dtype: str, **_: Any) -> int:
    return 2 * batch * (tokens + kv_tokens) * hidden_size * int(getattr(torch, dtype).itemsize)


KERNEL = Kernel(
    inputs=inputs,
    launch=launch,
    reference=reference,
    space=SPACE,
    shape=SHAPE,
    check_shape={"batch": 2, "tokens": 139, "kv_tokens": 75},
    cpu_shape={"batch": 1},
    default={"BLOCK_M": 128, "BLOCK_N": 64, "num_warps": 4, "num_stages": 2, "PRE_LOAD_V": False},
    flops=flops,
    bytes_moved=bytes_moved,
    unfused=unfused,
    best=reference,
    mlx=mlx,
)
