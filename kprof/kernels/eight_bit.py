"""fp8 and int8 tensors with scales: random ones, their real values, and quantising activations."""

import contextlib
from typing import Any

import torch
import triton
import triton.language as tl

_MIN_PEAK = tl.constexpr(1e-10)  # A row of zeros still gets a scale.


def triton_architecture() -> Any:
    """Such as 90 or "gfx942", of the GPU that is present or is pruned for. None with neither."""
    with contextlib.suppress(RuntimeError):
        return triton.runtime.driver.active.get_current_target().arch
    return None


def storage_dtype(quantisation: str) -> torch.dtype:
    """An MI300 multiplies another fp8 format, and the servers convert to it. The interpreter lacks it."""
    if quantisation.startswith("int8"):
        return torch.int8
    mi300 = triton_architecture() == "gfx942" and not triton.knobs.runtime.interpret
    return torch.float8_e4m3fnuz if mi300 else torch.float8_e4m3fn


def largest(dtype: torch.dtype) -> float:
    return 127.0 if dtype == torch.int8 else torch.finfo(dtype).max


def uneven(sizes: tuple[int, ...], device: torch.device) -> torch.Tensor:
    """Factors from 0.6 to 1.7, so that a scale read from the wrong place spoils the answer."""
    return torch.empty(sizes, device=device).uniform_(-0.75, 0.75).exp2_()


def random_quantised(
    sizes: tuple[int, ...], block: tuple[int, int], std: float, dtype: torch.dtype, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """Matrices, and a scale for each `block` of rows and columns."""
    top, (*stacked, rows, columns) = largest(dtype), sizes
    values = torch.empty(sizes, device=device, dtype=torch.float16).normal_(std=top / 4).clamp_(-top, top)
    blocks = (*stacked, triton.cdiv(rows, block[0]), triton.cdiv(columns, block[1]))
    return values.to(dtype), uneven(blocks, device) * (std * 4 / top)


def dequantised(values: torch.Tensor, scales: torch.Tensor, block: tuple[int, int]) -> torch.Tensor:
    """One matrix, in the scales' dtype."""
    rows, columns = (
        torch.arange(size, device=values.device) // step
        for size, step in zip(values.shape, block, strict=True)
    )
    return values.to(scales.dtype) * scales[rows[:, None], columns]


@triton.jit
def quantise_row(
    x_ptr,
    out_ptr,
    scales_ptr,
    peak_ptr,
    K,
    GROUP: tl.constexpr,
    GROUPS: tl.constexpr,
    WIDTH: tl.constexpr,
    TOP: tl.constexpr,
    MIN_NORMAL: tl.constexpr,
):
    row, groups, within = tl.program_id(0).to(tl.int64), tl.arange(0, GROUPS), tl.arange(0, WIDTH)
    columns = groups[:, None] * GROUP + within[None, :]
    inside = (within < GROUP)[None, :] & (columns < K)
    x = tl.load(x_ptr + row * K + columns, inside, 0.0).to(tl.float32)
    peak = tl.max(tl.abs(x), 1)
    if peak_ptr is not None:
        peak = tl.maximum(peak, tl.load(peak_ptr).to(tl.float32))
    scale = tl.maximum(peak, _MIN_PEAK) * (1 / TOP)
    x = tl.math.div_rn(x, scale[:, None])
    # Adding a large number and taking it away rounds to the nearest step. A cast to int8 truncates, and
    # the interpreter's cast to fp8 loses a carry.
    if MIN_NORMAL is None:
        large = 1.5 * 2**23
    else:
        power = (x.to(tl.int32, bitcast=True) & 0x7F800000).to(tl.float32, bitcast=True)
        large = tl.maximum(power, MIN_NORMAL) * (1.5 * 2**20)
    tl.store(out_ptr + row * K + columns, ((x + large) - large).to(out_ptr.dtype.element_ty), inside)
    count = tl.cdiv(K, GROUP)
    tl.store(scales_ptr + row * count + groups, scale, groups < count)


def quantise(
    x: torch.Tensor, dtype: torch.dtype, group: int, one_scale: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """With a scale for each `group` columns of a row. With `one_scale`, they are all that of the whole."""
    (rows, k), x = x.shape, x.contiguous()
    groups = triton.cdiv(k, group)
    out, scales = x.new_empty(x.shape, dtype=dtype), x.new_empty((rows, groups), dtype=torch.float32)
    quantise_row[(rows,)](
        *(x, out, scales, torch.linalg.vector_norm(x, torch.inf) if one_scale else None, k),
        GROUP=group,
        GROUPS=triton.next_power_of_2(groups),
        WIDTH=triton.next_power_of_2(group),
        TOP=largest(dtype),
        MIN_NORMAL=None if dtype == torch.int8 else torch.finfo(dtype).tiny,
    )
    return out, scales


def as_quantised(x: torch.Tensor, dtype: torch.dtype, group: int, one_scale: bool) -> torch.Tensor:
    """The values that `quantise` leaves, in plain PyTorch and in float32, so that ties fall the same way."""
    x, k = x.float(), x.shape[1]
    groups = torch.nn.functional.pad(x, (0, -k % group)).reshape(len(x), -1, group)
    peak = x.abs().amax() if one_scale else groups.abs().amax(2, keepdim=True)
    scale = peak.clamp(min=_MIN_PEAK.value) * (1 / largest(dtype))
    steps = (groups / scale).round() if dtype == torch.int8 else (groups / scale).to(dtype).to(x.dtype)
    return (steps * scale).flatten(1)[:, :k]
