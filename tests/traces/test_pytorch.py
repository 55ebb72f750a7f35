"""PyTorch profiler traces: labels through launches, copies, busy time and graph launches."""

import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kprof.errors import KprofError
from kprof.traces.columns import sorted_indices
from tests.traces.files import (
    annotation,
    event,
    imported,
    json_text,
    kernel,
    labels,
    launch,
    samples_us,
    warnings,
)

STEPS = json_text(
    *(annotation("ProfilerStep#1", 0, 10), annotation("ProfilerStep#2", 10, 10)),
    *(launch(1, 1), launch(11, 2), launch(25, 3)),
    *(kernel("a", 12, 1, 1), kernel("b", 30, 2, 2), kernel("c", 40, 4, 3)),
)


def test_a_kernel_takes_the_labels_and_operator_around_its_launch_not_around_its_run(tmp_path):
    inputs = {"Input Dims": [[4, 8], [8, 2], []], "Input type": ["c10::Half", "c10::Half", "Scalar"]}
    text = json_text(
        kernel("void gemm<8>(float*)", 105, 3, 1, grid=[2, 1, 1]),
        *(
            annotation("m:block0", 0, 50),
            annotation("m:block0.attn", 0, 20),
            annotation("c:attention", 1, 18),
        ),
        *(event("cpu_op", "aten::linear", 2, 9), event("cpu_op", "aten::mm", 3, 5, **inputs), launch(4, 1)),
        *(annotation("mine", 30, 5), launch(31, 2), kernel("void ns::add<1>(int)", 110, 1, 2)),
        *(launch(32, 3, tid=2), kernel("other_thread", 120, 1, 3), annotation("later", 100, 50)),
    )
    result = imported(tmp_path, text)
    assert labels(result, "eager") == [("block0.attn", "attention"), ("block0.mine", None), (None, None)]
    mm, add, _ = result.ops
    assert (mm.op, mm.shapes, mm.dtype, mm.grid) == ("aten::mm", "4x8, 8x2", "Half", "2x1x1")
    assert (mm.kernel, add.op, result.facts.device) == ("void gemm<8>(float*)", "ns::add", "Test GPU")


def test_copies_are_apart_and_busy_time_is_a_union_on_each_device(tmp_path):
    text = json_text(
        *(launch(n, n) for n in range(1, 6)),
        *(kernel("a", 10, 10, 1), kernel("b", 15, 10, 2, stream=8), kernel("c", 40, 1, 4)),
        *(kernel("Memcpy HtoD", 28, 2, 3, category="gpu_memcpy"), kernel("d", 12, 5, 5, device=1)),
    )
    facts = imported(tmp_path, text).facts
    assert (facts.device_ops, facts.device_us, facts.busy_us, facts.gap_us, facts.devices) == (
        4,
        26,
        23,
        13,
        2,
    )
    assert [(total.name, total.time_us) for total in facts.copies] == [("Memcpy HtoD", 2)]


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 15)), min_size=1, max_size=8))
def test_busy_and_idle_time_match_a_count_of_microseconds(tmp_path_factory, stretches):
    text = json_text(*(kernel("k", ts, dur, n, stream=n) for n, (ts, dur) in enumerate(stretches)))
    facts = imported(tmp_path_factory.getbasetemp(), text).facts
    busy = {us for ts, dur in stretches for us in range(ts, ts + dur)}
    assert (facts.busy_us, facts.gap_us) == (len(busy), max(busy) + 1 - min(busy) - len(busy))


@pytest.mark.parametrize("api", ["cudaGraphLaunch", "hipGraphLaunch"])
def test_each_graph_launch_is_a_replay_labelled_from_the_eager_section(tmp_path, api):
    text = json_text(
        *(annotation("eager", 0, 20), annotation("m:a", 0, 5), annotation("m:b", 10, 5)),
        *(event("cpu_op", "aten::relu", 10, 4), launch(1, 1), launch(11, 2)),
        *(kernel("x", 5, 3, 1), kernel("y", 15, 4, 2), annotation("trace", 50, 20)),
        *(launch(51, 3, api), kernel("y", 63, 2, 3), kernel("x", 60, 2, 3)),
        *(launch(52, 4, api), kernel("x", 70, 2, 4), kernel("y", 73, 4, 4)),
    )
    result = imported(tmp_path, text)
    assert (samples_us(result), result.facts.replays) == ({"eager": [7], "replay": [4, 6]}, 2)
    assert (labels(result, "replay"), result.ops[-1].op) == ([("a", None), ("b", None)], "aten::relu")
    assert samples_us(imported(tmp_path, text, "trace", "trace_end")) == {"replay": [4, 6]}


def test_graphs_that_differ_only_in_grid_are_not_pooled(tmp_path):
    launches = [launch(n, n, "cudaGraphLaunch") for n in (1, 2, 3)]
    kernels = [kernel("x", 10 * n, size, n, grid=[size]) for n, size in ((1, 1), (2, 8), (3, 1))]
    result = imported(tmp_path, json_text(*launches, *kernels))
    assert samples_us(result) == {"replay 1": [1, 1], "replay 2": [8]}


@pytest.mark.parametrize(
    ("start", "end", "device_us"),
    [("ProfilerStep#2", None, 6), (None, "ProfilerStep#1", 1), ("ProfilerStep#2", "ProfilerStep#2", 2)],
)
def test_a_range_selects_kernels_by_their_launch(tmp_path, start, end, device_us):
    assert imported(tmp_path, STEPS, start, end).facts.device_us == device_us


def test_an_unknown_annotation_lists_the_near_ones(tmp_path):
    with pytest.raises(KprofError, match="Near it: 'ProfilerStep#1', 'ProfilerStep#2'"):
        imported(tmp_path, STEPS, "profilerstep")


def test_a_kernel_without_a_launch_takes_the_annotation_on_its_stream(tmp_path):
    text = json_text(event("gpu_user_annotation", "mine", 10, 5, 7, 0), kernel("k", 10, 5, 99))
    result = imported(tmp_path, text)
    assert labels(result, "eager") == [("mine", None)]
    assert "1 of 1 kernels" in warnings(result)["no_launch"]


def test_a_bare_list_of_events_with_old_category_names_is_read(tmp_path):
    events = [
        event("Runtime", "cudaLaunchKernel", 0, 1, correlation=1),
        kernel("k", 5, 2, 1, category="Kernel"),
    ]
    result = imported(tmp_path, json.dumps(events))
    assert (result.facts.device_us, result.warnings) == (2, [])


def test_kernels_that_overlap_on_one_stream_are_clipped_only_in_the_timeline(tmp_path):
    result = imported(tmp_path, json_text(kernel("a", 10, 5, 1), kernel("b", 14, 5, 2)))
    assert [(one.start_us, one.duration_us) for one in result.timeline] == [(0, 4), (4, 5)]
    assert result.facts.device_us == 10


@given(st.lists(st.integers(0, 5)))
def test_sorting_in_batches_is_a_stable_sort(keys):
    with mock.patch("kprof.traces.columns._BATCH", 3):
        order = sorted_indices(range(len(keys)), keys.__getitem__)
    assert list(order) == sorted(range(len(keys)), key=keys.__getitem__)
