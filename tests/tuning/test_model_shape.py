import importlib.util

import pytest

from kprof.kernels.registry import builtin_literal
from kprof.models.download import resolve
from kprof.plan.sources import Source
from kprof.tuning.model_shape import read_model_shape
from kprof.tuning.shapes import resolve_shape
from tests.models.families import write_config
from tests.tuning.sweeps import settings


def swept(kernel, folder):
    model = read_model_shape(folder, "it")
    shape = resolve_shape(builtin_literal(kernel, "SHAPE"), settings(kernel, model="owner/name"), model.sizes)
    return shape, " ".join(f"{w.message} {w.next_step}" for w in model.warnings(shape))


def test_sizes_that_a_config_leaves_out_are_its_familys(tmp_path):
    folder = write_config(tmp_path, "gemma3", text_config={"hidden_size": 64, "num_hidden_layers": 1})
    shape, said = swept("flash_attention", folder)
    assert (shape["heads"], shape["kv_heads"], shape["head_size"], said) == (8, 4, 256, "")


def test_latent_experts_are_swept_at_their_own_width_and_said_to_have_no_gate(tmp_path):
    folder = write_config(tmp_path, "nemotron_h", hybrid_override_pattern="ME*", moe_latent_size=16)
    shape, said = swept("fused_moe", folder)
    assert (shape["hidden_size"], "no gate" in said) == (16, True)
    shape, said = swept("masked_softmax", folder)
    assert (shape["hidden_size"], said) == (64, "")


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("gemma4_text", "`shape: {heads: 4, kv_heads: 2, head_size: 32}`"),
        ("deepseek_v3", "keys of 24 beside values of 16"),
    ],
)
def test_what_one_head_size_cannot_stand_for_is_named(tmp_path, family, expected):
    shape, said = swept("flash_attention", write_config(tmp_path, family))
    assert shape["head_size"] == 16
    assert expected in said


@pytest.mark.parametrize("installed", [True, False])
def test_a_model_that_cannot_be_built_is_swept_as_its_config_states_it(tmp_path, monkeypatch, installed):
    if not installed:
        monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    shape, said = swept("flash_attention", write_config(tmp_path, "qwen3", model_type="novel"))
    assert (shape["heads"], shape["kv_heads"], shape["head_size"]) == (4, 2, 32)
    assert "unchecked" in said
    assert ("needs transformers>" if installed else "not installed") in said


def test_a_recipe_beside_the_config_is_part_of_the_models_version(tmp_path):
    source = Source(str(write_config(tmp_path, "llama")), model=True, config_only=True)
    before = resolve(source).version
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    assert resolve(source).version != before


def compressed(strategy, number="int", bits=8, **activations):
    weights = {"num_bits": bits, "type": number, "strategy": strategy}
    group = {"weights": weights, "input_activations": activations or None}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ({"quant_method": "fp8", "weight_block_size": [64, 128]}, ("fp8_w8a8", "block", 64)),
        ({"quant_method": "fp8"}, ("fp8_w8a8", "tensor", 128)),
        (compressed("channel", num_bits=8), ("int8_w8a8", "channel", 128)),
        (compressed("channel"), ("int8_w8a16", "channel", 128)),
        (compressed("group", bits=4), None),
    ],
)
def test_a_quantised_kernel_takes_the_models_scheme(tmp_path, monkeypatch, recipe, expected):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    folder = write_config(tmp_path, "qwen3_moe", quantization_config=recipe)
    shape, said = swept("quantised_moe", folder)
    assert ("is quantised" in said) == (expected is None)
    assert expected in (None, (shape["quantisation"], shape["scales"], shape["block_n"]))
    assert "`quantised_moe`" in swept("fused_moe", folder)[1]
