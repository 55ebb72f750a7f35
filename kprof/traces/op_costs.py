"""The FLOPs and the bytes that an operator's call needs at least, from its recorded shapes and types.

A multiply-add is two FLOPs. Each input is read once, and each output written once.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from kprof.traces.op_classes import POINTWISE, op_class
from kprof.traces.operators import Operator, Tensor
from kprof.traces.trace import Work

_NORM_FLOPS = 4  # For each element: its square, the sum, the scale and the weight.


class Lengths(NamedTuple):
    """What a server says of a step's requests, which its attention operator's shapes do not show."""

    keys: int  # In the caches of all requests.
    pairs: int  # Of a query and a key that it may see.


def matrix_work(operator: Operator) -> Work | None:
    """Of a matmul, a convolution, experts or unpaged attention, if its shapes fit."""
    formula = _formula(operator.name)
    return _checked(formula, operator) if formula else None


def memory_work(operator: Operator) -> Work | None:
    """Of a norm, a reduction or an elementwise op."""
    return _checked(_streamed, operator)


def paged_attention_work(operator: Operator, lengths: Lengths, cache: Tensor | None) -> Work | None:
    """A server's attention over all requests. `cache` is the KV cache, where an operator has shown it."""
    tensors = operator.tensors
    if len(tensors) < 3 or len(tensors[0].shape) != 3 or min(len(t.shape) for t in tensors[1:3]) < 3:
        return None
    (query, key, value), (tokens, heads, size) = tensors[:3], tensors[0].shape
    if key.shape[-1] != size or value.shape[-1] != size or not 0 < key.shape[-2] <= heads:
        return None  # Latent attention, and caches in a layout of their own.
    moved = 2 * query.bytes + 2 * lengths.keys * key.shape[-2] * size * (cache or key).bytes_each
    name = f"attention {heads}x{size}, {tokens} queries, {lengths.keys} keys"
    flops = 4 * heads * size * lengths.pairs
    return Work("attention", name, (tokens, heads, size, lengths.keys), query.dtype, flops, round(moved))


def _checked(formula: Callable[[Operator], Work | None], operator: Operator) -> Work | None:
    """Another version of an operator may take other arguments, and then nothing is known."""
    known = [t.bytes_each and min(t.shape) >= 0 and t.elements < 2**63 for t in operator.tensors]
    try:
        return formula(operator) if known and all(known) else None
    except (ValueError, IndexError, ZeroDivisionError):
        return None


def _text(sizes: Iterable[int]) -> str:
    return "x".join(map(str, sizes))


def _broadcast(*shapes: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(max, zip_longest(*map(reversed, shapes), fillvalue=1)))[::-1]


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"-?\d+", text)]


def _gemm(sizes: tuple[int, int, int, int], a: Tensor, read: Iterable[Tensor], out_each: float = 0) -> Work:
    batch, m, n, k = sizes
    moved = sum(t.bytes for t in read) + batch * m * n * (out_each or max(a.bytes_each, 2))
    name = f"{n}x{k} GEMM, {f'{batch} x ' if batch > 1 else ''}{m} row{'s' * (m != 1)}"
    return Work("gemm", name, sizes, a.dtype, 2 * math.prod(sizes), round(moved))


def _matmul(operator: Operator, first: int = 0) -> Work | None:
    """`a @ b`, which are the two tensors from `first` on."""
    a, b = operator.tensors[first : first + 2]
    *a_batch, m, k = a.shape if len(a.shape) > 1 else (1, *a.shape)
    *b_batch, rows, n = b.shape if len(b.shape) > 1 else (*b.shape, 1)
    if k != rows:
        return None
    batch, k = math.prod(_broadcast(a_batch, b_batch)), k * (2 if a.dtype == "fp4" else 1)
    sizes = (batch, m, n, k) if b_batch else (1, batch * m, n, k)
    bias = operator.tensors[:1] if "add" in operator.name else []
    return _gemm(sizes, a, (a, b, *bias), 4 if "_int_mm" in operator.name else 0)


