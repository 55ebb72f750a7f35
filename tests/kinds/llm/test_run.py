"""`kind: llm` on tiny models, on both backends. Expected counts are worked out from tests/tiny_models.py."""

import shutil
import statistics
import time

import pytest

from kprof.errors import KprofError, Skip
from kprof.kinds.llm import run as llm
from kprof.kinds.llm.settings import LlmSettings
from tests.kinds.llm.llms import both, edited, module_at, prepare, profile, spy, total

LAYERS, HIDDEN, VOCAB, FLOAT = 3, 64, 256, 4
ATTENTION = 2 * 64 * 64 + 2 * 64 * 32  # Weights of q and o, and of k and v with two heads of 16.
FFN = 3 * 64 * 128
POSITION = 2 * 2 * 16 * FLOAT  # Bytes of one position's keys and values.
PAIR = 2 * 2 * 4 * 16  # FLOPs of one query and one key: two matmuls, four heads of 16.


@both
def test_decode_bytes_and_flops_equal_a_count_by_hand(tiny, backend):
    found = profile(tiny("llama"), backend, batch=2)
    assert total(found, "bytes") == {
        "embedding": 2 * HIDDEN * FLOAT,  # Two rows, not the matrix.
        "attention": LAYERS * (ATTENTION * FLOAT + 2 * 11 * POSITION),
        "norm": (2 * LAYERS + 1) * HIDDEN * FLOAT,
        "ffn": LAYERS * FFN * FLOAT,
        "head": VOCAB * HIDDEN * FLOAT,  # Tied, and read all the same.
    }
    assert total(found, "flops") == {
        "attention": 2 * LAYERS * (2 * ATTENTION + 11 * PAIR),
        "ffn": 2 * LAYERS * 2 * FFN,
        "head": 2 * 2 * VOCAB * HIDDEN,
    }
    assert (
        found.facts.weight_bytes
        == (LAYERS * (ATTENTION + FFN + 2 * HIDDEN) + HIDDEN + VOCAB * HIDDEN) * FLOAT
    )
    assert [(t.phase, t.tokens) for t in found.timings][:2] == [("prefill", 20), ("decode", 2)]
    assert (found.dtype, found.warnings) == ("float32", [])


def test_torch_prefill_is_one_causal_pass_with_the_head_on_the_last_token(tiny):
    assert total(profile(tiny("llama"), "torch"), "flops", "prefill") == {
        "attention": LAYERS * (10 * 2 * ATTENTION + 55 * PAIR),
        "ffn": LAYERS * 10 * 2 * FFN,
        "head": 2 * VOCAB * HIDDEN,
    }


def test_mlx_prefill_is_chunked_and_counts_only_what_is_evaluated(tiny, monkeypatch):
    monkeypatch.setattr("kprof.kinds.llm.mlx_model.PREFILL_CHUNK", 5)
    found = profile(tiny("llama"), "mlx")
    # Chunks of 5 and 4 stop at the last layer's keys and values. Then the tenth token runs whole.
    keys_and_values = 2 * 64 * 32
    assert total(found, "bytes", "prefill")["ffn"] == (2 * (LAYERS - 1) + LAYERS) * FFN * FLOAT
    assert total(found, "flops", "prefill") == {
        "attention": (LAYERS - 1) * (10 * 2 * ATTENTION + 55 * PAIR)
        + 9 * 2 * keys_and_values
        + 2 * ATTENTION
        + 10 * PAIR,
        "ffn": (10 * (LAYERS - 1) + 1) * 2 * FFN,
        "head": 2 * VOCAB * HIDDEN,
    }


