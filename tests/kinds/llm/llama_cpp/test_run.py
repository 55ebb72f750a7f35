"""Steps of tiny GGUF models on a real llama.cpp, against bytes and FLOPs worked out from their design."""

import statistics
import subprocess
from collections import Counter

import gguf
import numpy as np
import pytest

from kprof.backends.llama_cpp import device_id
from kprof.errors import KprofError, Skip
from kprof.kinds.llm.llama_cpp.description import callback_warning
from kprof.kinds.llm.llama_cpp.memory import memory_need
from kprof.kinds.llm.settings import LlmSettings
from kprof.models.gguf_file import read_header
from kprof.records.timing import Timing
from tests.kinds.llm.llama_cpp import tiny_ggufs as tiny
from tests.kinds.llm.llama_cpp.tiny_ggufs import HEAD, HEADS, HIDDEN, KV_HEADS, LAYERS, VOCAB, stored_bytes

CONTEXT = 12
PROJECTIONS = ("attn_q", "attn_k", "attn_v", "attn_output")
PROJECTION_FLOPS = 2 * LAYERS * HIDDEN * (2 * HIDDEN + 2 * KV_HEADS * HEAD)
PAIR_FLOPS = 2 * LAYERS * HEADS * 2 * HEAD
POSITION_BYTES = LAYERS * KV_HEADS * HEAD * 2 * 2


def by_kind(found, phase="decode", field="bytes"):
    totals = Counter()
    for span in (span for span in found.spans if span.phase == phase):
        totals[span.layer_kind] += getattr(span, field)
    return totals


def codes(found):
    warnings = [*found.warnings, *(warning for timing in found.timings for warning in timing.warnings)]
    return {warning.code for warning in warnings}


@pytest.mark.parametrize(
    ("family", "kinds"),
    [
        ("dense", "attention ffn"),
        ("moe", "attention router experts ffn"),
        ("window", "attention ffn"),
        ("recurrent", "recurrent"),
        ("hybrid", "recurrent attention ffn"),
    ],
)
def test_every_node_belongs_to_a_layer_kind_and_the_parts_add_up(profile, model, family, kinds):
    found = profile(model(family), batch=2)
    assert [(timing.phase, timing.tokens) for timing in found.timings] == [("prefill", 24), ("decode", 2)]
    for timing in found.timings:
        *parts, rest = (span for span in found.spans if span.phase == timing.phase)
        assert {span.layer_kind for span in parts} == {"embedding", "norm", "head", *kinds.split()}
        assert {span.layer for span in parts} == {None, 0, 1}
        assert all(span.self_ms > 0 and len(span.samples_ms) == 3 for span in parts)
        assert (rest.bytes, rest.flops) == (0, 0)
        total_ms = sum(span.self_ms for span in (*parts, rest))
        assert total_ms == pytest.approx(statistics.median(timing.samples_ms))
        runs_ms = np.sum([span.samples_ms for span in parts], axis=0)
        assert (runs_ms < timing.instrumented_ms).all()
    assert found.facts.weight_bytes == stored_bytes(model(family), "")
    assert not codes(found) & {"uncounted", "not_finite", "callback_cost"}
    assert ("no_tokenizer" in codes(found)) == (family != "dense")


@pytest.mark.parametrize("flash", [True, False])
def test_a_dense_step_reads_each_tensor_in_its_own_type(profile, model, flash):
    path = model("dense")
    found, table = profile(path, flash_attention=flash, batch=3), stored_bytes(path, "token_embd")
    assert by_kind(found) == Counter(
        embedding=3 * table // VOCAB,
        norm=stored_bytes(path, "norm"),
        attention=stored_bytes(path, *PROJECTIONS) + 3 * (CONTEXT + 1) * POSITION_BYTES,
        ffn=stored_bytes(path, "ffn_gate", "ffn_up", "ffn_down"),
        head=table,
    )
    assert by_kind(found, field="flops") == Counter(
        attention=3 * (PROJECTION_FLOPS + (CONTEXT + 1) * PAIR_FLOPS),
        ffn=3 * 2 * LAYERS * 3 * HIDDEN * tiny.WIDTH,
        head=3 * 2 * HIDDEN * VOCAB,
    )
    pairs = CONTEXT * (CONTEXT + 1) // 2
    prefill = by_kind(found, "prefill", "flops")
    assert prefill["attention"] == 3 * (CONTEXT * PROJECTION_FLOPS + pairs * PAIR_FLOPS)
    assert prefill["head"] == 3 * 2 * HIDDEN * VOCAB
    ran = found.facts.implementation
    assert (ran["flash attention"], ran["file type"]) == ("on" if flash else "off", "Q4_K_M")
    assert ran["build"].startswith("ggml ")
    assert ran["CPU features"]
    assert ({*found.facts.weight_types}, found.dtype) == ({"Q4_K", "Q6_K", "F32"}, "quantised")


