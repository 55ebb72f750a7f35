"""An op's class, from its name."""

import json
from collections import Counter

import pytest

from kprof.traces.formats import read_trace
from kprof.traces.op_classes import op_class


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("aten::addmm", "gemm"),
        ("aten::_weight_int4pack_mm", "gemm"),
        ("triton_red_fused__to_copy_mean_mm_mul_rsqrt_3", "gemm"),
        ("aten::_scaled_dot_product_flash_attention_for_cpu", "attention"),
        ("cpp_fused_add_arange_cat_cos_index_copy_mul_neg_sin_2", "attention"),
        ("transformers::grouped_mm_fallback", "moe"),
        ("cpp_fused_grouped_mm_fallback_mul_silu_split_transpose_9", "elementwise"),
        ("triton_poi_fused_addmm_gelu_4", "elementwise"),
        ("cpp_fused_add_embedding_index_copy_mean_mul_pow_rsqrt_10", "norm"),
        ("cpp_fused__softmax_6", "reduce"),
        ("aten::convolution", "conv"),
        ("ncclDevKernel_AllReduce_Sum_bf16_RING_LL", "communication"),
        ("command_summary", "other"),
    ],
)
def test_names(name, expected):
    assert op_class(name) == expected


@pytest.mark.parametrize("file", ["sglang_prefill.json.gz", "vllm_piecewise.json.gz"])
def test_real_kernels_fall_in_the_classes_that_another_tool_gives_them(real_data, file):
    folder, found = real_data / "serving_traces", Counter()
    cases = json.loads((folder / "expected.json").read_text())
    trace = read_trace(folder / file)
    for info, us in zip(trace.info, trace.duration_us, strict=True):
        found[op_class(info.op, info.kernel)] += us * (info.role == "device")
    expected = next(case["class_us"] for case in cases if case["file"] == file)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.05)