def _after_one(operator: Operator) -> Work | None:
    """The first argument is a bias or the output. A bias without dimensions is recorded as no tensor."""
    return _matmul(operator, 1 if operator.arguments[0] else 0)


def _linear(operator: Operator) -> Work | None:
    """`x @ weight.T`."""
    x, weight, *others = operator.tensors
    n, k = weight.shape
    if k != x.shape[-1]:
        return None
    packed = 2 if x.dtype == "fp4" or (x.dtype == "uint8" and "4" in operator.name) else 1
    bias = [t for t in others if t.shape == (n,)]
    x = x._replace(dtype="fp4") if packed > 1 else x
    return _gemm((1, x.elements // k, n, k * packed), x, (x, weight, *bias))


def _weight_first(operator: Operator) -> Work | None:
    weight, x = operator.tensors[:2]
    return _linear(Operator(operator.name, arguments=(x, weight)))


def _each_with_its_scale(operator: Operator) -> Work | None:
    x, _, weight = operator.arguments[:3]
    return _linear(Operator(operator.name, arguments=(x, weight)))


def _output_first(operator: Operator) -> Work | None:
    return _linear(Operator(operator.name, arguments=operator.arguments[1:]))


def _marlin(operator: Operator) -> Work | None:
    """Its weights are packed, so the sizes come from its arguments `size_m`, `size_n` and `size_k`."""
    x, values = operator.tensors[0], operator.values
    m, k = x.elements // x.shape[-1], x.shape[-1]
    sizes = (
        values[at + 1] for at in range(len(values) - 2) if (values[at], values[at + 2]) == (str(m), str(k))
    )
    n = int(next(sizes, ""))
    return _gemm((1, m, n, k), x, (t for t in operator.tensors if t is x or t.shape != (m, n)))


def _int4(operator: Operator) -> Work | None:
    """torch's packed weights. Their scales are groups x N x 2."""
    x, _, scales = operator.tensors
    return _gemm((1, x.shape[0], scales.shape[1], x.shape[1]), x, operator.tensors)


def _attention(operator: Operator, heads_first: bool = True) -> Work | None:
    """Of the pairs of a query and a key, those that a causal mask hides do not count."""
    query, key, value = operator.tensors[:3]
    axis = -2 if heads_first else -3
    queries, keys, size = query.shape[axis], key.shape[axis], query.shape[-1]
    heads = query.elements // (queries * size)
    if key.shape[-1] != size or (not heads_first and len(query.shape) != 4):
        return None
    # `is_causal` follows the dropout, or in flash-attn the scale after it: the last number before a Boolean.
    values = operator.values
    flags = (at for at in range(1, len(values)) if "." in values[at - 1] and values[at] in ("True", "False"))
    flag, window = (*values[next(flags, len(values)) :], "", "")[:2]
    if not heads_first and (key.shape[0] != query.shape[0] or (window.isdecimal() and int(window) < keys)):
        return None  # Its keys are in pages, or a window hides some.
    causal = flag == "True"
    seen, shorter = queries * keys, min(queries, keys)
    if causal:  # torch aligns the mask with the first key, and flash-attn with the last.
        seen = shorter * (shorter + 1) // 2
        seen += (queries - shorter if heads_first else keys - shorter) * shorter
    moved = query.bytes + key.bytes + value.bytes + heads * queries * value.shape[-1] * query.bytes_each
    name = f"{'causal ' * causal}attention {heads}x{size}, {queries} x {keys} keys"
    flops = 2 * heads * seen * (size + value.shape[-1])
    return Work("attention", name, (queries, heads, size, keys), query.dtype, flops, round(moved))


def _convolution(operator: Operator) -> Work | None:
    x, weight = operator.tensors[:2]
    lists = [_numbers(value) for value in operator.values if value.startswith("[")]
    stride, padding, dilation = lists[:3]
    if re.search("cudnn|miopen|mkldnn", operator.name):
        padding, stride = stride, padding
    kernel = weight.shape[2:]
    batch, places = x.elements // math.prod(x.shape[-len(kernel) - 1 :]), x.shape[-len(kernel) :]
    each = [
        [listed[min(axis, len(listed) - 1)] for listed in (stride, padding, dilation)] for axis in range(3)
    ]
    steps = list(zip(places, kernel, each, strict=False))
    if operator.values[6:7] == ("True",) and operator.name.endswith(("::convolution", "::_convolution")):
        out = [(size - 1) * s - 2 * p + d * (k - 1) + 1 for size, k, (s, p, d) in steps]  # It is transposed.
        channels, applied = weight.shape[1] * int(operator.values[8]), math.prod(places)
    else:
        out = [(size + 2 * p - d * (k - 1) - 1) // s + 1 for size, k, (s, p, d) in steps]
        channels, applied = weight.shape[0], math.prod(out)
    moved = sum(t.bytes for t in operator.tensors) + batch * channels * math.prod(out) * x.bytes_each
    name = f"conv {_text(weight.shape)} on {_text(x.shape)}"
    return Work(
        "conv", name, (*x.shape, *weight.shape), x.dtype, 2 * batch * applied * weight.elements, round(moved)
    )


def _experts_used(experts: int, rows: int) -> float:
    """If each row goes to any expert with the same chance."""
    return experts * (1 - (1 - 1 / experts) ** rows)


def _fused_experts(operator: Operator) -> Work | None:
    """Its tensors are the tokens, both weights of all experts, and each token's choices."""
    x, up, down, choices = operator.tensors[:4]
    (tokens, hidden), (experts, width, _), (_, top_k) = x.shape, up.shape, choices.shape
    if down.shape[:2] != (experts, hidden) or choices.shape[0] != tokens:
        return None
    if any(len(t.shape) == 1 and t.shape[0] > experts for t in operator.tensors[4:]):
        return None  # A map of all ranks' experts. How many of the choices fall on this rank is not recorded.
    inner = down.shape[2] * hidden // up.shape[2]  # Both weights are packed alike.
    used = experts * (1 - (1 - min(1, top_k / experts)) ** tokens)
    moved = 2 * x.bytes + (up.bytes + down.bytes) * used / experts
    dtype = up.dtype if up.dtype in ("fp8", "int8", "fp4") else x.dtype
    name = f"{experts} experts {inner}x{hidden}, top {top_k} of {tokens} rows"
    flops = 2 * tokens * top_k * hidden * (width + inner)
    return Work("moe", name, (tokens, experts, top_k, hidden, inner), dtype, flops, round(moved))


def _grouped_mm(operator: Operator) -> Work | None:
    x, weights = operator.tensors[:2]
    experts, k, n = weights.shape
    if x.shape[-1] != k:
        return None
    rows = x.elements // k
    used = experts if len(x.shape) == 3 else _experts_used(experts, rows)
    moved = x.bytes + weights.bytes * used / experts + rows * n * max(x.bytes_each, 2)
    name = f"{experts} experts {n}x{k}, {rows} rows"
    return Work("moe", name, (rows, experts, n, k), x.dtype, 2 * rows * n * k, round(moved))


_FORMULAS: tuple[tuple[str, Callable[[Operator], Work | None]], ...] = (
    (r"aten::(mm|bmm|matmul|mv|dot|_int_mm|_scaled_mm(_v2)?)|Matmul(DeviceOperation)?", _matmul),
    (r"aten::(addmm_?|baddbmm_?|addmv|_addmm_activation)|_C::cutlass_scaled_mm(_azp)?", _after_one),
    (r"sgl_kernel::(fp8|int8)(_blockwise)?_scaled_mm|\w+::bmm_fp8", _matmul),
    (
        r"aten::(linear|_weight_int8pack_mm)|(mkldnn|onednn)::_?q?linear_pointwise|aiter::gemm_a\d+w\d+\w*",
        _linear,
    ),
    (r"vllm::(\w*unquantized_gemm|w8a8_\w*block|rocm_aiter_(triton_|w8a8_)?gemm)\w*", _linear),
    (r"vllm::fp8_gemm_nt_op|sglang::deep_gemm_fp8_fp8_bf16_nt", _each_with_its_scale),
    (r"_C::cutlass_scaled_fp4_mm", _output_first),
    (r"_rocm_C::(wvSplitK|LLMM1)\w*", _weight_first),
    (r"\w+::(gptq_|awq_)?marlin_gemm", _marlin),
    (r"aten::_weight_int4pack_mm\w*", _int4),
    (r"aten::_?scaled_dot_product_(?!\w*backward)\w+", _attention),
    (r"flash_attn(_3)?::_flash_attn_forward|aiter::(mha|fmha_v3)_fwd", lambda call: _attention(call, False)),
    (r"aten::(_?convolution|conv[123]d|(cudnn|miopen|mkldnn)_convolution)", _convolution),
    (r"\w+::((inplace_|outplace_)?fused_experts|(rocm_aiter_)?fused_moe_?|moe_forward)", _fused_experts),
    (r"\w+::_?(scaled_)?grouped_mm\w*", _grouped_mm),
)


@lru_cache(10_000)
def _formula(name: str) -> Callable[[Operator], Work | None] | None:
    return next((formula for pattern, formula in _FORMULAS if re.fullmatch(pattern, name)), None)


def _rotated_part(operator: Operator) -> float:
    """Of each head. The head's size is followed by the table of angles, which is as wide as that part."""
    size, angles = (*operator.values[3:4], "")[0], (*operator.arguments[4:5], None)[0]
    return min(1, angles.shape[-1] / int(size)) if angles and size.isdecimal() else 1


def _streamed(operator: Operator) -> Work | None:
    """Only for operators that touch all of their tensors, which a gather or a cache write does not."""
    name, tensors, own_class = operator.name, operator.tensors, op_class(operator.name)
    largest = max(tensors, key=lambda t: t.elements)
    elements, moved, flops_each = largest.elements, sum(t.bytes for t in tensors), 1
    if name.startswith("triton_"):
        # Its last arguments are the sizes of its loops. Of a far larger tensor it reads only some rows.
        loops = [int(value) for value in operator.values[-2:] if value.isdecimal()]
        elements = math.prod(loops[-1:] if name.startswith("triton_poi") else loops) if loops else 0
        moved = sum(t.bytes if t.elements <= 4 * elements else elements * t.bytes_each for t in tensors)
    elif own_class == "norm":
        if re.search("rope|rotary", name):
            return None  # It touches only the queries and keys, and few rows of its table of angles.
        # With a residual, it reads two such tensors and writes two. Any of them may be an argument.
        passed = [t.bytes_each for t in tensors if t.elements == elements]
        residual = "add" in name or (name.startswith("_C::rms_norm") and len(passed) == 3)
        moved += max(0, (4 if residual else 2) - len(passed)) * elements * max(passed)
        flops_each = _NORM_FLOPS
    elif re.fullmatch(r"aten::(copy|fill|zero)_", name):
        flops_each = 0
    elif re.fullmatch(rf"aten::({POINTWISE}|_?(log_)?softmax)_?", name):
        elements = math.prod(_broadcast(*(t.shape for t in tensors)))
        compares = re.fullmatch(r"aten::(eq|ne|[lg][te])", name)
        if len(tensors) < 3 or not re.fullmatch("aten::(add|sub|mul|div)", name):  # A third is its `out`.
            moved += elements * (1 if compares else max(t.bytes_each for t in tensors))
    elif "rotary_embedding" in name:
        largest = tensors[1]
        rotated = [t for t in tensors[1:3] if t.shape[0] == largest.shape[0]]
        part, flops_each = _rotated_part(operator), 3
        elements = round(part * sum(t.elements for t in rotated))
        moved = 2 * part * sum(t.bytes for t in rotated)
    elif not re.search(r"_and_mul$|(fp8|int8)_quant$|aten::(sum|mean|a?max|a?min|argmax|argmin)$", name):
        return None
    if not elements or own_class not in ("norm", "elementwise", "reduce"):
        return None
    text = f"{name.rpartition('::')[2]} {_text(largest.shape)}"
    return Work(own_class, text, largest.shape, largest.dtype, flops_each * elements, round(moved))
