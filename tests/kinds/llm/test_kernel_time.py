"""A GPU's step is split by kernel time: on a real trace, on a stand-in for a GPU, and on a GPU."""

import gzip
import json
import statistics
import time
from collections import Counter

import pytest
import torch

from kprof.errors import KprofError
from kprof.kinds.llm import run as llm
from kprof.kinds.llm import torch_breakdown, torch_static
from kprof.kinds.llm.facts import HOST_WAIT
from kprof.kinds.llm.module_tree import find_blocks
from kprof.kinds.llm.new_depth import time_new_depths
from kprof.measure.sampler import Case
from kprof.records.timing import Timing
from kprof.report.page import render
from kprof.traces.formats import read_trace
from tests.kinds.llm.llms import edited, module_at, prepare, profile, spy, total
from tests.kinds.llm.test_causes import said
from tests.records.samples import llm_result, write_reports
from tests.report.pages import open_page
from tests.traces.files import annotation, json_text, kernel, launch

MATMUL_US = 2
KERNEL_MS = 29.743  # Of the real step.


def read(folder, events):
    (folder / "trace.json").write_text(json_text(*events))
    return read_trace(folder / "trace.json")


def within(event, outer):
    return outer["ts"] <= event["ts"] < outer["ts"] + outer["dur"]


@pytest.fixture(scope="module")
def mi300(real_data):
    """A step of Qwen1.5-0.5B, with the signposts that kprof would have sent in place of its module events."""
    with gzip.open(real_data / "serving_traces/mi300_transformers.json.gz") as file:
        events = [event for event in json.load(file)["traceEvents"] if event.get("ph") == "X"]
    (step,) = (event for event in events if event["cat"] == "user_annotation")
    blocks = []
    for event in events:
        name, _, number = event["name"].removeprefix("nn.Module: Qwen2").rpartition("_")
        if name in ("Attention", "MLP"):
            child, kind = ("self_attn", "attention") if name == "Attention" else ("mlp", "ffn")
            blocks.append((event, f"model.layers.{number}.{child}", kind))
    signposts = [
        {**event, "cat": "user_annotation", "name": name}
        for event, stage, kind in blocks
        for name in (f"m:{stage}", f"c:{kind}")
    ]
    # The file starts with kernels of the step before. kprof waits for those before it profiles.
    launched = {e["args"]["correlation"] for e in events if e["cat"] == "cuda_runtime"}
    device = [e for e in events if e["cat"] in ("kernel", "gpu_memcpy", "cuda_runtime")]
    kept = [e for e in device if e["args"]["correlation"] in launched]
    earlier_us = sum(e["dur"] for e in device if e["args"]["correlation"] not in launched)
    assert earlier_us / 1e3 + KERNEL_MS == pytest.approx(
        43.062, abs=1e-3
    )  # What another tool gives the file.
    return [*kept, *signposts, {**step, "name": "eager"}], blocks, step


def split(tiny, tmp_path, monkeypatch, events, step_ms, graph=False):
    folder = edited(tiny, tmp_path, weights=False, num_hidden_layers=24)
    loaded, _ = prepare(folder, "torch", weights="random", context=1)
    monkeypatch.setattr(torch_breakdown, "_PROFILED_STEPS", 1)
    monkeypatch.setattr(torch_breakdown, "wall_timer", lambda _: lambda work: work() and step_ms)
    monkeypatch.setattr(torch_breakdown, "profile_on_gpu", lambda work: work() or read(tmp_path, events))
    step, blocks = Case("prefill", loaded.model.prefill), find_blocks(loaded.model.tree)
    breakdown = torch_breakdown.KernelBreakdown(step, blocks, loaded.device, step if graph else None)
    return breakdown.parts({"prefill": Timing(phase="prefill", samples_ms=[step_ms])})


def kernel_ms_by_stage(events, blocks):
    launches = {e["args"]["correlation"]: e for e in events if e["cat"] == "cuda_runtime"}
    times_ms = Counter()
    for event in (event for event in events if event["cat"] == "kernel"):
        call = launches[event["args"]["correlation"]]
        times_ms[next((s for block, s, _ in blocks if within(call, block)), "other")] += event["dur"] / 1e3
    return times_ms