def test_the_cache_counts_in_its_own_types(profile, model):
    found = profile(model("dense"), cache_type_k="q8_0", cache_type_v="Q4_0", flash_attention=True)
    cache = by_kind(found)["attention"] - stored_bytes(model("dense"), *PROJECTIONS)
    assert cache == (CONTEXT + 1) * LAYERS * KV_HEADS * HEAD // 32 * (34 + 18)
    assert found.facts.implementation["cache"] == "K as q8_0, V as q4_0"


def test_a_layer_with_a_window_reads_only_that(profile, model):
    cache = by_kind(profile(model("window")))["attention"] - stored_bytes(model("window"), *PROJECTIONS)
    assert cache == (tiny.WINDOW + CONTEXT + 1) * POSITION_BYTES // 2


def test_a_long_prefill_reads_the_weights_in_each_pass_and_the_head_once(profile, model):
    path = model("dense")
    found = by_kind(profile(path, context=520, samples=1, warmup=0), "prefill")
    assert found["attention"] == 2 * stored_bytes(path, *PROJECTIONS) + (512 + 520) * POSITION_BYTES
    assert found["head"] == stored_bytes(path, "token_embd")


def test_only_the_chosen_experts_are_read(profile, model):
    path = model("moe")
    found = profile(path)
    assert by_kind(found)["experts"] == stored_bytes(path, "_exps") * tiny.TOP_K // tiny.EXPERTS
    assert by_kind(found)["router"] == stored_bytes(path, "ffn_gate_inp")
    assert by_kind(found, field="flops")["experts"] == 2 * LAYERS * tiny.TOP_K * 3 * HIDDEN * tiny.WIDTH
    assert found.facts.routing["decode"].experts_read == LAYERS * tiny.TOP_K
    # The last layer runs its FFN for the last token alone.
    assert LAYERS * tiny.TOP_K < found.facts.routing["prefill"].experts_read <= tiny.EXPERTS + tiny.TOP_K
    assert {span.part for span in found.spans} == {None, "router", "gate", "up", "experts", "down", "moe"}
    assert (found.facts.architecture.expert_size, found.facts.architecture.top_k) == (tiny.WIDTH, tiny.TOP_K)


def test_a_recurrent_state_is_read_and_written(profile, model):
    state = 4 * LAYERS * tiny.INNER * (tiny.STATE + tiny.CONV - 1)
    found = profile(model("recurrent"), batch=2)
    assert by_kind(found)["recurrent"] == stored_bytes(model("recurrent"), "ssm_") + 2 * 2 * state


@pytest.mark.parametrize("family", ["dense", "window", "recurrent", "hybrid"])
def test_every_decode_sample_starts_from_the_prompts_end(on_llama_cpp, model, family):
    recurrent = family in ("recurrent", "hybrid")
    first, *others, at_once = on_llama_cpp("decoded_logits", model(family), recurrent, batch=2)
    assert all(np.array_equal(first, logits) for logits in others)
    assert np.corrcoef(first, at_once)[0, 1] > 0.999


def test_a_split_model_runs_from_any_split_or_its_folder(profile, model, build, tmp_path):
    split = [build / "bin/llama-gguf-split", "--split-max-tensors", "8", model("dense"), tmp_path / "m"]
    subprocess.run(split, check=True, capture_output=True)
    whole = by_kind(profile(model("dense")))
    assert by_kind(profile(tmp_path / "m-00002-of-00003.gguf")) == whole == by_kind(profile(tmp_path))


