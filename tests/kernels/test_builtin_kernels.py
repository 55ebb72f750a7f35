"""The built-in kernels, in Triton's interpreter and in its compiler."""

import math
import re
from dataclasses import replace
from importlib.util import find_spec
from unittest.mock import MagicMock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kprof.hardware.gpus import TARGETS
from kprof.kernels.registry import ALL_KERNELS, builtin_literal
from kprof.tuning.outcomes import after_compiling
from tests.kernels.interpreted import builtin
from tests.kernels.ragged import configs, shapes
from tests.tuning.conftest import _workers  # noqa: F401
from tests.tuning.forked import ForkedWorker
from tests.tuning.sweeps import sweep_context

pytest.importorskip("triton")

ATTENTION = {"batch": 2, "tokens": 45, "heads": 4, "kv_heads": 2, "head_size": 40}
MOE = {"tokens": 21, "experts": 5, "top_k": 3, "hidden_size": 72, "expert_size": 40}
RAGGED = [
    ("flash_attention", ATTENTION, {"BLOCK_M": 32, "BLOCK_N": 16}),
    ("flash_attention", ATTENTION | {"causal": False}, {"BLOCK_M": 16, "BLOCK_N": 32, "PRE_LOAD_V": True}),
    ("flash_attention", ATTENTION | {"tokens": 1, "kv_heads": 1}, {"BLOCK_M": 256, "BLOCK_N": 128}),
    ("prefix_prefill", ATTENTION | {"context": 37, "page_size": 5}, {"BLOCK_M": 32, "BLOCK_N": 16}),
    ("prefix_prefill", ATTENTION | {"context": 0, "batch": 3}, {"BLOCK_M": 16}),
    ("masked_softmax", {"batch": 1, "tokens": 3, "hidden_size": 16384}, {}),
    ("masked_softmax", {"batch": 1, "tokens": 3, "hidden_size": 20011}, {"BLOCK_SIZE": 4096}),
    ("fused_moe", MOE, {"BLOCK_SIZE_N": 32, "GROUP_SIZE_M": 4}),
    ("fused_moe", MOE | {"tokens": 1, "hidden_size": 128}, {"BLOCK_SIZE_M": 64, "GROUP_SIZE_M": 16}),
    ("fused_moe", MOE | {"expert_shards": 2}, {}),
    (
        "fused_moe",
        MOE | {"tokens": 600, "experts": 2, "top_k": 2},
        {"BLOCK_SIZE_M": 256, "BLOCK_SIZE_N": 128},
    ),
]


FUSED = ("masked_softmax", "cifg", "moe_dispatch", "cross_attention")
FUNCTIONS = "tests.kernels.interpreted"


@pytest.fixture(scope="module")
def worker():
    with ForkedWorker({"TRITON_INTERPRET": "1"}) as started:
        yield started


@pytest.fixture
def interpreter(worker):
    return lambda function, *arguments: worker.call(f"{FUNCTIONS}:{function}", *arguments)


@pytest.mark.parametrize(("name", "shape", "config"), RAGGED)
def test_right_on_ragged_sizes(interpreter, name, shape, config):
    assert interpreter("fault", name, shape, config) is None


@pytest.mark.parametrize("name", ALL_KERNELS)
def test_right_on_any_shape_with_any_config(interpreter, name):
    @settings(max_examples=20 if name in FUSED else 6, derandomize=True, database=None, deadline=None)
    @given(shapes(name), configs(name), st.integers(0, 99))
    def check(shape, config, seed):
        assert interpreter("fault", name, shape, config, seed) is None

    check()


@pytest.mark.parametrize("name", ALL_KERNELS)
def test_right_on_inputs_that_are_not_contiguous(interpreter, name):
    small = {key: min(size, 20) for key, size in builtin(name).check_shape.items()}
    assert interpreter("fault_when_strided", name, small) is None


def test_one_mask_may_serve_every_row(interpreter):
    out = interpreter("launched", "masked_softmax", [[1.0, 2.0]] * 3, [False, True], 1.0)
    assert out == [[0, 1]] * 3


def test_attention_reaches_tokens_beyond_a_32_bit_offset(worker):
    assert worker.call("tests.kernels.far_apart:largest_error") < 0.01


