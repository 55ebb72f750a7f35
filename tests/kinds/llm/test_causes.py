"""The findings that name a cause: each appears where it was planted, and not otherwise."""

import time
from pathlib import Path

import pytest

from kprof.kinds.llm import run as llm
from kprof.kinds.llm.causes import causes
from kprof.kinds.llm.facts import HostTime, Paging, Promotion
from kprof.kinds.llm.host_time import idle_time
from kprof.records.machine import DeviceInfo
from kprof.records.run import Entry, JobView
from kprof.records.timing import Timing
from kprof.report.page import render
from kprof.traces.intervals import union
from tests.kinds.llm.llms import both, edited, module_at, prepare, profile, spy
from tests.records.samples import llm_result, write_reports
from tests.report.pages import open_page

METAL = DeviceInfo(id="metal", name="M9", memory_bytes=4 * 10**9)


def said(result, about=""):
    entry = Entry(experiment="a", job="a", kind="llm", axes={}, status="ok")
    result = llm_result().model_copy(update=dict(result))
    return [f.text for f in causes(JobView(entry, result, {}, Path()), result.facts) if about in f.text]


@pytest.mark.parametrize(
    ("faults", "swapped", "expected"),
    [
        (12, 4096, None),
        (0, None, None),
        (5000, 0, "the job waited for the disk 5,000 times"),
        (0, 2 * 10**9, "2.00 GB went to or from swap"),
    ],
)
def test_swapping(faults, swapped, expected):
    result = llm_result()
    result.facts.paging = {"decode": Paging(major_faults=faults, swapped_bytes=swapped)}
    assert said(result) == ([f"The machine was swapping during decode: {expected}."] if expected else [])


def test_paging_is_recorded_for_the_phase_that_it_fell_in(tiny, monkeypatch):
    loaded, settings = prepare(tiny("llama"), "torch", breakdown=[])
    faults = []
    monkeypatch.setattr("kprof.kinds.llm.paging._major_faults", lambda: 50 * sum(faults))
    spy(module_at(loaded, "model.norm"), lambda x: faults.append(x.shape[1] == 1))
    paging = llm.measure(loaded, settings).facts.paging
    assert (paging["prefill"].major_faults, paging["decode"].major_faults) == (0, 4 * 50)


@pytest.mark.parametrize(
    ("device", "peak", "word"),
    [
        (METAL, 5e9, "beyond"),
        (METAL, 3.8e9, "close to"),
        (METAL, 3e9, None),
        (METAL.model_copy(update={"id": "cuda:0"}), 5e9, None),
    ],
)
def test_metals_recommended_working_set(device, peak, word):
    result = llm_result()
    result.device, result.facts.peak_bytes = device, int(peak)
    expected = f"The footprint of {peak / 1e9:.2f} GB is {word} Metal's recommended working set of 4.00 GB."
    assert said(result) == ([expected] if word else [])


