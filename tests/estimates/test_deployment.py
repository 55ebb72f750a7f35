from dataclasses import replace

import pytest

from kprof.errors import KprofError
from kprof.estimates.deployment import CannotRun, Deployment, check_costs
from kprof.hardware.sheets import SHEETS
from kprof.models.layers import Layout
from tests.estimates.models import LAYER_WEIGHTS, NORM_WEIGHTS, TABLE_WEIGHTS, costs, wide

H100, A100 = SHEETS["h100"], SHEETS["a100"]
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
POSITION = 2 * 2 * 8 * 128 * 2  # Two layers of keys and values.


@pytest.mark.parametrize(
    ("weights", "target", "each"),
    [
        ("checkpoint", "h100", 2),
        ("fp8", "h100", 1),
        ("4-bit", "h100", 0.5 + 2.5 / 128),
        ("4-bit", "b200", 0.5625),
    ],
)
def test_the_layers_are_packed_and_the_tables_are_not(weights, target, each):
    found = Deployment(wide(), SHEETS[target], weights=weights).weight_bytes()
    assert found == 2 * LAYER_WEIGHTS * each + 2 * (2 * TABLE_WEIGHTS + NORM_WEIGHTS)


def test_a_checkpoint_keeps_its_own_packing():
    packed = wide(quantization_config=FP8)
    sizes = [
        Deployment(packed, H100, weights=name).weight_bytes() for name in ("checkpoint", "fp8", "16-bit")
    ]
    assert sizes == [packed.weight_bytes, packed.weight_bytes, wide().weight_bytes]


def test_the_cache_is_split_by_heads_until_there_are_too_few():
    held = [Deployment(wide(), H100, gpus).cache_bytes(100, 3, gpus) for gpus in (1, 8, 16)]
    assert held == [300 * POSITION, 300 * POSITION // 8, 300 * POSITION // 8]
    assert Deployment(wide(), H100, cache="fp8").cache_bytes(100, 3) == 150 * POSITION


def test_every_gpu_has_the_whole_of_a_latent_cache():
    latent = costs("deepseek_v3")
    assert Deployment(latent, H100, 4).cache_bytes(100, 3, 4) == latent.layout.cache_bytes(100, 3)


def test_the_largest_batch_and_context_fit_and_one_more_does_not():
    on = Deployment(wide(), SHEETS["l4"])
    batch, context = on.max_batch(4000), on.max_context(1000)
    assert [on.fits(4000, batch), on.fits(4000, batch + 1)] == [True, False]
    assert [on.fits(context, 1000), on.fits(context + 1, 1000)] == [True, False]
    assert on.max_context(1) == 4096  # The model's own limit.


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({}, (H100, 3), r"3 does not divide the model's 32 heads .* These do: 1, 2, 4, 8, 16, 32$"),
        ({}, (A100, 1, "fp8"), "A100 80 GB SXM cannot multiply in fp8. Choose"),
        ({}, (H100, 1, "fp4"), "cannot multiply in fp4"),
        ({}, (H100, 1, "mxfp4"), "cannot multiply in fp4"),
        ({}, (SHEETS["t4"], 1, "bfloat16"), "cannot multiply in bfloat16"),
        ({"quantization_config": FP8}, (A100,), "fp8, which this checkpoint is in"),
        ({"quantization_config": {"quant_method": "hqq"}}, (H100,), "recipe of hqq .*: choose `weights`"),
    ],
)
def test_what_cannot_run_is_refused(changes, arguments, message):
    with pytest.raises(CannotRun, match=message):
        Deployment(wide(**changes), *arguments)


def test_a_family_whose_costs_are_not_known_is_refused():
    with pytest.raises(KprofError, match=r"costs of it \(llama\) are not known: it has no list"):
        check_costs(replace(wide(), layout=Layout(failure="it has no list of layers")), "it")


def test_mxfp4_weights_are_unpacked_only_on_a_gpu_without_fp4():
    packed = costs("gpt_oss", quantization_config={"quant_method": "mxfp4"})
    experts = next(matrix for matrix in packed.matrices if matrix.role == "experts")
    found = [Deployment(packed, SHEETS[name]).operands(experts).unpacks_weights for name in ("h100", "b200")]
    assert found == [True, False]
    assert Deployment(packed, H100, weights="mxfp4").weight_bytes() == packed.weight_bytes