def test_without_a_breakdown_the_step_still_has_bytes(profile, model, tmp_path):
    found = profile(tiny.write(tmp_path / "f16.gguf", "dense"), breakdown=[], gpu_layers=99)
    assert (found.spans, found.dtype) == ([], "float16")
    assert all(timing.bytes and timing.flops and not timing.instrumented_ms for timing in found.timings)
    assert "not_offloaded" in codes(found)


def test_what_llama_cpp_refuses_is_told_in_its_own_words(profile, model, tmp_path):
    with pytest.raises(KprofError, match=r"could not load .*not-yet-invented.*newer build"):
        profile(tiny.write(tmp_path / "new.gguf", "unknown"))
    with pytest.raises(KprofError, match=r"could not make a cache.*n_seq_max.*Lower `context` or `batch`"):
        profile(model("dense"), batch=300)


def test_an_adapter_is_not_taken_for_a_new_architecture(profile, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "lora.gguf", "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    with pytest.raises(KprofError, match=r"lora\.gguf is not a whole model but an adapter: merge"):
        profile(tmp_path / "lora.gguf")


def test_what_cannot_fit_is_skipped_before_it_loads(profile, model):
    with pytest.raises(Skip, match=r"2 copies of a .* TB cache.*lower `context`"):
        profile(model("dense"), context=2**30, batch=8)


@pytest.mark.parametrize(
    ("family", "values", "tensors", "cache_bytes"),
    [
        ("dense", {"batch": 3}, "blk.", 3 * CONTEXT * POSITION_BYTES),
        ("dense", {"cache_type_k": "q8_0"}, "blk.", CONTEXT * POSITION_BYTES * (34 + 64) // 128),
        ("dense", {"gpu_layers": 2}, "blk.1.", CONTEXT * POSITION_BYTES // 2),
        ("window", {}, "blk.", tiny.WINDOW * POSITION_BYTES),
        ("hybrid", {}, "blk.", CONTEXT * POSITION_BYTES // 2),
    ],
)
def test_only_memory_that_is_sure_to_be_needed_counts(model, tmp_path, family, values, tensors, cache_bytes):
    written = {"backend": "llama.cpp", "model": str(path := model(family)), "context": CONTEXT, **values}
    settings = LlmSettings.model_validate(written, context={"folder": tmp_path})
    need = memory_need(read_header(path), settings, on_gpu=True)
    assert (need.weight_bytes, need.cache_bytes) == (stored_bytes(path, tensors, "output_norm"), cache_bytes)


def test_a_gpu_has_the_id_that_other_backends_give_it():
    names = ["CUDA1", "ROCm0", "MTL0", "Metal", "Vulkan0", "GPUOpenCL"]
    assert list(map(device_id, names)) == ["cuda:1", "cuda:0", "metal", "metal", "vulkan:0", "gpuopencl"]


def test_the_cost_of_asking_a_gpu_for_nodes_is_stated():
    warning = callback_warning(Timing(phase="decode", samples_ms=[4.0], instrumented_ms=[6.0]), 100)
    assert warning.message.endswith("at 100 nodes, which changes the step by +50%: 20.0 µs for each")


@pytest.mark.gpu
@pytest.mark.parametrize("layers", [None, 1])
@pytest.mark.parametrize("family", ["dense", "moe", "recurrent"])
def test_a_gpu_reads_what_the_cpu_reads(profile, model, family, layers):
    try:
        found = profile(model(family), device="gpu", gpu_layers=layers)
    except Skip as missing:
        pytest.skip(str(missing))
    assert by_kind(found) == by_kind(profile(model(family)))
    assert "callback_cost" in codes(found)
    assert ("partly_offloaded" in codes(found)) == (layers == 1)


def test_a_breakdown_that_fails_its_check_is_sampled_further(on_llama_cpp, model):
    found = on_llama_cpp("profile_with_a_failing_check", model("dense"), breakdown="decode")
    assert [len(timing.samples_ms) for timing in found.timings] == [3, 6]
    assert {len(span.samples_ms) for span in found.spans[:-1]} == {6}
    assert "coverage" in [warning.code for warning in found.timings[1].warnings]