@both
def test_a_moe_block_is_split_and_counts_the_chosen_experts(tiny, backend):
    found, expert = profile(tiny("qwen2_moe"), backend), 3 * 64 * 64 * FLOAT
    apart = dict.fromkeys(("gate", "up", "down"), LAYERS * 2 * expert // 3)
    parts = total(found, "bytes", by="part")
    del parts[None]
    assert parts == {
        "router": LAYERS * 8 * HIDDEN * FLOAT,
        "shared_expert": LAYERS * (FFN + HIDDEN) * FLOAT,
        **(apart if backend == "mlx" else {"experts": LAYERS * 2 * expert}),
    }
    routing, sizes = found.facts.routing["decode"], found.facts.architecture
    assert (routing.bytes_per_expert, routing.experts_read, routing.expert_bytes) == (expert, 6, 6 * expert)
    assert (sizes.layers, sizes.experts, sizes.top_k, sizes.expert_size) == (3, 8, 2, 64)


@both
def test_a_batch_reads_each_expert_that_it_really_chose_once(tiny, backend):
    import torch
    import transformers

    from kprof.kinds.llm.prompt import token_rows

    rows, _ = token_rows(tiny("mixtral"), LlmSettings.model_construct(batch=4, context=10), VOCAB)
    oracle = transformers.AutoModelForCausalLM.from_pretrained(tiny("mixtral"))
    logits = oracle(torch.tensor(rows), output_router_logits=True).router_logits
    chosen = sum(len(layer.reshape(4, 11, 8)[:, -1].topk(2).indices.unique()) for layer in logits)
    assert LAYERS * 2 < chosen < LAYERS * 8, "the case must tell real routing from both bounds"
    found = profile(tiny("mixtral"), backend, batch=4)
    assert total(found, "bytes")["experts"] == chosen * FFN * FLOAT
    assert total(found, "flops")["experts"] == LAYERS * 4 * 2 * 2 * FFN


@pytest.mark.parametrize(
    ("backend", "per_position"), [("torch", 4 * (24 + 16) + 128 * 4 * 32), ("mlx", 4 * (2 * 128 + 8))]
)
def test_latent_attention_counts_what_the_backend_multiplies(tiny, backend, per_position):
    # torch expands each cached latent into four heads' keys and values again. MLX attends to it as it is.
    short, long = (
        total(profile(tiny("deepseek_v3"), backend, context=n), "flops")["attention"] for n in (4, 5)
    )
    assert long - short == LAYERS * 2 * per_position


@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_weights_count_with_their_scales(tiny, bits):
    found = profile(tiny("mixtral"), "mlx", quantize=bits, dtype="bf16")
    assert found.facts.routing["decode"].bytes_per_expert == FFN * bits // 8 + FFN // 64 * 2 * 2
    assert total(found, "flops")["experts"] == LAYERS * 2 * 2 * FFN
    assert (found.dtype, next(iter(found.facts.weight_types))) == ("bfloat16", f"{bits}-bit")


def test_a_quantised_checkpoint_loads_as_it_is_and_only_where_it_can(tiny, tmp_path):
    from mlx_lm.utils import load_model, quantize_model, save_config, save_model
    from safetensors.numpy import load_file

    folder = shutil.copytree(tiny("llama"), tmp_path / "q")
    module, config = quantize_model(*load_model(folder), 32, 8)
    save_model(folder, module)
    save_config(config, folder / "config.json")
    stored = sum(array.nbytes for array in load_file(folder / "model.safetensors").values())
    assert profile(folder, "mlx").facts.weight_bytes == stored
    with pytest.raises(Skip, match="already quantised to 8 bits"):
        prepare(folder, "mlx", quantize=4)
    with pytest.raises(Skip, match="quantised for MLX"):
        prepare(folder, "torch")


@both
@pytest.mark.parametrize(
    ("path", "kind"), [("model.layers.1.mlp", "ffn"), ("model.layers.2.self_attn", "attention")]
)
def test_a_planted_delay_is_attributed_to_its_layer_or_kind(tiny, backend, path, kind):
    loaded, settings = prepare(tiny("llama"), backend, breakdown="decode", samples=5)
    spy(module_at(loaded, path), lambda *_: time.sleep(0.08))
    slowest, *rest = sorted((s for s in llm.measure(loaded, settings).spans), key=lambda span: -span.self_ms)
    stage = path if backend == "torch" else path.replace(".1.", ".*.").replace(".2.", ".*.")
    assert (slowest.stage, slowest.layer_kind) == (stage, kind)
    assert 75 < slowest.self_ms < 160  # Once, and not once for each layer.
    assert rest[0].self_ms < 40


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_decode_starts_from_the_same_cache_whether_or_not_prefill_has_a_breakdown(tiny, backend):
    def logits(breakdown):
        loaded, settings = prepare(tiny("llama"), backend, breakdown=breakdown, samples=2, warmup=0)
        llm.measure(loaded, settings)
        with loaded.model.running(), llm.decode_case(loaded.model).around():
            return loaded.model.decode()[1].tolist()

    assert logits([]) == logits(["prefill"])


def test_mlx_samples_never_pay_for_growing_the_cache(tiny):
    loaded, settings = prepare(tiny("llama"), "mlx", context=256, breakdown="decode")
    seen = []
    spy(
        module_at(loaded, "model.layers.0.self_attn"),
        lambda x, mask, cache: seen.append((cache.offset, cache.keys is not None and cache.keys.shape[2])),
    )
    with loaded.model.running():
        llm.fill_cache(loaded.model, loaded.device)
        assert loaded.model.unevaluated  # Finding them runs the model, once.
        seen.clear()
        step = llm.decode_case(loaded.model)
        for case in (step, step, *loaded.model.breakdown(step, llm.find_blocks(loaded.model.tree)).cases):
            with case.around():
                loaded.device.finish(case.run())
    assert seen == [(settings.context, 512)] * 4  # Recording, two steps and the attention chain.


def test_an_mlx_chain_is_one_evaluation_of_every_layers_block(tiny, monkeypatch):
    import io

    import mlx.core as mx

    loaded, _ = prepare(tiny("mixtral"), "mlx", quantize=4)
    llm.fill_cache(loaded.model, loaded.device)
    chains = loaded.model.breakdown(llm.decode_case(loaded.model), llm.find_blocks(loaded.model.tree))
    monkeypatch.setattr(mx, "eval", lambda *_: pytest.fail("a chain evaluated a block by itself"))
    counts = []
    for case in chains.cases:
        graph = io.StringIO()
        mx.export_to_dot(graph, case.run())
        counts.append(graph.getvalue().count("GatherQMM"))
    # Gate, up and down apart; the experts together; the whole block.
    assert sorted(filter(None, counts)) == [LAYERS] * 3 + [3 * LAYERS] * 2


def test_no_room_for_recorded_inputs_costs_the_breakdown_alone(tiny):
    loaded, settings = prepare(tiny("llama"), "mlx")
    loaded.device.free_bytes = lambda: 20_000
    found = llm.measure(loaded, settings)
    assert {span.phase for span in found.spans} == {"decode"}
    assert "no_breakdown" in [warning.code for warning in found.timings[0].warnings]


@both
def test_parts_add_up_to_the_step_and_the_model_is_left_as_it_was(tiny, backend):
    loaded, settings = prepare(tiny("qwen2_moe"), backend)
    classes = [type(node.module) for node in loaded.model.tree.walk()]
    found = llm.measure(loaded, settings)
    for timing in found.timings[:2]:
        spans = [span for span in found.spans if span.phase == timing.phase]
        assert sum(span.self_ms for span in spans) == pytest.approx(statistics.median(timing.samples_ms))
        assert (spans[-1].bytes, spans[-1].flops) == (0, 0), "every byte belongs to a layer"
    assert [type(node.module) for node in loaded.model.tree.walk()] == classes
    assert [timing.phase for timing in found.timings[2:]] == ["decode_pipelined"] * (backend == "mlx")
    assert found.facts.load_ms > 0
    assert found.facts.peak_bytes >= found.facts.weight_bytes


def test_the_dtype_that_really_ran_is_recorded(tiny, tmp_path):
    import transformers

    transformers.AutoModelForCausalLM.from_pretrained(tiny("mixtral"), dtype="bfloat16").save_pretrained(
        tmp_path
    )
    assert profile(tmp_path, "torch").dtype == "bfloat16"
    cast = profile(tmp_path, "mlx")
    assert (cast.dtype, cast.warnings[0].code) == ("float32", "dtype")
    with pytest.raises(Skip, match="only in float32"):
        prepare(tmp_path, "mlx", dtype="bfloat16")


@both
def test_a_context_past_learned_positions_is_skipped(tiny, backend):
    with pytest.raises(Skip, match="past the model's 32 positions"):
        prepare(tiny("gpt2"), backend, context=32)


@both
def test_remote_code_runs_only_if_the_config_says_so(tiny, tmp_path, backend, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    folder = edited(tiny, tmp_path, model_type="own", auto_map=classes, model_file="own.py")
    (folder / "own.py").write_text("raise SystemExit('the code ran')")
    with pytest.raises(KprofError, match="trust_remote_code: true"):
        prepare(folder, backend)
    with pytest.raises(SystemExit, match="the code ran"):
        prepare(folder, backend, trust_remote_code=True)


@both
def test_missing_weights_are_an_error_and_not_random_ones(tiny, tmp_path, backend):
    with pytest.raises(KprofError, match=r"edited.*layers\.3"):
        prepare(edited(tiny, tmp_path, num_hidden_layers=4), backend)


def test_an_architecture_that_mlx_lacks_is_skipped(tiny, tmp_path):
    with pytest.raises(Skip, match='no model of type "unheard_of"'):
        prepare(edited(tiny, tmp_path, model_type="unheard_of"), "mlx")


@pytest.mark.gpu
def test_on_a_gpu_a_slow_kernel_is_attributed_to_its_layer(tiny):
    import torch

    loaded, settings = prepare(tiny("llama"), "torch", "cuda:0", samples=9)
    # This returns at once and keeps the GPU busy, so only its kernel's own time can attribute it.
    spy(module_at(loaded, "model.layers.1.mlp"), lambda *_: torch.cuda._sleep(100_000_000))
    found = llm.measure(loaded, settings)
    slowest = max((span for span in found.spans if span.phase == "decode"), key=lambda span: span.self_ms)
    assert slowest.stage == "model.layers.1.mlp"
    assert slowest.self_ms > 0.7 * statistics.median(found.timings[1].samples_ms)
