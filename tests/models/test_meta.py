"""Costs from a config alone. The expected values are worked out from each family's design."""

import json

import pytest

from kprof.errors import KprofError
from kprof.models.layers import Experts, Heads, Indexer
from tests.models.families import FAMILIES, write_config
from tests.tiny_models import MODELS

POSITION = 2 * 2 * 16 * 2  # A key and a value for two heads of 16, in bfloat16.


@pytest.fixture
def costs(tmp_path):
    from kprof.models.meta import read_costs

    return lambda family, **changes: read_costs(write_config(tmp_path, family, **changes), "it")


@pytest.mark.parametrize("family", [*MODELS, *FAMILIES])
def test_the_cache_and_the_parameters_are_those_of_the_model_when_it_runs(costs, tmp_path, family):
    import torch
    import transformers

    from kprof.models.torch_layers import _tensors

    found = costs(family)
    wrapped = family in ("qwen3_vl", "mistral3")
    auto = transformers.AutoModelForImageTextToText if wrapped else transformers.AutoModelForCausalLM
    model = auto.from_config(transformers.AutoConfig.from_pretrained(tmp_path), dtype=torch.bfloat16)
    output = model(torch.ones(2, 3, dtype=torch.long), use_cache=True)
    [cache] = [value for value in output.values() if isinstance(value, transformers.Cache)]
    held = [list(vars(layer).values()) for layer in cache.layers]
    assert found.layout.cache_bytes(3, 2) == sum(t.nbytes for t in _tensors(held) if t.ndim > 1)
    parameters = (
        found.language_parameters if family == "llama4" else found.parameters
    )  # It has no tower here.
    assert (parameters, found.layout.uncounted()) == (model.num_parameters(), None)


def test_each_layer_has_its_own_heads_and_window_and_may_read_anothers_cache(costs):
    layout = costs("gemma4_text").layout
    local, wide = Heads(4, 2, 16, 16), Heads(4, 2, 32, 32)
    assert [(each.shape, each.window, each.cache_of) for each in layout.attention()] == [
        (local, 8, None),
        (wide, None, None),
        (local, 8, 0),
        (wide, None, 1),
    ]
    assert layout.cache_bytes(100, 1) == 8 * POSITION + 100 * 2 * POSITION


def test_sparse_latent_attention_keeps_a_latent_and_an_index_key(costs):
    attention = costs("glm_moe_dsa").layout.attention()[0]
    assert (attention.shape, attention.latent_rank) == (Heads(4, 4, 24, 16), 64)
    assert (attention.position_bytes, attention.indexer) == (2 * (64 + 8), Indexer(2 * 16, 2 * 16, 8))


@pytest.mark.parametrize(
    ("family", "changes", "expected"),
    [
        ("mixtral", {}, Experts(8, 2, 64, 128, True)),
        ("gpt_oss", {}, Experts(8, 2, 64, 128, True)),  # Transposed, with biases.
        ("deepseek_v3", {}, Experts(8, 2, 64, 32, True)),  # It chooses groups first.
        ("llama4", {}, Experts(4, 1, 64, 128, True)),  # Its experts are given no indices.
        (
            "nemotron_h",
            {"hybrid_override_pattern": "ME*", "moe_latent_size": 16, "moe_intermediate_size": 48},
            Experts(8, 2, 16, 48, False),
        ),
    ],
)
def test_experts_have_the_shape_that_they_multiply(costs, family, changes, expected):
    assert list(costs(family, **changes).layout.expert_shapes()) == [expected]


def test_a_state_that_is_kept_outside_the_cache_counts(costs):
    layers = costs("recurrent_gemma", hidden_size=40, lru_width=40, num_hidden_layers=3).layout.layers
    # A float32 state, and the last three inputs of a convolution.
    assert [layer.state_bytes for layer in layers] == [40 * 4 + 3 * 40 * 2] * 2 + [0]


def test_a_float32_moe_has_a_layout_too(costs):
    assert costs("mixtral", dtype="float32").layout.cache_bytes(1, 1) == 3 * 2 * POSITION