def test_flash_attention_keeps_within_cudas_grid(monkeypatch):
    kernel, triton_kernel = builtin("flash_attention"), MagicMock()
    monkeypatch.setattr("kprof.kernels.flash_attention.attention", triton_kernel)
    kernel.launch(*kernel.inputs("meta", **kernel.shape | {"batch": 2048}), **kernel.default_config)
    (grid,) = triton_kernel.__getitem__.call_args.args
    assert math.prod(grid) == 2048 * 32 * 4096 // 64
    assert all(size < 2**16 for size in grid[1:])


def test_a_fully_masked_row_gives_zeros_and_a_masked_value_is_never_read(interpreter):
    x = [[1.0, 2.0, 3.0], [1e4, math.nan, 1e4 + 2 * math.log(3)]]
    masked, kept = interpreter("launched", "masked_softmax", x, [[False] * 3, [True, False, True]], 2.0)
    assert masked == [0, 0, 0]
    assert kept == pytest.approx([0.25, 0, 0.75], abs=1e-3)


def test_the_cell_follows_its_formula(interpreter):
    f = 1 / (1 + math.exp(-(1 * 0.5 + 2 * -1 + 0.25)))
    c = f * 2 + (1 - f) * math.tanh(1 * 0.1 + 2 * 0.2 - 1)
    out, cell = interpreter("launched", "cifg", [[1.0]], [[2.0]], [[0.5, -1.0]], [0.25], [[0.1, 0.2]], [-1.0])
    assert (out[0][0], cell[0][0]) == pytest.approx((math.tanh(c), c), rel=1e-5)


def test_a_router_names_distinct_real_experts_whatever_its_logits(interpreter):
    logits = [[1.0, 1.0, 1.0], [-math.inf, 0.0, -math.inf], [math.nan] * 3]
    weights, indices, probabilities = interpreter("launched", "moe_dispatch", logits, 2)
    assert indices == [[0, 1], [1, 0], [0, 1]]
    assert weights[:2] == [[0.5, 0.5], [1, 0]]
    assert probabilities[0] == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    ("indices", "right"),
    [([0, 1], True), ([2, 0], True), ([0, 0], False), ([0, 3], False), ([0, 4], False), ([0, -2], False)],
)
def test_any_way_of_breaking_a_tie_is_right_and_nothing_else_is(indices, right):
    import torch

    from kprof.kinds.kernel.float64 import Float64Checker

    kernel, logits = builtin("moe_dispatch"), torch.tensor([[2.0, 2.0, 2.0, 1.0]])
    weights, _, probabilities = kernel.reference(logits, 2)
    fault, _ = Float64Checker(lambda: (logits, 2), kernel).check(
        lambda: (weights, torch.tensor([indices]), probabilities)
    )
    assert (fault is None) == right


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", ALL_KERNELS)
def test_the_pytorch_and_mlx_forms_are_right(name, dtype):
    import torch

    from kprof.backends import cpu
    from kprof.kinds.kernel.float64 import Float64Checker
    from kprof.kinds.kernel.implementations import check_implementation, descriptions

    kernel = replace(builtin(name), tolerance=1e-4 if dtype == "float32" else None)
    shape = {**kernel.shape, **kernel.check_shape, "dtype": dtype}
    torch.manual_seed(0)
    shape |= {"expert_shards": 2} if name == "fused_moe" else {}
    checker = Float64Checker(lambda: kernel.inputs("cpu", **shape), kernel)
    names = set(descriptions(kernel)) - {"torch_compile"} - (set() if find_spec("mlx") else {"mlx"})
    faults = {form: check_implementation(form, kernel, {}, checker, cpu.info(), 1).fault for form in names}
    assert {"torch_unfused", "torch_best"} <= names
    assert (checker.inexact, faults) == (None, dict.fromkeys(names))


@pytest.mark.parametrize("name", FUSED)
def test_the_bytes_counted_are_each_input_and_output_once(name):
    from kprof.tuning.correctness import tensors_in

    kernel = builtin(name)
    shape = {**kernel.shape, **kernel.check_shape}
    arguments = kernel.inputs("cpu", **shape)
    tensors = tensors_in([arguments, kernel.reference(*arguments)])
    assert kernel.bytes_moved(**shape) == sum(tensor.nbytes for tensor in tensors)