def test_a_real_step_gives_each_block_its_kernels_and_the_host_the_rest(tiny, tmp_path, monkeypatch, mi300):
    events, blocks, _ = mi300
    *parts, (wait, _) = split(tiny, tmp_path, monkeypatch, events, step_ms=60)
    assert {span.stage: span.self_ms for span, _ in parts} == pytest.approx(
        kernel_ms_by_stage(events, blocks)
    )
    assert sum(span.self_ms for span, _ in parts) == pytest.approx(KERNEL_MS, abs=1e-3)
    assert (wait.layer_kind, wait.self_ms) == (HOST_WAIT, pytest.approx(60 - KERNEL_MS, abs=0.1))
    owned = {(span.layer, span.layer_kind) for span, members in parts if members}
    assert owned == {(layer, kind) for layer in range(24) for kind in ("attention", "ffn")}


@pytest.mark.parametrize(("step_ms", "steps"), [(60, 1), (20, 1 + 4)])
def test_kernels_that_exceed_the_step_are_profiled_again(tiny, tmp_path, monkeypatch, mi300, step_ms, steps):
    sections, real = [], torch_breakdown.eager_section
    monkeypatch.setattr(torch_breakdown, "eager_section", lambda *given: sections.append(1) or real(*given))
    *parts, _ = split(tiny, tmp_path, monkeypatch, mi300[0], step_ms)
    assert len(sections) == steps
    assert sum(span.self_ms for span, _ in parts) == pytest.approx(KERNEL_MS, abs=1e-3)
    assert sum(bool(members) for _, members in parts) == 48


def test_real_kernels_keep_their_labels_in_a_rocm_graph_which_has_no_grids(
    tiny, tmp_path, monkeypatch, mi300
):
    events, blocks, step = mi300
    later_us = step["ts"] + 1e6
    replayed = [
        kernel(event["name"], later_us + event["ts"] - step["ts"], event["dur"] / 2, call=10**9)
        for event in events
        if event["cat"] == "kernel"
    ]
    graph = [annotation("trace", later_us, 10), launch(later_us + 1, 10**9, "hipGraphLaunch"), *replayed]
    *parts, _ = split(tiny, tmp_path, monkeypatch, [*events, *graph], step_ms=25, graph=True)
    halved = {stage: ms / 2 for stage, ms in kernel_ms_by_stage(events, blocks).items()}
    assert {span.stage: span.self_ms for span, _ in parts} == pytest.approx(halved)


@pytest.fixture
def stand_in(tiny, tmp_path, monkeypatch):
    """Loads a model on a GPU whose only kernels are matmuls of a fixed time. A graph halves that time."""

    def profile_on_gpu(work):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
            work()
        profiler.export_chrome_trace(str(tmp_path / "host.json"))
        host = json.loads((tmp_path / "host.json").read_text())["traceEvents"]
        events = [event for event in host if event.get("cat") == "user_annotation"]
        graphs = [event for event in events if event["name"] == "trace"]
        events += [launch(g["ts"] + 0.5, call, "cudaGraphLaunch") for call, g in enumerate(graphs)]
        for call, op in enumerate((event for event in host if event["name"] == "aten::mm"), len(graphs)):
            graph = next((number for number, g in enumerate(graphs) if within(op, g)), None)
            if graph is None:
                events.append({**launch(op["ts"], call), "pid": op["pid"], "tid": op["tid"]})
                events.append(kernel("gemv", op["ts"], MATMUL_US, call))
            else:
                events.append(kernel(load.graph_kernel, op["ts"], MATMUL_US / 2, graph))
        return read(tmp_path, events)

    def load(**settings):
        loaded, valid = prepare(tiny("llama"), "torch", **settings)
        loaded.model._on_cuda = True
        return loaded, valid

    def capture(step, watching=None):
        if watching:
            with step.around(), watching():
                step.run()
        return step.run, 1.0

    load.graph_kernel = "gemv"
    monkeypatch.setattr(torch_breakdown, "_PROFILED_STEPS", 3)
    monkeypatch.setattr(torch_breakdown, "profile_on_gpu", profile_on_gpu)
    monkeypatch.setattr(torch_static, "load", torch_static.StaticModel)
    monkeypatch.setattr(torch_static, "capture", capture)
    return load


