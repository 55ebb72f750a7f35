"""The kernels that a good engine runs for one step of a deployment, on each of its GPUs."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Literal, NamedTuple

from kprof.estimates import ops
from kprof.estimates.deployment import Deployment
from kprof.estimates.ops import KernelWork, Operands
from kprof.estimates.parts import KernelCall
from kprof.models.layers import Attention, Heads

Phase = Literal["prefill", "decode"]
_PASS_TOKENS = 8192  # Engines prefill about this many at a time.
NODE_GPUS = 8
_RACK_SCALE = ("gb200", "gb300")  # One NVLink domain holds 72 of these.
_NETWORK_BYTES_PER_S = 50e9  # One 400 Gb/s port for each GPU.
_STATE_FLOPS = 2  # For each byte of a float32 state and each token: to decay, correct, update and read it.


class _Matmul(NamedTuple):
    head: bool
    outputs: float
    inputs: float
    types: Operands


class _Shapes(NamedTuple):
    """How often each occurs in a step, whatever its batch."""

    matmuls: Counter[_Matmul]
    expert_types: Counter[Operands]  # Some checkpoints leave a few layers' experts unpacked.
    activation_widths: Counter[int]
    attention: Counter[Attention]
    blocks: int


def passes(phase: Phase, context: int, batch: int) -> int:
    return 1 if phase == "decode" else math.ceil(batch * context / _PASS_TOKENS)


def crosses_nodes(on: Deployment) -> bool:
    return on.gpus > NODE_GPUS and on.sheet.name not in _RACK_SCALE


def step_calls(on: Deployment, phase: Phase, context: int, batch: int, evenness: float) -> list[KernelCall]:
    count = passes(phase, context, batch)
    tokens = batch if phase == "decode" else batch * context / count
    each_pass = [
        *_matmuls(on, tokens, math.ceil(batch / count)),
        *_experts(on, tokens, evenness),
        *_small_kernels(on, tokens),
        *_all_reduces(on, tokens, math.ceil(batch / count)),
    ]
    calls = [call._replace(times=call.times * count) for call in each_pass]
    for attention, times in _shapes(on).attention.items():
        attend = _decode_attention if phase == "decode" else _prefill_attention
        calls += [KernelCall("attention", work, times) for work in attend(on, attention, context, batch)]
    return [*calls, *_recurrences(on, phase, context, batch)]


@lru_cache
def _shapes(on: Deployment) -> _Shapes:
    matrices = on.costs.matrices
    # Matrices that read the same input are one matmul: queries, keys and values, or gate and up.
    fused: dict[tuple[object, ...], _Matmul] = {}
    for matrix in (matrix for matrix in matrices if matrix.role not in ("experts", "embedding")):
        types, shards, by_inputs = on.operands(matrix), matrix.shards(on.gpus), matrix.split == "inputs"
        outputs = matrix.outputs / (1 if by_inputs else shards)
        inputs = matrix.inputs / (shards if by_inputs else 1)
        key = (matrix.parent, matrix.role, inputs, by_inputs, types.dtype, types.unpacks_weights)
        before = fused[key].outputs if key in fused else 0
        fused[key] = _Matmul(matrix.role == "head", before + outputs, inputs, types)
    return _Shapes(
        Counter(fused.values()),
        Counter(on.operands(matrix) for matrix in matrices if matrix.role == "experts"),
        Counter(m.inputs for m in matrices if m.role == "linear" and m.split == "inputs"),
        Counter(replace(each, path="", cache_of=None) for each in on.costs.layout.attention()),
        len({m.block for m in matrices if m.split == "inputs" or m.role == "experts"}),
    )


def _matmuls(on: Deployment, tokens: float, sequences: int) -> Iterator[KernelCall]:
    for (head, outputs, inputs, types), times in _shapes(on).matmuls.items():
        rows = sequences if head else tokens  # Only a prompt's last token needs logits.
        yield KernelCall("gemm", ops.matmul(rows, outputs, inputs, types), times)


def _experts(on: Deployment, tokens: float, evenness: float) -> Iterator[KernelCall]:
    types = _shapes(on).expert_types
    for shape, layers in on.costs.layout.expert_shapes().items():
        active = ops.active_experts(tokens, shape.count, shape.top_k or 1, evenness)
        for operands, matrices in types.items():
            work = ops.experts(tokens, shape, active, on.gpus, operands)
            yield KernelCall("moe", work, layers * matrices / types.total())
        yield KernelCall("moe", ops.streaming(tokens * shape.count * 4), layers)  # It chooses the experts.


def _small_kernels(on: Deployment, tokens: float) -> Iterator[KernelCall]:
    layout, column_bytes = on.costs.layout, tokens * on.activation_bytes
    hidden_bytes = column_bytes * (layout.hidden_size or 0)
    outer, inner = on.costs.norms
    yield KernelCall("norm", ops.streaming(4 * hidden_bytes), outer)  # It adds to the residual too.
    yield KernelCall("norm", ops.streaming(hidden_bytes / on.gpus), inner)
    yield KernelCall("other", ops.streaming(2 * hidden_bytes))  # The embedding.
    for width, times in _shapes(on).activation_widths.items():  # It reads the gate's output and up's.
        yield KernelCall("elementwise", ops.streaming(3 * column_bytes * width / on.gpus), times)
    for attention, times in _shapes(on).attention.items():
        shape = on.heads(attention)
        rotated = (shape.heads + shape.kv_heads) * shape.key_size
        yield KernelCall("elementwise", ops.streaming(2 * column_bytes * rotated), times)


def _all_reduces(on: Deployment, tokens: float, sequences: int) -> Iterator[KernelCall]:
    if on.gpus == 1:
        return
    layout, sheet = on.costs.layout, on.sheet
    near = NODE_GPUS if crosses_nodes(on) else on.gpus
    # The embedding is summed as a block is. Gathering the logits moves half of what summing them would.
    for elements, times in (
        (tokens * (layout.hidden_size or 0), _shapes(on).blocks + 1),
        (sequences * (layout.vocab_size or 0) / 2, 1),
    ):
        size = elements * on.activation_bytes
        yield KernelCall(
            "communication", ops.all_reduce(size, near, sheet.link_bytes_per_s, sheet.amd), times
        )
        if (nodes := math.ceil(on.gpus / near)) > 1:
            yield KernelCall("communication", ops.all_reduce(size / near, nodes, _NETWORK_BYTES_PER_S), times)


def _decode_attention(on: Deployment, attention: Attention, context: int, batch: int) -> Iterator[KernelWork]:
    shape, indexer = on.heads(attention), attention.indexer
    if attention.latent_rank and attention.latent_size:  # Queries are multiplied into the latent space.
        shape = Heads(shape.heads, 1, attention.latent_size, attention.latent_rank)
    positions = min(context, _window(attention) or context)
    yield ops.decode_attention(batch, positions, shape, on.position_bytes(attention, on.gpus), on.dtype)
    if indexer:
        scoring = Heads(1, 1, indexer.width, 0)
        work = ops.decode_attention(batch, context, scoring, indexer.position_bytes, on.dtype)
        yield work._replace(flops=work.useful_flops)  # Its heads are in its width, and fill the tile.
        yield ops.streaming(4 * batch * context)  # It chooses the positions.


def _prefill_attention(
    on: Deployment, attention: Attention, context: int, batch: int
) -> Iterator[KernelWork]:
    shape = on.heads(attention)
    if attention.chunk and context > attention.chunk:
        yield ops.prefill_attention(
            batch * (context // attention.chunk), attention.chunk, None, shape, on.dtype
        )
        if rest := context % attention.chunk:
            yield ops.prefill_attention(batch, rest, None, shape, on.dtype)
    else:
        yield ops.prefill_attention(batch, context, _window(attention), shape, on.dtype)
    if indexer := attention.indexer:
        yield ops.prefill_attention(batch, context, None, Heads(1, 0, indexer.width, 0), on.dtype)
        yield ops.streaming(4 * batch * context * context / 2)


def _window(attention: Attention) -> int | None:
    return attention.window or (attention.indexer.top_k if attention.indexer else None)


def _recurrences(on: Deployment, phase: Phase, context: int, batch: int) -> Iterator[KernelCall]:
    """They stand in for attention, and count as it."""
    tokens = batch * (context if phase == "prefill" else 1)
    states = Counter(layer.state_bytes / on.gpus for layer in on.costs.layout.layers if layer.state_bytes)
    for size, layers in states.items():
        yield KernelCall("attention", ops.streaming(2 * batch * size, tokens * size * _STATE_FLOPS), layers)
        convolved = 4 * tokens * (on.costs.layout.hidden_size or 0) * on.activation_bytes / on.gpus
        yield KernelCall("conv", ops.streaming(convolved), layers)
