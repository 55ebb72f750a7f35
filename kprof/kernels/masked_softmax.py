"""Softmax over the last axis, with a Boolean mask and a temperature. A fully masked row gives zeros."""

import math
from typing import Any

import torch
import triton
import triton.language as tl

from kprof.kernels.kernel import Kernel

# A program takes as many whole rows as make BLOCK_SIZE elements, and at least one.
SPACE = {"BLOCK_SIZE": [512, 1024, 2048, 4096, 8192], "num_warps": [1, 2, 4, 8, 16]}
SHAPE = {"batch": 32, "tokens": 512, "hidden_size": 256, "temperature": 0.7, "dtype": "float16"}
MAX_ROW_IN_REGISTERS = 16384  # A longer row does not fit in registers, and is read twice.
_KEPT = 0.75


@triton.jit
def scores_at(x_ptr, keep_ptr, offsets, inside, scale):
    x = tl.load(x_ptr + offsets, inside, 0.0).to(tl.float32)
    return tl.where(tl.load(keep_ptr + offsets, inside, 0), x * scale, float("-inf"))


@triton.jit
def finite(row_max):
    """A row with nothing kept peaks at minus infinity, and subtracting that would give NaN."""
    return tl.where(row_max == float("-inf"), 0.0, row_max)


@triton.jit
def inverse(total):
    return 1 / tl.where(total == 0, 1.0, total)


@triton.jit
def masked_softmax(x_ptr, keep_ptr, out_ptr, count, width, scale, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, COLUMNS)[None, :]
    offsets, inside = rows * width + columns, (rows < count) & (columns < width)
    scores = scores_at(x_ptr, keep_ptr, offsets, inside, scale)
    weights = tl.exp2(scores - finite(tl.max(scores, 1))[:, None])
    weights *= inverse(tl.sum(weights, 1))[:, None]
    tl.store(out_ptr + offsets, weights.to(out_ptr.dtype.element_ty), inside)


@triton.jit
def long_masked_softmax(x_ptr, keep_ptr, out_ptr, width, scale, COLUMNS: tl.constexpr):
    first = tl.program_id(0).to(tl.int64) * width
    row_max, total = tl.full([], float("-inf"), tl.float32), tl.full([], 0.0, tl.float32)
    for start in range(0, width, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        scores = scores_at(x_ptr, keep_ptr, first + columns, columns < width, scale)
        new_max = tl.maximum(row_max, tl.max(scores, 0))
        total = total * tl.exp2(row_max - finite(new_max)) + tl.sum(tl.exp2(scores - finite(new_max)), 0)
        row_max = new_max
    for start in range(0, width, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        scores = scores_at(x_ptr, keep_ptr, first + columns, columns < width, scale)
        weights = tl.exp2(scores - finite(row_max)) * inverse(total)
        tl.store(out_ptr + first + columns, weights.to(out_ptr.dtype.element_ty), columns < width)


def inputs(
    device: torch.device, batch: int, tokens: int, hidden_size: int, temperature: float, dtype: str
) -> tuple[Any, ...]:
    x = torch.randn(batch, tokens, hidden_size, device=device, dtype=getattr(torch, dtype))
    keep = torch.rand(x.shape, device=device) < _KEPT
    keep.view(-1, hidden_size)[1:2] = False  # So that every check meets a fully masked row.
    return x, keep, float(temperature)


def launch(x: torch.Tensor, keep: torch.Tensor, temperature: float, **config: Any) -> torch.Tensor:
    x, keep = x.contiguous(), keep.expand_as(x).contiguous()
    width, block = x.shape[-1], config.pop("BLOCK_SIZE")
    count, scale, out = x.numel() // width, math.log2(math.e) / temperature, x.new_empty(x.shape)
    if width > MAX_ROW_IN_REGISTERS:
        long_masked_softmax[(count,)](x, keep, out, width, scale, COLUMNS=block, **config)
        return out
    columns = triton.next_power_of_2(width)
    rows = max(1, block // columns)
    masked_softmax[(triton.cdiv(count, rows),)](
        x, keep, out, count, width, scale, ROWS=rows, COLUMNS=columns, **config
    )
    return out


def reference(x: torch.Tensor, keep: torch.Tensor, temperature: float) -> torch.Tensor:
    # In 16 bits, dividing by a low temperature would lose the gaps between the largest scores.
    scores = x.to(torch.promote_types(x.dtype, torch.float32)) / temperature
    return scores.masked_fill(~keep, -math.inf).softmax(-1).masked_fill(~keep, 0).to(x.dtype)


def unfused(x: torch.Tensor, keep: torch.Tensor, temperature: float) -> torch.Tensor:
    """Divide, mask, softmax, mask again."""
    return (x / temperature).masked_fill(~keep, -math.inf).softmax(-1).masked_fill(~keep, 0)


def best(x: torch.Tensor, keep: torch.Tensor, temperature: float) -> torch.Tensor:
    """`where` and softmax, with the other steps in place."""
    return torch.where(keep, x, -math.inf).div_(temperature).softmax(-1).nan_to_num_(0)


def mlx(x: Any, keep: Any, temperature: float) -> Any:
    """`where` and `mx.softmax`."""
    import mlx.core as mx

    return mx.where(keep, mx.softmax(mx.where(keep, x / temperature, -math.inf), axis=-1, precise=True), 0)


def flops(batch: int, tokens: int, hidden_size: int, **_: Any) -> int:
    """Scale, compare, subtract, exponentiate, add and normalise."""
    return 6 * batch * tokens * hidden_size


def bytes_moved(batch: int, tokens: int, hidden_size: int, dtype: str, **_: Any) -> int:
    return batch * tokens * hidden_size * (2 * int(getattr(torch, dtype).itemsize) + 1)


KERNEL = Kernel(
    inputs=inputs,
    launch=launch,
    reference=reference,
    space=SPACE,
    shape=SHAPE,
    check_shape={"batch": 3, "tokens": 13},
    cpu_shape={"batch": 8},
    # At 8 elements a thread, scores and mask have one layout, and neither passes through shared memory.
    default={"BLOCK_SIZE": 2048, "num_warps": 8},
    flops=flops,
    bytes_moved=bytes_moved,
    unfused=unfused,
    best=best,
    mlx=mlx,
)
