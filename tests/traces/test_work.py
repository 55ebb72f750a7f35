"""FLOPs, bytes and rooflines, against counts worked out by hand."""

import pytest

from kprof.kinds.trace.run import import_file
from tests.traces.files import (
    annotation,
    classes,
    csv_text,
    event,
    h100_text,
    imported,
    json_text,
    kernel,
    labels,
    launch,
    op,
    operator,
    ran,
    warnings,
)

MM = "aten::mm", (16, 4096), (4096, 8192)
FLASH = "flash_attn::_flash_attn_forward", *[(1, 4, 2, 8)] * 3
MM_FLOPS, MM_BYTES = 2 * 16 * 4096 * 8192, 2 * (16 * 4096 + 4096 * 8192 + 16 * 8192)


@pytest.mark.parametrize(
    ("called", "flops", "elements"),
    [
        (("aten::addmm", (8,), (2, 4), (4, 8)), 2 * 2 * 4 * 8, 8 + 8 + 32 + 16),
        (("aten::bmm", (3, 2, 4), (3, 4, 8)), 3 * 2 * 2 * 4 * 8, 3 * (8 + 32 + 16)),
        (("_C::cutlass_scaled_mm", (2, 8), (2, 4), (4, 8)), 2 * 2 * 4 * 8, 8 + 32 + 16),
        (("_C::gptq_marlin_gemm", (2, 32), "", (2, 16), 7, 2, 8, 32), 2 * 2 * 8 * 32, 64 + 32 + 16),
        (
            ("aten::cudnn_convolution", (1, 3, 8, 8), (4, 3, 3, 3), [1, 1], [2, 2], [1, 1], 1),
            2 * 16 * 108,
            364,
        ),
        (("vllm::inplace_fused_experts", (1, 8), (4, 6, 8), (4, 8, 3), (1, 2)), 2 * 2 * 72, 16 + 2 * 72),
        (("vllm::fused_experts", (1, 8), (4, 6, 8), (4, 8, 3), (1, 2)), 2 * 2 * 72, 16 + 2 * 72),
        (("vllm::fp8_gemm_nt_op", (2, 4), (2, 1), (8, 4), (1, 1), (2, 8)), 2 * 2 * 4 * 8, 8 + 32 + 16),
        (("sglang::deep_gemm_fp8_fp8_bf16_nt", (2, 4), (2, 1), (8, 4), (1, 1)), 2 * 2 * 4 * 8, 8 + 32 + 16),
        (("_rocm_C::LLMM1", (8, 4), (1, 4), 4), 2 * 4 * 8, 4 + 32 + 8),
        ((*FLASH, 0.0, 0.5, True, -1, -1), 2 * 2 * 10 * 16, 4 * 64),
        ((*FLASH, 0.0, 0.5, True, 2, 0), None, None),
        (("_C::fused_add_rms_norm", (2, 8), (2, 8), (8,), 1e-5), 4 * 16, 4 * 16 + 8),
        (("_C::rms_norm_dynamic_per_token_quant", (2, 8), (2, 8), (8,), (2, 1), 1e-5, "", (2, 8)), 64, 74),
        (("_C::fused_qk_norm_rope", (2, 24), 1, 1, 1, 8, 1e-5, (8,), (8,), (999, 8), True, (2,)), None, None),
        (("_C::rotary_embedding", (2,), (2, 32), (2, 16), 8, (999, 8), True), 3 * 96, 2 * 96),
        (("_C::rotary_embedding", (2,), (2, 32), (2, 16), 8, (999, 2), True), 3 * 24, 2 * 24),
        (("vllm::fused_experts", (1, 8), (4, 6, 8), (4, 8, 3), (1, 2), (1, 2), 16, (16,)), None, None),
        (("aten::mul", (2, 8), (8,), (2, 8)), 16, 16 + 8 + 16),
        (("aten::mul", (2, 8), (8,)), 16, 16 + 8 + 16),
        (("triton_poi_fused_embedding_0", (1000, 8), (2, 8), 16), 16, 16 + 16),
        (("aten::mm", (2, 4), (5, 8)), None, None),
        (("aten::mm", (-1, 4), (4, 8)), None, None),
        (("aten::mm", (10**200, 4), (4, 10**200)), None, None),
        (("aten::index_select", (1000, 8), 0, (2,)), None, None),
    ],
)
def test_an_operators_work(tmp_path, called, flops, elements):
    (row,) = imported(tmp_path, json_text(*ran(10, "k", 5, *called))).ops
    assert (row.flops, row.bytes) == (flops, elements and 2 * elements)


def test_a_norms_residual_is_written_in_its_own_type_and_not_in_the_quantised_one(tmp_path):
    call = operator("_C::fused_add_rms_norm_static_fp8_quant", 9, 3, (2, 8), (2, 8), (2, 8), (8,))
    call["args"]["Input type"][0] = "c10::Float8_e4m3fn"
    (row,) = imported(tmp_path, json_text(call, *ran(10, "k", 5))).ops
    assert row.bytes == 16 + 2 * (3 * 16 + 8)


