"""Steps, their kinds, their modules, and the idle time between kernels."""

import pytest

from kprof.traces.idle import QUEUED
from tests.traces.files import (
    annotation,
    event,
    imported,
    json_text,
    kernel,
    launch,
    operator,
    ran,
    samples_us,
)


def module(name, ts, dur):
    return event("python_function", f"nn.Module: {name}", ts, dur)


def pieces(at, layers=12):
    """A graph for each layer, with eager attention after it."""
    for ts in range(at + 10, at + 10 + 120 * layers, 120):
        yield from (launch(ts, ts, "cudaGraphLaunch"), kernel("gemm", ts + 5, 100, ts))
        yield from ran(ts + 10, "attend", 20, "attention", delay=95)


@pytest.mark.parametrize(
    ("prefill", "decode"),
    [
        ("execute_context_2(900)_generation_0(0)", "execute_context_0(0)_generation_8(8)"),
        ("step[EXTEND bs=2 toks=900]", "step[DECODE bs=8]"),
        (
            "[Executor] _forward_step 1: 2 ctx reqs, 0 gen reqs",
            "[Executor] _forward_step 2: 0 ctx reqs, 8 gen reqs",
        ),
        ("prefill", "decode"),
    ],
)
def test_steps_are_runs_of_prefill_and_decode(tmp_path, prefill, decode):
    events = [*ran(2, "warm", 1)]
    for at, name, us in ((100, prefill, 50), (200, decode, 10), (300, decode, 30), (400, decode, 20)):
        events += [annotation(name, at, 20), *ran(at + 5, "gemm", us)]
    result = imported(tmp_path, json_text(*events))
    assert samples_us(result) == {"prefill": [50], "decode": [10, 30, 20], "rest": [1]}
    main = result.facts.main_phase
    assert (main.phase, main.device_us, main.p10_us, main.p90_us, main.idle_us) == ("decode", 20, 12, 28, 70)


def test_a_servers_step_holds_the_sampling_after_its_annotation(tmp_path):
    events = [
        annotation("execute_context_0(0)_generation_1(1)", 0, 20),
        *ran(5, "gemm", 3),
        *ran(30, "argmax", 1),
    ]
    assert samples_us(imported(tmp_path, json_text(*events))) == {"decode": [4]}


def test_a_graph_for_each_layer_is_one_step(tmp_path):
    assert samples_us(imported(tmp_path, json_text(annotation("step", 0, 2000), *pieces(0)))) == {
        "step": [1440]
    }
    last_piece = [[launch(at, at, "cudaGraphLaunch"), kernel("mlp", at + 5, 7, at)] for at in (1500, 3500)]
    unmarked = [*pieces(0), *last_piece[0], *ran(1600, "argmax", 3), *pieces(2000), *last_piece[1]]
    assert samples_us(imported(tmp_path, json_text(*unmarked))) == {"step": [1450, 1447]}


def test_a_router_within_a_servers_module_of_experts_is_a_dense_gemm(tmp_path):
    events = [module("Qwen3MoeSparseMoeBlock_0", 0, 90), module("SharedFusedMoE_0", 1, 80)]
    events += [module("ReplicatedLinear_0", 5, 10), *ran(8, "nvjet", 1), *ran(30, "nvjet", 9)]
    rows = [(row.layer_kind, row.op_class) for row in imported(tmp_path, json_text(*events)).ops]
    assert rows == [("router", "gemm"), ("experts", "moe")]


def test_calls_of_the_model_are_steps_and_its_modules_give_layers(tmp_path):
    events = []
    for at, queries in ((0, 9), (1000, 1), (2000, 1)):
        events += [
            module("LlamaForCausalLM_0", at, 900),
            module("Linear_9", at + 800, 50),
            *ran(at + 810, "gemm", 1),
        ]
        for layer, ts in enumerate((at + 100, at + 400)):
            events += [
                module(f"LlamaDecoderLayer_{layer}", ts, 290),
                module(f"LlamaAttention_{layer}", ts + 5, 90),
            ]
            events += ran(
                ts + 10,
                "k",
                10,
                "aten::scaled_dot_product_attention",
                (1, 2, queries, 8),
                *[(1, 2, 9, 8)] * 2,
            )
            events += [
                module(f"MixtralSparseMoeBlock_{layer}", ts + 100, 90),
                module(f"MixtralExperts_{layer}", ts + 105, 50),
            ]
            events += ran(ts + 110, "gemm", 20, "aten::mm", (1, 8), (8, 8))
    result = imported(tmp_path, json_text(*events))
    assert samples_us(result) == {"prefill": [61], "decode": [61, 61]}
    spans = [(span.layer, span.layer_kind, span.self_ms) for span in result.spans if span.phase == "decode"]
    assert spans == [
        (0, "attention", 0.01),
        (0, "experts", 0.02),
        (1, "attention", 0.01),
        (1, "experts", 0.02),
        (None, "head", 0.001),
    ]
    assert [total.name for total in result.facts.by_class] == ["moe", "attention", "gemm"]


def test_annotations_with_a_modules_path_give_layers(tmp_path):
    events = [annotation("model.layers.3", 0, 50), annotation("mlp", 5, 10), *ran(6, "gemm", 2)]
    (span,) = imported(tmp_path, json_text(*events)).spans
    assert (span.stage, span.layer, span.layer_kind) == ("layers.3.mlp", 3, "ffn")


def test_idle_time_goes_to_what_the_host_was_doing(tmp_path):
    events = [*ran(5, "a", 90), launch(6, 6), kernel("queued", 102, 98, 6)]
    events += [
        event("python_function", "vllm/v1/core/scheduler.py(9): schedule", 200, 700),
        operator("aten::nonzero", 900, 200),
    ]
    facts = imported(tmp_path, json_text(*events, *ran(1145, "b", 1))).facts
    assert {total.name: total.time_us for total in facts.idle} == pytest.approx(
        {"scheduler.py(9): schedule": 700, "aten::nonzero": 200, "code between operators": 50, QUEUED: 2},
        abs=48,
    )
    assert sum(total.time_us for total in facts.idle) == pytest.approx(facts.gap_us) == 952
