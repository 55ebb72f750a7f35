import pytest

from kprof.estimates import ops
from kprof.estimates.deployment import Deployment
from kprof.estimates.model import estimate_step
from kprof.estimates.step import step_calls
from kprof.hardware.sheets import SHEETS
from tests.estimates.models import LAYER_WEIGHTS, TABLE_WEIGHTS, costs, wide
from tests.models.families import FAMILIES
from tests.tiny_models import MODELS

H100 = SHEETS["h100"]


def total(on, phase, context, batch, op_class, figure):
    calls = step_calls(on, phase, context, batch, evenness=1)
    return sum(call.times * getattr(call.work, figure) for call in calls if call.op_class == op_class)


@pytest.mark.parametrize("gpus", [1, 4])
def test_a_prefill_multiplies_every_token_by_the_layers_and_the_last_by_the_head(gpus):
    flops = total(Deployment(wide(), H100, gpus), "prefill", 512, 3, "gemm", "useful_flops")
    assert flops == 2 * 3 * (512 * 2 * LAYER_WEIGHTS + TABLE_WEIGHTS) / gpus


def test_a_layer_has_four_matmuls_and_two_all_reduces():
    calls = step_calls(Deployment(wide(), H100, 2), "decode", 512, 1, evenness=1)
    counts = [
        sum(call.times for call in calls if call.op_class == name) for name in ("gemm", "communication")
    ]
    assert counts == [2 * 4 + 1, 2 * 2 + 2]


def test_rounding_activations_moves_them_again_and_only_eight_bits_scale_whole_rows():
    fp8, fp4 = (ops.matmul(8, 64, 32, ops.Operands(dtype, weight_bytes=1)) for dtype in ("fp8", "fp4"))
    assert fp8.bytes == 64 * 32 + 8 * (64 + 32) * 2 + 2 * 8 * 32
    assert fp8.elements > 8 * 32
    assert fp4.elements == 0


def test_attention_reads_no_more_than_its_window():
    on = Deployment(costs("gpt_oss"), H100)  # One of its three layers sees everything.
    near, far = (total(on, "decode", context, 1, "attention", "bytes") for context in (100, 200))
    assert far - near == 100 * 2 * 2 * 32 * 2


def test_one_token_reads_its_own_experts_and_many_read_all():
    assert [round(ops.active_experts(tokens, 128, 4, 0.5)) for tokens in (1, 2048)] == [4, 128]


@pytest.mark.parametrize("family", [*MODELS, *FAMILIES])
def test_every_family_has_a_step_that_grows_with_its_batch_within_its_range(family):
    found = costs(family)
    on = Deployment(found, H100)
    assert (on.weight_bytes(), on.cache_bytes(50, 2)) == (found.weight_bytes, found.layout.cache_bytes(50, 2))
    for phase in ("prefill", "decode"):
        one, many = (estimate_step(Deployment(found, H100, 2), phase, 2048, batch) for batch in (1, 64))
        assert 0 < one.roofline_ms <= one.low_ms < one.ms < min(one.high_ms, many.ms)
        assert ("moe" in one.parts) == bool(found.layout.expert_shapes())


def test_matmuls_are_bound_by_memory_in_decode_and_by_compute_in_prefill():
    on = Deployment(wide(), H100)
    bounds = [estimate_step(on, phase, 4096, 1).parts["gemm"].bound for phase in ("decode", "prefill")]
    assert bounds == ["memory", "compute"]


def test_a_range_widens_with_each_thing_that_has_no_data():
    found = [
        estimate_step(Deployment(wide(), SHEETS[n]), "prefill", 4096, 8) for n in ("h100", "a100", "a10g")
    ]
    assert found[0].spread < found[1].spread < found[2].spread
    assert found[2].without_data == ("whole steps on sm_86", "kernels on sm_86", "whole prefills")


def test_a_measured_point_narrows_the_range_unless_it_is_far_outside_it():
    found = estimate_step(Deployment(wide(), H100), "decode", 4096, 1)
    assert found.corrected(1.1).spread < found.spread < found.corrected(4).spread
