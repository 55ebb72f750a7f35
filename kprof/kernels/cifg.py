"""A recurrent cell whose input gate is one minus its forget gate.

With z = [x, h]: f = sigmoid(z Wf^T + bf), and c = f h + (1 - f) tanh(z Wc^T + bc). It returns tanh(c) and c.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch.nn.functional import linear

from kprof.kernels.kernel import Kernel

SPACE = {
    "BLOCK_M": [32, 64, 128],
    "BLOCK_N": [32, 64, 128],
    "BLOCK_K": [32, 64],
    "num_warps": [4, 8],
    "num_stages": [2, 3, 4],
}
# Each of the batch x tokens rows is one step of a cell of its own. x has `input_size` columns.
SHAPE = {"batch": 32, "tokens": 512, "hidden_size": 256, "input_size": 256, "dtype": "float16"}

Pair = tuple[torch.Tensor, torch.Tensor]


@triton.jit
def tanh(x):
    """Not libdevice's, which the interpreter cannot run."""
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def project(part_ptrs, forget_ptrs, cell_ptrs, forget, cell, DEPTH: tl.constexpr, BLOCK_K: tl.constexpr):
    """Adds what x or h gives both gates. Each tile of it is read once, and z is never built."""
    for start in range(0, DEPTH, BLOCK_K):
        depth = start + tl.arange(0, BLOCK_K)
        if DEPTH % BLOCK_K == 0:
            part = tl.load(part_ptrs + depth[None, :])
            to_forget, to_cell = tl.load(forget_ptrs + depth[:, None]), tl.load(cell_ptrs + depth[:, None])
        else:
            part = tl.load(part_ptrs + depth[None, :], depth[None, :] < DEPTH, 0.0)
            to_forget = tl.load(forget_ptrs + depth[:, None], depth[:, None] < DEPTH, 0.0)
            to_cell = tl.load(cell_ptrs + depth[:, None], depth[:, None] < DEPTH, 0.0)
        forget, cell = tl.dot(part, to_forget, forget), tl.dot(part, to_cell, cell)
    return forget, cell


@triton.jit
def cifg(
    x_ptr,
    h_ptr,
    wf_ptr,
    bf_ptr,
    wc_ptr,
    bc_ptr,
    out_ptr,
    c_ptr,
    count,
    INPUT: tl.constexpr,
    HIDDEN: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    # Neighbouring programs take the same rows, and so share x and h in L2.
    across = tl.cdiv(HIDDEN, BLOCK_N)
    rows = (tl.program_id(0) // across).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(0) % across * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    # Rows and columns past the edge repeat the last one, which spares the loops a mask. They are not stored.
    read_rows, read_columns = tl.minimum(rows, count - 1), tl.minimum(columns, HIDDEN - 1)
    weights = read_columns.to(tl.int64) * (INPUT + HIDDEN)
    forget, cell = tl.full([BLOCK_M, BLOCK_N], 0.0, tl.float32), tl.full([BLOCK_M, BLOCK_N], 0.0, tl.float32)
    forget, cell = project(
        x_ptr + read_rows * INPUT, wf_ptr + weights, wc_ptr + weights, forget, cell, INPUT, BLOCK_K
    )
    weights += INPUT
    forget, cell = project(
        h_ptr + read_rows * HIDDEN, wf_ptr + weights, wc_ptr + weights, forget, cell, HIDDEN, BLOCK_K
    )
    offsets, inside = rows * HIDDEN + columns, (rows < count) & (columns < HIDDEN)
    f = tl.sigmoid(forget + tl.load(bf_ptr + columns, columns < HIDDEN, 0.0).to(tl.float32))
    candidate = tanh(cell + tl.load(bc_ptr + columns, columns < HIDDEN, 0.0).to(tl.float32))
    c = candidate + f * (tl.load(h_ptr + offsets, inside, 0.0).to(tl.float32) - candidate)
    tl.store(c_ptr + offsets, c.to(c_ptr.dtype.element_ty), inside)
    tl.store(out_ptr + offsets, tanh(c).to(out_ptr.dtype.element_ty), inside)


def inputs(
    device: torch.device, batch: int, tokens: int, hidden_size: int, input_size: int, dtype: str
) -> tuple[Any, ...]:
    def normal(*sizes: int, std: float = 1) -> torch.Tensor:
        return torch.empty(sizes, device=device, dtype=getattr(torch, dtype)).normal_(std=std)

    depth = input_size + hidden_size
    gates = [(normal(hidden_size, depth, std=depth**-0.5), normal(hidden_size, std=0.5)) for _ in "fc"]
    return normal(batch, tokens, input_size), normal(batch, tokens, hidden_size), *gates[0], *gates[1]


def launch(x: torch.Tensor, h: torch.Tensor, *gates: torch.Tensor, **config: Any) -> Pair:
    hidden_size = h.shape[-1]
    count, out, c = h.numel() // hidden_size, h.new_empty(h.shape), h.new_empty(h.shape)
    programs = triton.cdiv(count, config["BLOCK_M"]) * triton.cdiv(hidden_size, config["BLOCK_N"])
    dense = (each.contiguous() for each in (x, h, *gates))
    cifg[(programs,)](*dense, out, c, count, INPUT=x.shape[-1], HIDDEN=hidden_size, **config)
    return out, c


def reference(x: torch.Tensor, h: torch.Tensor, *gates: torch.Tensor) -> Pair:
    """The formula, one op at a time."""
    wf, bf, wc, bc = gates
    z = torch.cat([x, h], -1)
    f = torch.sigmoid(z @ wf.T + bf)
    c = f * h + (1 - f) * torch.tanh(z @ wc.T + bc)
    return torch.tanh(c), c


def best(x: torch.Tensor, h: torch.Tensor, *gates: torch.Tensor) -> Pair:
    """`linear` with its bias, activations in place, and `lerp`."""
    wf, bf, wc, bc = gates
    z = torch.cat([x, h], -1)
    c = linear(z, wc, bc).tanh_().lerp_(h, linear(z, wf, bf).sigmoid_())
    return torch.tanh(c), c


def mlx(x: Any, h: Any, wf: Any, bf: Any, wc: Any, bc: Any) -> tuple[Any, Any]:
    """`mx.addmm` for each gate."""
    import mlx.core as mx

    z = mx.concatenate([x, h], axis=-1)
    candidate = mx.tanh(mx.addmm(bc, z, wc.T))
    c = candidate + mx.sigmoid(mx.addmm(bf, z, wf.T)) * (h - candidate)
    return mx.tanh(c), c


def flops(batch: int, tokens: int, hidden_size: int, input_size: int, **_: Any) -> int:
    return 4 * batch * tokens * hidden_size * (input_size + hidden_size)


def bytes_moved(batch: int, tokens: int, hidden_size: int, input_size: int, dtype: str) -> int:
    weights = 2 * hidden_size * (input_size + hidden_size + 1)
    return (batch * tokens * (input_size + 3 * hidden_size) + weights) * int(getattr(torch, dtype).itemsize)


KERNEL = Kernel(
    inputs=inputs,
    launch=launch,
    reference=reference,
    space=SPACE,
    shape=SHAPE,
    check_shape={"batch": 2, "tokens": 71, "hidden_size": 136, "input_size": 64},
    cpu_shape={"batch": 1},
    default={"BLOCK_M": 128, "BLOCK_N": 64, "BLOCK_K": 32, "num_warps": 8, "num_stages": 3},
    flops=flops,
    bytes_moved=bytes_moved,
    best=best,
    mlx=mlx,
)
