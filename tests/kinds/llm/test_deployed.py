"""`mode`, `attention` and `quantize` on torch, and the record of what really ran."""

import csv
import statistics
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers

from kprof.errors import Skip
from kprof.kinds.llm import run as llm
from kprof.kinds.llm.facts import Deployment
from kprof.kinds.llm.section import section
from kprof.kinds.llm.settings import LlmSettings
from kprof.kinds.llm.torch_model import next_token
from kprof.records.machine import best_ceilings
from kprof.records.run import Entry, JobView
from kprof.report.page import render
from tests.kinds.llm.llms import module_at, prepare, profile, spy, total
from tests.records.samples import llm_result, probe, write_reports
from tests.report.pages import open_page


def decoded(loaded, times=1):
    model, outputs = loaded.model, []
    with model.running():
        llm.fill_cache(model, loaded.device)
        for _ in range(times):
            model.restore_cache()
            outputs.append(model.decode()[1].clone())
    return outputs


def section_of(result):
    entry = Entry(experiment="a", job="a", kind="llm", axes={}, status="ok")
    return section(JobView(entry, result, best_ceilings([probe()], "cpu"), Path()))


def codes(found):
    return {warning.code for warning in found.warnings}


@pytest.fixture
def traced_only(monkeypatch):
    """Dynamo traces and guards as ever, and inductor's slow code generation is left out."""
    monkeypatch.setattr(
        torch, "compile", partial(lambda real, f, options: real(f, backend="eager"), torch.compile)
    )


@pytest.fixture(scope="module")
def compiled(tiny):
    loaded, settings = prepare(tiny("llama"), "torch", mode="compiled")
    return llm.measure(loaded, settings)


def test_a_compiled_step_gives_the_eager_token_and_its_compile_time(compiled):
    made = compiled.facts.deployment
    assert (made.same_tokens, made.recompiles, made.graph_breaks, codes(compiled)) == (True, 0, 0, set())
    assert made.logit_difference < 1e-4
    assert made.compile_ms > max(compiled.timings[1].samples_ms)


def test_a_compiled_step_is_split_by_its_own_fused_kernels(compiled, tiny):
    prefill, decode = compiled.timings
    spans = [span for span in compiled.spans if span.phase == "decode"]
    assert (prefill.method, decode.method, len(decode.instrumented_ms)) == ("signposts", "op_classes", 3)
    assert {"gemm", "attention", "norm", "elementwise"} <= {span.layer_kind for span in spans}
    assert all(span.stage.startswith("cpp_fused") for span in spans if span.layer_kind == "norm")
    assert sum(span.self_ms for span in spans) == pytest.approx(statistics.median(decode.samples_ms))
    assert {(span.bytes, span.flops) for span in spans} == {(None, None)}
    eager = profile(tiny("llama"), "torch", breakdown=[])
    assert [(t.bytes, t.flops) for t in compiled.timings] == [(t.bytes, t.flops) for t in eager.timings]


def test_the_report_has_the_compile_time_and_the_op_classes(compiled, browser, tmp_path):
    render(reports := write_reports(tmp_path, {"a": llm_result().model_copy(update=dict(compiled))}))
    (row,) = csv.DictReader((reports / "tables/jobs.csv").read_text().splitlines())
    assert float(row["compile_ms"]) == pytest.approx(compiled.facts.deployment.compile_ms)
    text = open_page(browser, reports).locator("body").text_content()
    assert all(words in text for words in ("Compile time", "Op class", "the same next token", "SDPA backend"))


@pytest.mark.parametrize("model", ["llama", "gemma3_text", "granitemoehybrid", "deepseek_v3"])
def test_every_sample_starts_from_the_same_static_cache_in_the_same_tensors(tiny, monkeypatch, model):
    monkeypatch.setattr(torch, "compile", lambda step, options: step)
    loaded, _ = prepare(tiny(model), "torch", mode="compiled")
    caches = []
    spy(module_at(loaded, "model"), lambda *given: caches.extend(v for v in given if hasattr(v, "layers")))
    (expected,) = decoded(prepare(tiny(model), "torch")[0])
    for logits in decoded(loaded, times=3):
        torch.testing.assert_close(logits, expected, atol=1e-4, rtol=1e-4)
    assert (type(caches[0]).__name__, len(set(map(id, caches)))) == ("StaticCache", 1)


def test_flash_attention_on_a_static_cache_is_told_which_positions_are_in_use(tiny, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda step, options: step)
    monkeypatch.setattr("kprof.kinds.llm.torch_model.implementation_name", lambda _: "sdpa")
    loaded, _ = prepare(tiny("llama"), "torch", mode="compiled", attention="flash")
    masks = []
    module_at(loaded, "model").register_forward_pre_hook(
        lambda _, __, given: masks.append(given["attention_mask"].shape[1]), with_kwargs=True
    )
    torch.testing.assert_close(decoded(loaded), decoded(prepare(tiny("llama"), "torch")[0]))
    assert (masks[0], set(masks[1:]), loaded.model.implementation["cache"]) == (
        10,
        {11},
        "static, of 12 positions",
    )