@pytest.mark.parametrize(
    ("held", "between", "known"),
    [(4, (1, 4, 6), True), (2, (1, 4, 6), False), (4, (1, 5, 6), False), (4, (1, 2, 6), False)],
    ids=["whole", "some experts", "uneven rows", "no choices"],
)
def test_experts_take_their_weights_from_the_views_within_their_call(tmp_path, held, between, known):
    """2 tokens of 8 values each choose 2 of 4 experts of width 6, with two weights in a byte."""
    events = [
        operator("vllm::moe_forward", 0, 50, (2, 8), (2, 4)),
        operator("aten::view", 5, 1, between),
        operator("aten::view", 7, 1, (held, 4, 12), dtype="unsigned char"),
        *ran(10, "_matmul_ogs_NNT", 5),
        operator("aten::view", 17, 1, (held, 3, 8), dtype="unsigned char"),
        *ran(20, "_matmul_ogs_NNT", 5),
        operator("aten::view", 60, 1, (4, 9, 9)),
    ]
    moe = classes(imported(tmp_path, json_text(*events)))["moe"]
    # Each expert is left out by a token with a chance of 1/2, so 3 of the 4 are read.
    counted = 2 * 4 * (8 * 12 + 6 * 8), 2 * 2 * 16 + 3 * (48 + 24), 10
    assert (moe.flops, moe.bytes, moe.counted_us) == (counted if known else (None, None, 0))


def test_a_call_with_two_kernels_counts_once_and_is_set_against_the_data_sheet(tmp_path):
    split = [launch(11, 11), kernel("splitKreduce_kernel", 60, 10, 11)]
    result = imported(tmp_path, h100_text(*ran(10, "nvjet_tst", 40, *MM), *split, *ran(100, "mystery", 2)))
    assert [(row.op_class, row.flops, row.bytes) for row in result.ops] == [
        ("gemm", MM_FLOPS, MM_BYTES),
        ("gemm", None, None),
        ("other", None, None),
    ]
    (shape,), (other,) = result.facts.main_phase.by_shape, result.facts.main_phase.other
    assert (shape.name, shape.time_us, shape.bound, other.name) == (
        "8192x4096 GEMM, 16 rows",
        50,
        "bandwidth",
        "mystery",
    )
    assert shape.saving_us == pytest.approx(50 - MM_BYTES / 3.35e6)


def test_what_is_missing_for_a_roofline_is_said(tmp_path):
    unknown = imported(tmp_path, json_text(*ran(10, "nvjet", 40, *MM)))
    assert (classes(unknown)["gemm"].flops, classes(unknown)["gemm"].saving_us) == (MM_FLOPS, None)
    assert unknown.facts.no_roofline == "kprof has no data sheet of Test GPU."
    shapeless = imported(tmp_path, h100_text(*ran(10, "nvjet", 40)))
    assert (classes(shapeless)["gemm"].flops, "record_shapes=True" in shapeless.facts.no_roofline) == (
        None,
        True,
    )


def test_a_users_rule_comes_first(tmp_path):
    (path := tmp_path / "t.json").write_text(json_text(*ran(10, "my_gemm", 4), *ran(20, "k", 2, "mine::op")))
    found = import_file(path, rules=(("moe", "^my_"), ("norm", "mine::")))
    assert [row.op_class for row in found.ops] == ["moe", "norm"]


def test_a_servers_attention_takes_its_lengths_from_the_step(tmp_path):
    step = "execute_6_context_1(sq4sk10sqsq16sqsk40)_generation_2(sq2sk50sqsq2sqsk50)"
    attention = "vllm::unified_attention_with_output", (6, 8, 64), (6, 2, 64), (6, 2, 64), (6, 8, 64)
    found = classes(imported(tmp_path, json_text(annotation(step, 0, 50), *ran(10, "k", 5, *attention))))
    assert found["attention"].flops == 4 * 8 * 64 * (7 + 8 + 9 + 10 + 50)
    assert found["attention"].bytes == 2 * (2 * 6 * 8 * 64 + 2 * 60 * 2 * 64)


def test_a_tenstorrent_matmul_counts_at_its_logical_sizes(tmp_path):
    sizes = {0: ("1[1]", "1[1]", "32[5]", "64[64]"), 1: ("1[1]", "1[1]", "64[64]", "96[96]")}
    cells = {
        f"INPUT_{n}_{axis}_PAD[LOGICAL]": size
        for n in sizes
        for axis, size in zip("WZYX", sizes[n], strict=True)
    }
    (row,) = imported(
        tmp_path,
        csv_text(op("Matmul", 9, **cells, INPUT_0_DATATYPE="BFLOAT16", INPUT_1_DATATYPE="BFLOAT8_B")),
    ).ops
    assert (row.op_class, row.flops, row.bytes) == (
        "gemm",
        2 * 5 * 64 * 96,
        2 * 5 * (64 + 96) + 64 * 96 * 17 // 16,
    )