@pytest.mark.parametrize("name", ["cifg", "cross_attention"])
def test_the_flops_counted_are_those_that_torch_counts(name):
    from torch.utils.flop_counter import FlopCounterMode

    kernel = builtin(name)
    shape = {**kernel.shape, **kernel.check_shape}
    with FlopCounterMode(display=False) as counter:
        (kernel.unfused or kernel.reference)(*kernel.inputs("meta", **shape))
    assert kernel.flops(**shape) == counter.get_total_flops()


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "gfx942"])
def test_each_default_compiles_and_fits(architecture):
    odd = [
        ("masked_softmax", {"hidden_size": 50257, "dtype": "bfloat16"}),
        ("moe_dispatch", {"experts": 60, "top_k": 3, "dtype": "float32"}),
        ("cross_attention", {"tokens": 1, "kv_tokens": 1}),
    ]
    target = TARGETS[architecture]
    with ForkedWorker({"TRITON_INTERPRET": "0"}) as worker:
        for name, shape in [*((name, {}) for name in ALL_KERNELS), *odd * (architecture == "sm_90")]:
            attempt = worker.call(f"{FUNCTIONS}:compiled", name, architecture, shape)
            row = after_compiling({}, attempt, target, target.shared_bytes)
            assert (name, row.outcome, row.reason) == (name, "fits", None)
            assert row.occupancy > 0
            if name in FUSED:
                # One launch that spills nothing leaves no intermediate in device memory.
                assert (name, len(attempt.kernels), row.spill_bytes) == (name, 1, 0)


@pytest.mark.parametrize("name", ["flash_attention", "prefix_prefill"])
def test_attention_is_pipelined_by_default_and_masks_only_its_last_blocks(name):
    with ForkedWorker({"TRITON_INTERPRET": "0"}) as worker:
        *whole, diagonal = worker.call("tests.kernels.ir:loops", name, "sm_90", {})
    assert all(loop.count("async_copy_global_to_local") >= 2 for loop in (*whole, diagonal))
    masks_scores = re.compile(r"arith\.select .*xi1.*xf32")
    assert masks_scores.search(diagonal)
    assert [bool(masks_scores.search(loop)) for loop in whole] == [False] * (1 + (name == "prefix_prefill"))


@pytest.mark.parametrize("name", ALL_KERNELS)
def test_every_parameter_reaches_the_compiler(name):
    kernel = builtin(name)
    # The smallest tiles and narrow heads take the least time to compile.
    first = kernel.default_config | {key: min(kernel.space[key]) for key in kernel.space if "BLOCK" in key}
    others = [
        first | {key: next(v for v in values if v != first[key])} for key, values in kernel.space.items()
    ]
    shape = {"head_size": 32} if "head_size" in kernel.shape else {}
    with sweep_context(name, shape=shape).compilers(TARGETS["mi300x"], 1) as pool:
        compiled = [pool.ask("compile", config).kernels for config in (first, *others)]
    assert len({tuple(each.binary for each in kernels) for kernels in compiled}) == 1 + len(kernel.space)


def test_the_spaces_have_their_stated_sizes():
    sizes = {name: math.prod(map(len, builtin_literal(name, "SPACE").values())) for name in ALL_KERNELS}
    stated = {"flash_attention": 480, "prefix_prefill": 144, "fused_moe": 1920}
    assert sizes.items() >= (stated | dict(zip(FUSED, (25, 108, 24, 216), strict=True))).items()


def test_routing_is_uneven_and_only_chosen_experts_are_counted():
    import torch

    from kprof.kernels.fused_moe import route

    torch.manual_seed(0)
    weights, chosen = route(4096, 256, 8)
    loads = chosen.flatten().bincount(minlength=256).float()
    assert all(len(set(row)) == 8 for row in chosen.tolist())
    assert torch.allclose(weights.sum(1), torch.ones(4096))
    assert loads.max() > 3 * loads.mean()
    kernel = builtin("fused_moe")
    one_token = {**kernel.shape, "tokens": 1}
    assert kernel.flops(**one_token | {"experts": 1, "expert_shards": 256}) > 0
    assert kernel.bytes_moved(**one_token) == (8 * 3 * 512 * 3584 + 2 * 3584) * 2
    assert kernel.flops(**one_token) == 2 * 8 * 3 * 512 * 3584