@pytest.mark.usefixtures("traced_only")
def test_a_recompile_while_sampling_is_counted_and_warned_of(tiny):
    loaded, settings = prepare(tiny("llama"), "torch", mode="compiled", breakdown=[])
    restore, norm, restores = loaded.model.restore_cache, module_at(loaded, "model.norm"), []

    def restore_and_break_a_guard():
        restore()
        restores.append(None)
        norm.variance_epsilon = 1e-6 if len(restores) < 6 else 2e-6

    loaded.model.restore_cache = restore_and_break_a_guard
    found = llm.measure(loaded, settings)
    assert (found.facts.deployment.recompiles, codes(found)) == (1, {"recompiled"})


def test_another_token_than_eagers_is_stated(tiny, monkeypatch):
    def wrong(step, options):
        return lambda tokens: ((logits := -step(tokens)[1]).argmax(-1), logits)

    monkeypatch.setattr(torch, "compile", wrong)
    found = profile(tiny("llama"), "torch", mode="compiled", breakdown=[])
    assert (found.facts.deployment.same_tokens, codes(found)) == (False, {"token_differs"})


def test_the_attention_and_the_experts_are_those_that_ran(tiny):
    def ran(**settings):
        return profile(tiny("mixtral"), "torch", breakdown=[], samples=1, **settings).facts.implementation

    assert ran().items() >= {"SDPA backend in decode": "flash", "experts in decode": "grouped_mm"}.items()
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        assert ran(attention="sdpa")["SDPA backend in prefill"] == "math"
    eager = ran(attention="eager")
    assert (eager["attention"], [name for name in eager if "SDPA" in name]) == ("eager", [])


def test_the_experts_are_named_for_each_phase(tiny, monkeypatch):
    def best(experts, hidden_states, chosen):
        return "batched_mm" if len(hidden_states) == 1 else "grouped_mm"

    monkeypatch.setattr("transformers.integrations.moe.get_best_experts_implementation", best)
    ran = profile(tiny("mixtral"), "torch", breakdown=[], samples=1).facts.implementation
    assert (ran["experts in prefill"], ran["experts in decode"]) == ("grouped_mm", "batched_mm")


def test_int8_weights_are_counted_as_torchao_stores_them(tiny):
    plain, found = (profile(tiny("llama"), "torch", quantize=bits) for bits in (None, 8))
    # A byte a weight, and for each row a float32 scale and an int8 zero point.
    assert total(found, "bytes")["ffn"] == 3 * (3 * 64 * 128 + 5 * (128 + 128 + 64))
    assert total(found, "bytes")["head"] == total(plain, "bytes")["head"]
    assert (found.facts.parameters, total(found, "flops")) == (plain.facts.parameters, total(plain, "flops"))
    assert found.facts.weight_bytes < plain.facts.weight_bytes / 2
    assert (found.dtype, found.facts.promotion, codes(found)) == ("float32", None, set())
    (exact,), (rounded,) = (decoded(prepare(tiny("llama"), "torch", quantize=bits)[0]) for bits in (None, 8))
    assert 0 < (exact - rounded).abs().max() < 0.1
    stated = found.facts.against_unquantised
    assert (stated.same_tokens, plain.facts.against_unquantised) == (True, None)
    assert stated.logit_difference == pytest.approx((exact - rounded).abs().max().item())
    model_table = section_of(llm_result().model_copy(update=dict(found))).blocks[-1]
    assert "the same next token" in dict(model_table.rows)["Against the unquantised eager step"]


def test_another_token_than_the_unquantised_steps_is_stated_of_the_step_that_was_timed(tiny, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda step, options: step)
    loaded, settings = prepare(tiny("llama"), "torch", mode="compiled", quantize=8, breakdown=[], batch=2)
    module_at(loaded, "model.norm").weight.data.neg_()
    found = llm.measure(loaded, settings)
    assert (found.facts.deployment.same_tokens, found.facts.against_unquantised.same_tokens) == (True, False)
    assert codes(found) == {"token_differs"}


def test_tokens_that_both_steps_rule_out_do_not_differ():
    token, logits = torch.tensor([0]), torch.tensor([[1, -torch.inf]])
    assert next_token((token, logits + 0.5), (token, logits)).logit_difference == 0.5
    assert next_token((token, logits * torch.nan), (token, logits)).logit_difference is None