def kernel_us(found, phase):
    times = total(found, "self_ms", phase)
    return {kind: round(ms * 1e3, 6) for kind, ms in times.items() if kind not in (HOST_WAIT, "other")}


def test_time_on_the_host_is_its_own_part_in_both_phases_and_not_the_blocks(stand_in, browser, tmp_path):
    loaded, settings = stand_in()
    spy(module_at(loaded, "model.layers.1.self_attn"), lambda *_: time.sleep(0.02))
    found = llm.measure(loaded, settings)
    for timing in found.timings:
        assert (timing.method, timing.instrumented_ms) == ("kernels", [])
        assert kernel_us(found, timing.phase) == {"attention": 24, "ffn": 18, "head": 2}
        assert total(found, "self_ms", timing.phase)[HOST_WAIT] > 19
        own = [span.self_ms for span in found.spans if span.phase == timing.phase]
        assert sum(own) == pytest.approx(statistics.median(timing.samples_ms))
    assert total(found, "bytes")["ffn"] == 3 * 3 * 64 * 128 * 4
    assert found.facts.host_time.host_ms == total(found, "self_ms")[HOST_WAIT]
    render(reports := write_reports(tmp_path, {"a": llm_result().model_copy(update=dict(found))}))
    text = open_page(browser, reports).locator("#findings").inner_text()
    assert all(words in text for words in ("in waiting for the host", "goes to waiting", "mode: graph"))


@pytest.mark.parametrize(
    ("name", "method", "expected"),
    [
        ("gemv", "kernels", {"attention": 12, "ffn": 9, "head": 1}),
        ("another_gemm", "op_classes", {"gemm": 22}),
    ],
)
def test_a_graph_is_split_by_its_own_kernels(stand_in, name, method, expected):
    stand_in.graph_kernel = name
    found = llm.measure(*stand_in(mode="graph", breakdown=["decode"]))
    assert (found.timings[1].method, kernel_us(found, "decode")) == (method, expected)
    assert found.facts.implementation["decode"] == "one CUDA graph"
    assert found.facts.implementation["SDPA backend in decode"] == "flash"


def test_a_profiler_that_sees_nothing_costs_only_the_breakdown(stand_in, monkeypatch):
    def blind(_):
        raise KprofError("it holds no GPU kernel")

    monkeypatch.setattr(torch_breakdown, "profile_on_gpu", blind)
    monkeypatch.setattr("kprof.kinds.llm.torch_model.profile_on_gpu", blind)
    found = llm.measure(*stand_in())
    assert (found.spans, found.facts.host_time, found.timings[1].method) == ([], None, None)
    assert any("gave no kernels" in warning.message for warning in found.timings[1].warnings)


def test_a_plan_for_each_key_length_shows_at_new_depths(tiny, monkeypatch):
    attend, planned = torch.nn.functional.scaled_dot_product_attention, set()

    def planning(query, key, *args, **options):
        time.sleep(0.03 * (key.shape[2] not in planned))
        planned.add(key.shape[2])
        return attend(query, key, *args, **options)

    loaded, settings = prepare(tiny("gpt2"), "torch", context=28)  # It has 32 positions.
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", planning)
    result = llm_result()
    with loaded.model.running():
        llm.fill_cache(loaded.model, loaded.device)
        result.facts.new_depth = depth = time_new_depths(loaded, settings.context)
    assert (planned, depth.depths) == (set(range(28, 33)), 3)
    assert depth.new_ms > 30
    depth.seen_ms = 2
    assert "against 2.00 ms the second time" in said(result, "new to the process")[0]
    depth.seen_ms = depth.new_ms
    assert not said(result, "new to the process")


@pytest.mark.gpu
def test_on_a_gpu_an_eager_step_has_kernel_times_a_host_wait_and_new_depths(tiny):
    found = profile(tiny("llama"), "torch", device="cuda:0", dtype="bfloat16", samples=9)
    for timing in found.timings:
        times = total(found, "self_ms", timing.phase)
        assert (timing.method, times.most_common(1)[0][0]) == ("kernels", HOST_WAIT)
        assert {"attention", "ffn", "norm", "head"} <= times.keys()
    assert found.facts.new_depth.depths == 8
    assert found.facts.implementation["SDPA backend in decode"] in ("flash", "efficient", "cudnn", "math")
