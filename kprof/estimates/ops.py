"""The work of each kind of kernel, and the one formula for its time.

    (floor + steps + elements / SMs) / clock + ((bytes / bandwidth)^p + (FLOPs / peak)^p)^(1/p)

A kind of kernel has one constant for each term, the same on every GPU and for every model.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from kprof.hardware.sheets import Sheet

if TYPE_CHECKING:  # It loads pydantic, which `kprof trace` does without.
    from kprof.models.layers import Experts, Heads

_CLOCK_HZ = 2e9  # At which the constants that are times hold.
_TILE_ROWS = 64  # A matmul computes whole tiles.
_MIN_ROWS = 16  # Of a matrix instruction, which the kernels for few rows use.
_ROW_ELEMENTS = 4096  # A block scales one row, and takes as long to start and reduce as to read so many.
_ROUNDED_BYTES = {"fp8": 1, "int8": 1, "fp4": 0.5 + 1 / 16}  # Of an activation, with its share of the scales.
_PCIE_BYTES_PER_S = 64e9  # No PCIe link is faster, and no NVLink or Infinity Fabric is as slow.
_AT_RANDOM = 0.1  # The share of choices taken to favour no expert, so that a large batch reaches them all.
_AMD_PEERS = 7  # Each has a link of its own, so fewer GPUs leave links idle.


class KernelWork(NamedTuple):
    """One call of a kernel, on one GPU."""

    kernel: str
    bytes: float
    flops: float = 0  # With the padding of its tiles.
    dtype: str = "float32"  # That it multiplies in.
    elements: float = 0  # What it converts or scales, outside the matrix units.
    steps: float = 0  # A measure of what it must do one after another, however many SMs are idle.
    link_bytes_per_s: float | None = None  # If its bytes go to other GPUs.
    useful_flops: float = 0


@dataclass(frozen=True)
class Efficiency:
    floor_us: float
    bandwidth: float  # The share of the data sheet's that a long call reaches; likewise compute.
    compute: float
    overlap: float  # p: at 1 loads and arithmetic take turns, and the higher it is the more they overlap.
    element_ns: float = 0  # On one SM.
    step_us: float = 0


class Limits(NamedTuple):
    """The least time that a data sheet allows for some work, and what else the formula needs of it."""

    bytes_us: float
    flops_us: float
    elements_per_sm: float
    steps: float
    cycle: float  # Its length, relative to that for which the constants hold.


def limits(work: KernelWork, sheet: Sheet) -> Limits:
    bytes_us = 1e6 * work.bytes / (work.link_bytes_per_s or sheet.bytes_per_s)
    flops_us = 1e6 * work.flops / sheet.flops_per_s[work.dtype]
    return Limits(bytes_us, flops_us, work.elements / sheet.sms, work.steps, _CLOCK_HZ / sheet.clock_hz)


def terms_us(given: Limits, fitted: Efficiency) -> tuple[float, float]:
    """What a call takes whatever its size, and what its size adds. It takes arrays too, for the fit."""
    p = fitted.overlap
    streaming = ((given.bytes_us / fitted.bandwidth) ** p + (given.flops_us / fitted.compute) ** p) ** (1 / p)
    latency = fitted.floor_us + fitted.step_us * given.steps
    return given.cycle * latency, streaming + given.cycle * fitted.element_ns * given.elements_per_sm / 1e3


def roofline_us(work: KernelWork, sheet: Sheet) -> float:
    bytes_us = limits(work, sheet).bytes_us
    return max(bytes_us, 1e6 * work.useful_flops / sheet.flops_per_s[work.dtype])


@dataclass(frozen=True)
class Operands:
    """The types of a matmul."""

    dtype: str  # That it multiplies in.
    weight_bytes: float = 2  # Of one, with its share of the scales.
    activation_bytes: int = 2

    @property
    def rounds_activations(self) -> bool:
        return self.dtype in _ROUNDED_BYTES

    @property
    def unpacks_weights(self) -> bool:
        return not self.rounds_activations and self.weight_bytes < 2


def matmul(rows: float, outputs: float, inputs: float, types: Operands) -> KernelWork:
    size = outputs * inputs * types.weight_bytes + rows * (inputs + outputs) * types.activation_bytes
    kernel, elements = "gemm", 0.0
    if types.rounds_activations:
        kernel = "quantised gemm"
        size += 2 * rows * inputs * _ROUNDED_BYTES[types.dtype]  # They are written, and read again.
        if types.dtype != "fp4":  # Its scales are for 16 elements each, so it makes no pass over a row.
            elements = rows * (inputs + _ROW_ELEMENTS)
    elif types.unpacks_weights:
        kernel, elements = "unpacking gemm", outputs * inputs
    row_flops = 2 * outputs * inputs
    flops = _padded(rows, _TILE_ROWS if rows > _TILE_ROWS else _MIN_ROWS) * row_flops
    return KernelWork(
        kernel, size, flops, types.dtype, elements, loop_steps(inputs), useful_flops=rows * row_flops
    )


def active_experts(tokens: float, count: int, top_k: int, evenness: float) -> float:
    """How many get a token. Their popularity has a gamma distribution, whose shape is `evenness`."""
    each = (tokens - 1) * top_k / count
    missed = math.exp(-_AT_RANDOM * each) * (1 + (1 - _AT_RANDOM) * each / evenness) ** -evenness
    return float(count - (count - top_k) * missed)


def experts(tokens: float, shape: "Experts", active: float, gpus: int, types: Operands) -> KernelWork:
    """Every GPU has a slice of every expert."""
    rows, width = tokens * (shape.top_k or 1), shape.expert_size / gpus
    matrices = 3 if shape.gated else 2
    weights = matrices * shape.input_size * width
    # A row is read, and its result is written and read again to be summed. So is what lies between.
    activations = rows * (3 * shape.input_size + 2 * matrices * width) * types.activation_bytes
    each = rows / active
    flops = 2 * weights * active * max(_MIN_ROWS, each + min(each, _TILE_ROWS) / 2)
    size = active * weights * types.weight_bytes + activations
    unpacked = active * weights if types.unpacks_weights else 0
    steps = loop_steps(shape.input_size) + loop_steps(width)
    return KernelWork("moe", size, flops, types.dtype, unpacked, steps, useful_flops=2 * weights * rows)


def decode_attention(
    batch: int, positions: int, shape: "Heads", position_bytes: float, dtype: str
) -> KernelWork:
    width = shape.key_size + shape.value_size
    size = batch * (positions * position_bytes + 2 * shape.heads * width)
    rows = shape.kv_heads * _padded(shape.heads / shape.kv_heads, _MIN_ROWS)
    row_flops = 2 * batch * positions * width
    outputs, useful = batch * shape.heads * shape.value_size, shape.heads * row_flops
    return KernelWork(
        "decode attention", size, rows * row_flops, dtype, outputs, loop_steps(positions), None, useful
    )


def prefill_attention(batch: int, tokens: int, window: int | None, shape: "Heads", dtype: str) -> KernelWork:
    seen, width = min(tokens, window or tokens), shape.key_size + shape.value_size
    pairs = tokens * seen - seen * seen / 2
    # The tiles on the mask's edges are computed whole.
    edges = _padded(tokens, _TILE_ROWS) * _TILE_ROWS * (1 if seen == tokens else 2)
    scores, useful = (batch * shape.heads * count for count in (pairs + edges, pairs))
    size = 2 * batch * tokens * (shape.heads + shape.kv_heads) * width
    flops, outputs = 2 * scores * width, batch * tokens * shape.heads * shape.value_size
    return KernelWork(
        "prefill attention", size, flops, dtype, outputs, loop_steps(seen), None, 2 * useful * width
    )


def all_reduce(size_bytes: float, gpus: int, link_bytes_per_s: float, mesh: bool = False) -> KernelWork:
    kernel = "all-reduce" if link_bytes_per_s > _PCIE_BYTES_PER_S else "slow all-reduce"
    link = link_bytes_per_s * (min(1, (gpus - 1) / _AMD_PEERS) if mesh else 1)
    return KernelWork(kernel, 2 * size_bytes * (gpus - 1) / gpus, steps=gpus - 1, link_bytes_per_s=link)


def streaming(size_bytes: float, flops: float = 0) -> KernelWork:
    """A norm, an activation or any other kernel that passes once over its tensors."""
    return KernelWork("streaming", size_bytes, flops, useful_flops=flops)


def _padded(count: float, tile: int) -> int:
    return math.ceil(count / tile) * tile


def loop_steps(length: float) -> float:
    """Libraries split a long reduction among blocks, so its latency grows more slowly than its length."""
    return math.sqrt(length / 1024)