def halved(folder, odd=None):
    """In float16, but for one weight in bfloat16."""
    from safetensors.torch import load_file, save_file

    weights = load_file(folder / "model.safetensors").items()
    halves = {name: tensor.bfloat16() if name == odd else tensor.half() for name, tensor in weights}
    save_file(halves, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize("bits", [None, 4])
def test_mixed_halves_promote_on_mlx_and_the_place_is_named(tiny, tmp_path, bits):
    stage = "model.layers.2.post_attention_layernorm"
    folder = halved(edited(tiny, tmp_path), odd=f"{stage}.weight")
    found = profile(folder, "mlx", quantize=bits, breakdown=[])
    after, whole = 3 * 64 * 128 + 256 * 64, 3 * (3 * 64 * 128 + 3 * 64 * 64) + 256 * 64
    assert found.facts.promotion == Promotion(stored="float16", share=after / whole, stage=stage)
    assert f"at {stage}: 32% of decode's FLOPs" in said(found, "promoted")[0]
    assert profile(folder, "mlx", quantize=bits, dtype="float16", breakdown=[]).facts.promotion is None


def test_a_config_that_widens_its_checkpoint_is_named_unless_that_was_asked_for(tiny, tmp_path):
    folder = halved(edited(tiny, tmp_path))
    assert "stored as float16" in said(profile(folder, "torch", breakdown=[]), "promoted")[0]
    assert said(profile(folder, "torch", dtype="float32", breakdown=[]), "promoted") == []


@both
@pytest.mark.parametrize("model", ["deepseek_v3", "granitemoehybrid"])
def test_a_router_or_a_state_in_float32_is_no_promotion(tiny, tmp_path, backend, model):
    folder = edited(tiny, tmp_path, model, weights=False, moe_intermediate_size=64, dtype="bfloat16")
    bits = 8 if backend == "mlx" else None
    found = profile(folder, backend, weights="random", quantize=bits, breakdown=[], samples=1)
    assert (found.dtype, said(found, "promoted")) == ("bfloat16", [])


@both
def test_work_planted_on_the_host_is_recorded_as_the_hosts(tiny, backend):
    def burn(*_):
        until = time.thread_time() + 0.02
        while time.thread_time() < until:
            pass

    loaded, settings = prepare(tiny("llama"), backend, breakdown=[], warmup=0)
    spy(module_at(loaded, "model.norm"), burn)
    assert llm.measure(loaded, settings).facts.host_time.host_ms > 12


@both
def test_a_step_of_large_matmuls_is_not_bound_by_the_host(tiny, tmp_path, backend):
    folder = edited(
        tiny, tmp_path, weights=False, hidden_size=512, intermediate_size=4096, num_hidden_layers=1
    )
    batch = 64 if backend == "torch" else 2  # MLX's matmul on a CPU is that much slower.
    found = profile(folder, backend, weights="random", batch=batch, context=1, breakdown=[])
    assert found.facts.host_time
    assert said(found, "host") == []


def test_neither_the_profilers_cost_nor_a_busy_spell_counts_as_host_time():
    step = Timing(phase="decode", samples_ms=[10])
    assert [idle_time(step, [run]).host_ms for run in ((8, 30), (4, 5), (12, 13), (2, 10))] == [2, 1, 0, 8]
    assert idle_time(step, [(0, 10)]) is None
    assert union([(0, 10), (2, 3), (8, 12), (20, 21)]) == 13


@pytest.mark.parametrize(
    ("method", "ms", "bound"),
    [("idle", 12, True), ("idle", 8, False), ("thread", 12, False), ("thread", 19, True)],
)
def test_a_step_bound_by_the_host(method, ms, bound):
    result = llm_result()
    result.facts.host_time = HostTime(phase="decode", method=method, host_ms=ms)
    assert len(said(result, f"{ms / 20:.0%} of a step")) == bound


def test_every_cause_is_on_the_page_with_its_evidence(browser, tmp_path):
    result = llm_result()
    result.device, result.settings["weights"] = METAL, "random"
    result.facts.paging = {"decode": Paging(major_faults=5000, swapped_bytes=None)}
    result.facts.promotion = Promotion(stored="float16", share=0.9, stage="layers.0.norm")
    result.facts.host_time = HostTime(phase="decode", method="thread", host_ms=19)
    render(reports := write_reports(tmp_path, {"a": result}))
    page = open_page(browser, reports)
    text, evidence = page.locator("#findings").inner_text(), page.locator("[id$='-model']").inner_text()
    assert all(
        words in text
        for words in ("swapping", "working set", "promoted", "by the host", "routing is not real")
    )
    assert all(
        words in evidence for words in ("5,000 major", "4.00 GB", "layers.0.norm", "19.0 ms", "random")
    )


@pytest.mark.gpu
def test_on_a_gpu_a_tiny_model_is_bound_by_the_host_until_a_kernel_is_slow(tiny):
    import torch

    loaded, settings = prepare(tiny("llama"), "torch", "cuda:0", breakdown=[], samples=9)
    assert said(llm.measure(loaded, settings), "bound by the host")
    loaded, settings = prepare(tiny("llama"), "torch", "cuda:0", breakdown=[], samples=9)
    spy(module_at(loaded, "model.norm"), lambda *_: torch.cuda._sleep(100_000_000))
    assert not said(llm.measure(loaded, settings), "bound by the host")