def test_a_matrix_that_the_model_multiplies_by_itself_stays_unquantised(tmp_path):
    transformers.MambaConfig(hidden_size=64, num_hidden_layers=1, vocab_size=256).save_pretrained(tmp_path)
    loaded, settings = prepare(tmp_path, "torch", weights="random", quantize=8, breakdown=[])
    assert llm.measure(loaded, settings).facts.against_unquantised.logit_difference > 0
    types = {node.name: node.weights[0].type for node in loaded.model.tree.walk() if "proj" in node.name}
    assert (types["in_proj"], types["dt_proj"]) == ("8-bit", "float32")


def test_decode_keeps_its_advice_where_flops_are_not_known():
    result = llm_result()
    for counted in (*result.timings, *result.spans):
        counted.flops = None
    result.timings[1].samples_ms = [100.0] * 7
    assert "Not measured: `mode: compiled`" in section_of(result).findings[0].next_step


@pytest.mark.parametrize("deployment", [None, Deployment(compile_ms=1)])
def test_prefill_is_called_eager_where_decode_is_not(deployment):
    (result := llm_result()).facts.deployment = deployment
    shown = section_of(result)
    assert ("eager" in shown.findings[1].text) == bool(deployment)
    assert ("Prefill, eager" in str(shown.tiles)) == bool(deployment)


def test_experts_that_stay_unquantised_are_warned_of(tiny):
    assert "partly_quantised" in codes(profile(tiny("mixtral"), "torch", quantize=8, breakdown=[]))


@pytest.mark.parametrize(
    ("model", "settings", "reason"),
    [
        ("llama", {"mode": "graph"}, "cpu has none"),
        ("llama", {"quantize": 4}, "none on cpu"),
        ("llama", {"attention": "flash"}, "needs a CUDA or ROCm GPU"),
        ("gpt2", {"quantize": 8}, "no `torch.nn.Linear`"),
        ("gpt_oss", {"attention": "sdpa"}, "cannot use sdpa attention"),
    ],
)
def test_what_cannot_exist_on_this_device_or_model_is_skipped(tiny, model, settings, reason):
    with pytest.raises(Skip, match=reason):
        prepare(tiny(model), "torch", **settings)


def test_what_the_settings_alone_rule_out_is_skipped_before_any_download(tmp_path, monkeypatch):
    def reason(**written):
        return LlmSettings.model_validate(
            {"model": "a/b", **written}, context={"folder": tmp_path}
        ).skip_reason()

    monkeypatch.setattr("kprof.kinds.llm.settings.installed_version", lambda _: None)
    assert "needs flash-attn" in reason(attention="flash")
    assert "cannot capture" in reason(attention="flash", mode="graph")
    assert "`attention` applies to torch" in reason(backend="mlx", attention="sdpa")
    assert reason(mode="compiled", quantize=8, attention="eager") is None


def test_where_no_profiler_sees_the_device_host_time_leaves_out_instrumented_runs(tiny, monkeypatch):
    """As on MPS. The planted clock advances only in a run that has signposts."""
    from kprof.measure.labels import current_listener

    loaded, settings = prepare(tiny("llama"), "torch", samples=8)
    loaded.model.profiled, instrumented = None, []
    spy(module_at(loaded, "model"), lambda *_: instrumented.append(bool(current_listener())))
    monkeypatch.setattr("time.thread_time", lambda: sum(instrumented))
    assert llm.measure(loaded, settings).facts.host_time.host_ms == 0
    assert any(instrumented)


@pytest.mark.gpu
@pytest.mark.parametrize(("mode", "method"), [("graph", "kernels"), ("compiled", "op_classes")])
def test_on_a_gpu_decode_is_one_graph_with_a_breakdown_of_its_own(tiny, mode, method):
    found = profile(tiny("llama"), "torch", device="cuda:0", mode=mode, samples=9)
    made = found.facts.deployment
    assert (made.same_tokens, made.recompiles or 0, found.timings[1].method) == (True, 0, method)
    assert "one CUDA graph" in found.facts.implementation["decode"]
    assert "SDPA backend in decode" in found.facts.implementation
    assert {"attention", "norm"} <= total(found, "self_ms").keys()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "settings",
    [
        {"quantize": 8},
        {"quantize": 4},
        {"quantize": 8, "mode": "compiled"},
        {"attention": "flash"},
        {"attention": "flash", "mode": "compiled"},
    ],
)
def test_on_a_gpu_quantised_weights_and_flash_attention_stay_close(tiny, settings):
    load = partial(prepare, tiny("llama"), "torch", "cuda:0", dtype="bfloat16")
    try:
        (changed,) = decoded(load(**settings)[0])
    except Skip as reason:
        pytest.skip(str(reason))
    assert torch.cosine_similarity(changed.float(), decoded(load()[0])[0].float()) > 0.8