def test_a_vision_tower_is_not_of_the_language_model(costs):
    wrapper, text = costs("qwen3_vl"), costs("qwen3", num_hidden_layers=4, tie_word_embeddings=False)
    assert wrapper.parameters > wrapper.language_parameters == text.parameters
    assert wrapper.weight_bytes == 2 * text.parameters


LINEAR, EXPERTS = 3 * (2 * 64 * 64 + 2 * 64 * 32), 3 * 8 * 3 * 64 * 128
REST = 2 * 256 * 64 + 7 * 64 + 3 * 8 * 64  # Embedding, head, norms and routers.
BOTH = LINEAR + EXPERTS


@pytest.mark.parametrize(
    ("recipe", "packed_bytes"),
    [
        ({"quant_method": "fp8", "weight_block_size": [32, 32]}, BOTH + 4 * BOTH // 1024),
        ({"quant_method": "mxfp4"}, 2 * LINEAR + EXPERTS // 2 + EXPERTS // 32),
        ({"quant_method": "awq", "bits": 4, "group_size": 32}, BOTH // 2 + BOTH // 32 * 5 // 2),
        (
            {"quant_algo": "NVFP4", "exclude_modules": ["model.layers.*.self_attn*"]},
            2 * LINEAR + EXPERTS // 2 + EXPERTS // 16,
        ),
    ],
)
def test_weight_bytes_follow_the_checkpoints_quantisation(costs, tmp_path, recipe, packed_bytes):
    if beside := "quant_algo" in recipe:
        (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": recipe}))
    found = costs("mixtral", **{} if beside else {"quantization_config": recipe})
    assert (found.weight_bytes, found.parameters) == (packed_bytes + 2 * REST, BOTH + REST)


@pytest.mark.parametrize(
    ("method", "recipe"),
    [
        ("novel", {}),
        ("gptq", {"bits": 4, "dynamic": {"-:.*attn.*": {}}}),
        ("compressed-tensors", {"config_groups": None}),
        ("compressed-tensors", {"config_groups": {"group_0": {"targets": ["Linear"], "weights": None}}}),
    ],
)
def test_an_unknown_recipe_leaves_the_bytes_empty_with_a_reason(costs, method, recipe):
    found = costs("llama", quantization_config={"quant_method": method, **recipe})
    assert found.weight_bytes is None
    assert method in found.weight_bytes_reason


def test_gpt2s_matrices_are_packed_too(costs):
    plain, packed = costs("gpt2"), costs("gpt2", quantization_config={"quant_method": "fp8"})
    matrices = len(plain.layout.layers) * 4
    assert plain.weight_bytes - packed.weight_bytes == matrices * (3 * 64 * 64 - 4)


def test_several_residual_streams_do_not_widen_the_model(costs):
    sizes = costs("qwen4_text", hidden_size=64, intermediate_size=192, num_hidden_layers=4).layout.sizes("")
    assert (sizes.hidden_size, sizes.ffn_size) == (64, 192)


def test_an_ffn_with_other_matrices_has_no_size(costs):
    assert costs("rwkv", hidden_size=64, num_hidden_layers=2).layout.sizes("").ffn_size is None


@pytest.mark.parametrize(("saved_by", "needed"), [("99.1.0.dev0", r">=99\.1\.0"), ("4.48.3", r">5\.")])
def test_an_unknown_family_names_the_version_that_it_needs(costs, saved_by, needed):
    with pytest.raises(KprofError, match=f"needs transformers{needed}"):
        costs("llama", model_type="novel", transformers_version=saved_by)


def test_real_configs_have_the_librarys_own_count(real_data):
    from benchmarks.model_costs import library_count
    from kprof.models.meta import read_costs

    found, refused = {}, []
    for folder in sorted((real_data / "model_configs").iterdir()):
        try:
            found[folder.name] = costs = read_costs(folder, folder.name)
        except KprofError as error:
            refused.append(str(error))
            continue
        assert (costs.parameters, costs.layout.uncounted()) == (library_count(folder), None), folder.name
    assert len(found) >= 20
    assert all("needs transformers>" in message for message in refused)
    assert found["gpt-oss-120b"].weight_bytes == pytest.approx(65.25e9, rel=0.001)  # Its files' size.
    assert found["DeepSeek-R1"].layout.cache_bytes(1, 1) == 61 * (512 + 64) * 2
