"""The fp8 and int8 kernels, in Triton's interpreter, in its compiler and on a GPU."""

import pytest

from kprof.hardware.gpus import TARGETS
from kprof.kernels.registry import check_builtin_shape, check_builtin_sizes
from kprof.tuning.outcomes import after_compiling
from tests.kernels import quantised
from tests.tuning.conftest import _workers  # noqa: F401
from tests.tuning.forked import ForkedWorker

pytest.importorskip("triton")

FP8, INT8 = {"quantisation": "fp8_w8a8"}, {"quantisation": "int8_w8a8"}
SMALL_BLOCKS = {"block_n": 32, "block_k": 64}
CASES = [
    *(
        ("quantised_moe", scheme | {"scales": scales}, {})
        for scheme in (FP8, INT8)
        for scales in ("tensor", "channel", "block")
    ),
    ("quantised_moe", {"quantisation": "int8_w8a16", "scales": "channel"}, {}),
    ("quantised_moe", SMALL_BLOCKS | {"expert_shards": 2}, {"BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 16}),
    ("quantised_moe", {"projection": "down"}, {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 64}),
    ("block_matmul", FP8, {}),
    ("block_matmul", INT8 | SMALL_BLOCKS, {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_K": 32}),
]


@pytest.fixture(scope="module")
def interpreted():
    with ForkedWorker({"TRITON_INTERPRET": "1"}) as worker:
        yield lambda function, *arguments: worker.call(f"{quantised.__name__}:{function}", *arguments)


@pytest.mark.parametrize(("name", "shape", "config"), CASES)
def test_right_on_ragged_sizes(interpreted, name, shape, config):
    assert interpreted("fault", name, shape, config, "gfx942" if config else "sm_80") is None


@pytest.mark.parametrize("shape", [{"scales": "tensor"}, {"scales": "channel"}, {}, {"block_n": 32}])
def test_right_with_the_operands_swapped_as_on_hopper(interpreted, shape):
    assert interpreted("fault", "quantised_moe", shape, {}, "sm_90") is None


@pytest.mark.parametrize("mistake", ["shifted", "tenth_too_large"])
@pytest.mark.parametrize(("name", "shape"), [case[:2] for case in CASES if not case[2]])
def test_the_kernels_own_tolerance_catches_a_wrong_scale(name, shape, mistake):
    assert "differs from the reference" in quantised.fault_of_wrong_scales(name, shape, mistake)


@pytest.mark.parametrize(("name", "shape"), [CASES[at][:2] for at in (0, 7, 8, 9)])
def test_the_flops_counted_are_those_that_torch_counts(name, shape):
    from torch.utils.flop_counter import FlopCounterMode

    kernel, checker = quantised.checker_of(name, shape, None)
    with FlopCounterMode(display=False) as counter:
        kernel.reference(*checker.arguments)
    assert kernel.flops(**kernel.shape | kernel.check_shape | shape) == counter.get_total_flops()


def test_an_8_bit_matmul_is_not_set_against_the_ceiling_of_its_outputs_dtype():
    from tests.kinds.sweep.test_section import moe_result

    facts = moe_result(1).facts
    for scheme, dtype in [("int8_w8a8", "int8_w8a8"), ("int8_w8a16", "bfloat16")]:
        facts.shape = {"dtype": "bfloat16", "quantisation": scheme}
        assert facts.dtype == dtype


def test_a_step_along_k_beyond_one_scale_is_wrong_and_no_part_of_a_sweep(interpreted):
    for name in ("quantised_moe", "block_matmul"):
        kernel, config = quantised.builtin(name), {"BLOCK_SIZE_K": 256}
        assert not kernel.valid(config, kernel.shape)
        assert "differs" in interpreted("fault", name, {}, config, "sm_80", None)


@pytest.mark.parametrize("architecture", ["sm_90", "gfx942"])
def test_each_default_compiles_and_fits(architecture):
    target, others = TARGETS[architecture], [("quantised_moe", INT8 | {"scales": "channel"})]
    with ForkedWorker({"TRITON_INTERPRET": "0"}) as worker:
        for name, shape in [("quantised_moe", {}), ("block_matmul", {}), *others * (architecture == "sm_90")]:
            attempt = worker.call("tests.kernels.interpreted:compiled", name, architecture, shape)
            row = after_compiling({}, attempt, target, target.shared_bytes)
            assert (name, row.outcome, row.reason) == (name, "fits", None)


def test_a_scheme_that_no_kernel_has_is_refused():
    with pytest.raises(ValueError, match=r"'blocks' is not a value of scales.*block"):
        check_builtin_sizes("quantised_moe", {"scales": "blocks"})
    with pytest.raises(ValueError, match="kernel: quantised_moe"):
        check_builtin_sizes("fused_moe", {"dtype": "fp8_w8a8"})
    with pytest.raises(ValueError, match="scales: channel"):
        check_builtin_shape({"quantisation": "int8_w8a16", "scales": "block"})


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "shape", "config"), [CASES[at] for at in (0, 1, 4, 5, 6, 7, 8, 10)])
def test_right_on_a_gpu(name, shape, config):
    assert quantised.fault(name, shape, config, tolerance=None, device="cuda") is None


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "shape", "config"),
    [
        ("quantised_moe", {}, {}),
        ("quantised_moe", {"scales": "channel"}, {"BLOCK_SIZE_M": 64}),
        ("block_matmul", {}, {}),
    ],
)
def test_rounding_stays_within_the_tolerance_at_a_real_size(name, shape, config):
    full = quantised.builtin(name).shape | {"tokens": 1024} | ({"experts": 16} if "moe" in name else {})
    assert quantised.fault(name, full | shape, config, tolerance=None, device="cuda") is None
