"""Shared, chunked and sparse caches, multimodal wrappers, and checkpoints that are not what they seem."""

import json
import subprocess
import sys

import pytest

from kprof.errors import KprofError, Skip
from kprof.models.download import resolve
from kprof.plan.sources import Source
from tests.kinds.llm.llms import both, edited, prepare, profile, total
from tests.models.families import write_config
from tests.project import ROOT

POSITION = 2 * 2 * 16 * 4  # A key and a value for two heads of 16, in float32.


def measured(folder, backend, context, **settings):
    found = profile(folder, backend, weights="random", context=context, samples=1, warmup=0, **settings)
    assert {warning.code for warning in found.warnings} <= {"random_weights", "unrouted"}
    return found


def growth(folder, backend, short, long):
    """Of a decode step's attention bytes, between two depths."""
    first, second = (total(measured(folder, backend, depth), "bytes")["attention"] for depth in (short, long))
    return second - first


@both
def test_a_layer_that_shares_a_cache_reads_it_too(tmp_path, backend):
    # Two windows grow from 5 positions to 8, and two global layers with heads of 32 from 5 to 25.
    assert growth(write_config(tmp_path, "gemma4_text"), backend, 4, 24) == (2 * 3 + 2 * 2 * 20) * POSITION


@pytest.mark.parametrize(("backend", "kept"), [("torch", 8), ("mlx", 9)])
def test_a_chunked_layer_stops_growing_and_has_a_breakdown_past_its_chunk(tmp_path, backend, kept):
    assert growth(write_config(tmp_path, "llama4"), backend, 4, 24) == (3 * (kept - 5) + 20) * POSITION


@pytest.mark.parametrize(("backend", "latents"), [("torch", 20), ("mlx", 3)])
def test_sparse_attention_reads_every_index_key_and_the_latents_that_it_gathers(tmp_path, backend, latents):
    # torch expands every latent, and masks those that were not chosen.
    assert growth(write_config(tmp_path, "glm_moe_dsa"), backend, 4, 24) == 4 * (20 * 64 + latents * 288)


@pytest.mark.parametrize("family", ["gemma3", "qwen3_vl"])
def test_a_multimodal_model_is_its_language_model_on_both_backends(tmp_path, family):
    on_torch, on_mlx = (measured(write_config(tmp_path, family), backend, 6) for backend in ("torch", "mlx"))
    assert total(on_torch, "bytes") == total(on_mlx, "bytes")
    assert on_torch.facts.parameters == on_mlx.facts.parameters
    assert on_torch.facts.architecture == on_mlx.facts.architecture


@both
def test_a_wrapped_mistral_moves_the_bytes_of_its_text_model(tmp_path, backend):
    found = measured(write_config(tmp_path, "mistral3"), backend, 24)
    layer = 2 * 64 * 64 + 2 * 64 * 32 + 3 * 64 * 128 + 2 * 64
    # With the head, the last norm and one row of the embedding.
    assert total(found, "bytes").total() == 4 * (4 * layer + 258 * 64) + 4 * 25 * POSITION == 683_520


def test_mlx_needs_no_torch(tmp_path):
    script = """
import sys; sys.modules["torch"] = None
from pathlib import Path
from tests.kinds.llm.llms import prepare
from tests.models.families import write_config
prepare(write_config(Path(sys.argv[1]), "gemma3"), "mlx", weights="random")
prepare(write_config(Path(sys.argv[1]), "t5"), "mlx", weights="random")
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert "(t5) is an encoder-decoder" in done.stderr.splitlines()[-1]


def test_the_fit_check_leaves_out_what_a_packed_checkpoint_does_not_load(tmp_path):
    import torch
    from safetensors.torch import save_file

    folder = write_config(tmp_path, "qwen3_vl", quantization_config={"quant_method": "fp8"})
    save_file({"model.visual.weight": torch.zeros(10**6)}, folder / "model.safetensors")
    # 196,608 elements of one byte, and an embedding and a head of 65,536 bytes each.
    with pytest.raises(Skip, match=r"\(331\.\d kB of weights"):
        prepare(folder, "torch", context=10**8, batch=1000)


def test_a_multimodal_checkpoint_loads_without_its_tower(tmp_path):
    import transformers

    config = transformers.AutoConfig.from_pretrained(write_config(tmp_path, "qwen3_vl"))
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path)
    paths = [node.path for node in prepare(tmp_path, "torch")[0].model.tree.walk()]
    assert "lm_head" in paths
    assert not any("visual" in path for path in paths)


@both
def test_the_fit_check_gives_each_layer_its_own_heads(tmp_path, backend):
    wide = {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "num_key_value_heads": 4}
    folder = write_config(tmp_path, "gemma4_text", num_kv_shared_layers=0, **wide)
    with pytest.raises(Skip, match=r"a 51\.2 TB cache"):  # Two layers of one head of 32.
        prepare(folder, backend, weights="random", context=10**8, batch=1000)


@both
@pytest.mark.parametrize("family", ["whisper", "t5", "bert", "vit"])
def test_what_is_no_causal_language_model_is_pointed_to_kind_module(tmp_path, backend, family):
    with pytest.raises(
        KprofError, match=r"not a causal language model.*`kind: module` with the same `model:`"
    ):
        prepare(write_config(tmp_path, family), backend, weights="random")


def test_an_adapter_names_its_base(tmp_path):
    (tmp_path / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": "owner/base"}))
    with pytest.raises(KprofError, match=r"is an adapter for owner/base.*`model: owner/base`"):
        resolve(Source(str(tmp_path), model=True))


def test_fp8_that_the_loader_unpacks_is_not_passed_off_as_fp8(tiny, tmp_path):
    import torch
    from safetensors.torch import load_file, save_file

    recipe = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [32, 32]}
    folder = edited(tiny, tmp_path, quantization_config=recipe, dtype="bfloat16")
    weights = load_file(folder / "model.safetensors")
    for name in [name for name in weights if name.endswith("proj.weight")]:
        weights[f"{name}_scale_inv"] = torch.ones([size // 32 for size in weights[name].shape])
        weights[name] = weights[name].to(torch.float8_e4m3fn)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    found = profile(folder, "torch", samples=1, breakdown=[])
    [warning] = found.warnings
    assert warning.message == "FP8 was not timed: the loader unpacked the checkpoint to bfloat16"


def test_a_torchao_weight_counts_as_it_is_stored(tiny):
    pytest.importorskip("torchao")
    found = profile(tiny("llama"), "torch", quantize=8, samples=1, breakdown="decode")
    elements, rows = 3 * 3 * 64 * 128, 3 * (2 * 128 + 64)
    assert elements + 4 * rows <= total(found, "bytes")["ffn"] <= elements + 5 * rows  # Any zero points too.
    assert (total(found, "flops")["ffn"], next(iter(found.facts.weight_types))) == (2 * elements, "8-bit")