def captured(at, rows, names=(None, None)):
    calls = [("_C::rms_norm", (rows, 8), (rows, 8), (8,)), ("aten::mm", (rows, 8), (8, 8))]
    events = [launch(at, at, "cudaStreamBeginCapture"), launch(at + 50, at + 50, "cudaStreamEndCapture")]
    events.append(event("python_function", "nn.Module: LlamaMLP_0", at + 15, 10))
    for ts, (name, *arguments), named in zip((at + 10, at + 20), calls, names, strict=True):
        events += [
            operator(name, ts - 1, 3, *arguments),
            event("cuda_runtime", "cudaLaunchKernel", ts, 1, correlation=ts, kernel=named),
        ]
    return events


def replayed(tmp_path, capture, *around, kernels=("rms_norm_kernel", "nvjet")):
    graph = [
        launch(10, 1, "cudaGraphLaunch"),
        *(kernel(name, 20 + 5 * n, 4, 1) for n, name in enumerate(kernels)),
    ]
    (tmp_path / "step.json").write_text(json_text(*around, *graph))
    (tmp_path / "capture.json").write_text(json_text(*capture))
    return import_file(tmp_path / "step.json", capture=tmp_path / "capture.json")


@pytest.mark.parametrize("names", [(None, None), ("rms_norm_kernel", "nvjet")], ids=["CUDA", "ROCm"])
def test_a_graph_takes_the_capture_of_the_batch_that_its_step_was_padded_to(tmp_path, names):
    capture = [*captured(100, 8, names), *captured(200, 4, names), *captured(300, 2, names)]
    result = replayed(tmp_path, capture, annotation("execute_context_0(0)_generation_3(3)", 0, 50))
    assert [(row.op, row.flops) for row in result.ops] == [("_C::rms_norm", 4 * 32), ("aten::mm", 2 * 4 * 64)]
    assert (labels(result, "decode")[1], result.warnings) == (("LlamaMLP_0", "ffn"), [])


def test_a_capture_that_is_ambiguous_or_of_other_kernels_gives_no_shapes(tmp_path):
    ambiguous = replayed(tmp_path, [*captured(100, 8), *captured(200, 4)])
    swapped = replayed(tmp_path, captured(100, 8), kernels=("nvjet", "rms_norm_kernel"))
    for result in (ambiguous, swapped):
        assert {row.shapes for row in result.ops} == {None}
        assert "1 of 1 graph launches match no single capture" in warnings(result)["capture"]


def test_a_cpu_trace_has_operators_modules_and_the_flops_counted_by_hand(tmp_path):
    torch = pytest.importorskip("torch")
    attend = torch.nn.functional.scaled_dot_product_attention

    class TinyAttention(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv = torch.nn.Linear(32, 96)

        def forward(self, x):
            query, key, value = self.qkv(x).view(2, 10, 3, 4, 8).permute(2, 0, 3, 1, 4)
            with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
                attend(query, key, value)
            return attend(query, key, value), attend(query, key, value, is_causal=True)

    model, x, conv = TinyAttention(), torch.ones(2, 10, 32), torch.nn.Conv2d(4, 6, 3, stride=2, groups=2)
    # The first profile imports modules, and torch reads their names from freed memory (pytorch#121219).
    for _ in range(2):
        with torch.no_grad(), torch.profiler.profile(record_shapes=True, with_stack=True) as run:
            model(x)
            conv(torch.ones(1, 4, 9, 9))
            with torch.autocast("cpu"), torch.profiler.record_function("head"):
                x @ torch.ones(32, 5)
    run.export_chrome_trace(str(tmp_path / "cpu.json"))
    result = import_file(tmp_path / "cpu.json")
    assert classes(result)["gemm"].flops == 2 * 20 * 32 * 96 + 2 * 20 * 32 * 5
    assert classes(result)["attention"].flops == 4 * 2 * 4 * 8 * (100 + 100 + 55)
    assert classes(result)["conv"].flops == 2 * 4 * 4 * 6 * 2 * 9
    assert {("TinyAttention_0", "attention"), ("Conv2d_0", "conv"), ("head", "head")} <= {
        *labels(result, "eager")
    }
    assert (result.facts.host_only, result.facts.gap_us, result.warnings) == (True, None, [])
    operators_us = sum(event.self_cpu_time_total for event in run.events() if event.name.startswith("aten::"))
    assert result.facts.device_us == pytest.approx(operators_us, rel=0.01)


def test_an_operator_keeps_its_own_time_when_one_within_it_ends_in_the_same_microsecond(tmp_path):
    nested = operator("aten::linear", 10, 100), operator("aten::addmm", 30, 80), operator("aten::t", 108, 2)
    by_op = imported(tmp_path, h100_text(*nested)).facts.by_op
    assert [(one.name, one.count, one.time_us) for one in by_op] == [
        ("aten::addmm", 1, 80),
        ("aten::linear", 1, 20),
    ]
