"""`kind: ffn` on safetensors models, which it quantises first."""

import json
import shutil

import numpy as np
import pytest

from tests.ggufs import codes, profile, types_of
from tests.tiny_models import SIZES

# isort: split
from kprof.backends import libggml
from kprof.errors import KprofError
from kprof.kinds.ffn import weights as ffn_quantise
from kprof.kinds.ffn.blocks import read_gguf
from kprof.kinds.ffn.correctness import relative_error
from kprof.kinds.ffn.graphs import FfnGraph

MOE = {"num_local_experts": 4, "num_experts_per_tok": 2}


def save(folder, family, dtype="float32", **changes):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | {"pad_token_id": 0} | changes)
    model = transformers.AutoModelForCausalLM.from_config(config).to(getattr(torch, dtype)).eval()
    model.save_pretrained(folder)
    return model.float()


@pytest.mark.parametrize(
    ("family", "module", "changes"),
    [
        ("llama", "model.layers.1.mlp", {"dtype": "bfloat16"}),
        ("gemma", "model.layers.1.mlp", {"dtype": "float16"}),
        ("phi3", "model.layers.1.mlp", {}),  # Gate and up are one matrix.
        ("gpt2", "transformer.h.1.mlp", {}),  # No gate, and stored transposed.
        ("nemotron", "model.layers.1.mlp", {}),  # Squared ReLU.
        ("mixtral", "model.layers.1.mlp.experts", MOE),  # A tensor for each expert.
        ("granitemoe", "model.layers.1.block_sparse_moe.experts", MOE),  # One for all, gate and up fused.
    ],
)
def test_ggml_computes_what_the_models_own_block_does(tmp_path, family, module, changes):
    import torch

    own = save(tmp_path / "model", family, **changes).get_submodule(module)
    found = profile(tmp_path / "model", tmp_path, layers=1, weight_types="f32")
    assert (found.facts.layers, found.facts.model_layers, "left_out" in codes(found)) == ([1], 3, False)
    with libggml.GgmlRuntime(libggml.load(), 1) as runtime, torch.no_grad():
        graph = FfnGraph(
            runtime, read_gguf("m", [tmp_path / "quantised.gguf"]).blocks, 3, found.facts.activation
        )
        graph.run()
        first, got = graph.kernels[0], graph.kernels[-1].output
        x = torch.tensor(first.inputs[0]).reshape(3, -1)
        if first.ids is None:
            want = own(x)
        else:
            want, got = own(x, torch.tensor(first.ids).long(), torch.ones(3, 2)), got.sum(1)
    assert relative_error(got, want.numpy()) < 2e-3


def test_default_types_and_a_fallback_that_is_said(tmp_path):
    save(tmp_path / "fits", "llama", hidden_size=256, intermediate_size=256, num_hidden_layers=1)
    found = profile(tmp_path / "fits", tmp_path)
    assert (list(types_of(found).values()), "fallback_type" in codes(found)) == (
        ["Q4_K", "Q4_K", "Q6_K"],
        False,
    )
    save(tmp_path / "odd", "llama", hidden_size=96, intermediate_size=100, num_hidden_layers=1)
    found = profile(tmp_path / "odd", tmp_path, weight_types={"up": "Q6_K"})
    assert list(types_of(found).values()) == ["Q5_0", "Q8_0", "F16"]
    assert [warning.message for warning in found.warnings if warning.code == "fallback_type"] == [
        "gate is Q5_0, not Q4_K, which needs rows of a multiple of 256 and these have 96",
        "up is Q8_0, not Q6_K, which needs rows of a multiple of 256 and these have 96",
        "down is F16, not Q6_K, which needs rows of a multiple of 256 and these have 100",
    ]


def test_shared_experts_are_blocks_of_their_own(tiny, tmp_path):
    found = profile(tiny("qwen2_moe"), tmp_path, layers=0)
    shapes = {stage.block: stage.shape for stage in found.facts.stages if stage.part == "down"}
    assert (shapes, found.facts.top_k) == ({"experts": [8, 64, 64], "shared_expert": [64, 128]}, 2)
    assert "left_out" not in codes(found)


def test_cached_weights_that_were_cut_off_are_made_again(tiny, tmp_path, monkeypatch):
    profile(tiny("llama"), tmp_path)
    whole = (path := tmp_path / "quantised.gguf").read_bytes()
    path.write_bytes(whole[:-100])
    monkeypatch.setattr(ffn_quantise, "quantise", lambda task: None)
    profile(tiny("llama"), tmp_path)
    assert path.read_bytes() == whole


def test_models_that_cannot_be_quantised_are_refused(tiny, tmp_path):
    from safetensors.numpy import load_file, save_file

    folder = shutil.copytree(tiny("llama"), tmp_path / "model")
    with pytest.raises(KprofError, match="layer 7: `layers` may name 0 to 2"):
        profile(folder, tmp_path, layers=7)
    weights, name = load_file(folder / "model.safetensors"), "model.layers.2.mlp.up_proj.weight"
    for changed, message in ((weights[name] * np.nan, "not finite"), (weights[name].astype("i1"), "is I8")):
        save_file(weights | {name: changed}, folder / "model.safetensors")
        with pytest.raises(KprofError, match=f"{name} .*{message}"):
            profile(folder, tmp_path)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization": {"bits": 4}}))
    with pytest.raises(KprofError, match="already quantised"):
        profile(folder, tmp_path)
    assert list(tmp_path.glob("*quantised*")) == []
