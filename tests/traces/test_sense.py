"""Times and ids that make no sense lower the coverage and give a warning, in every format."""

import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kprof.errors import KprofError
from kprof.kinds.trace.findings import findings
from kprof.traces.intervals import Intervals
from tests.traces.files import (
    annotation,
    csv_text,
    event,
    imported,
    json_text,
    kernel,
    launch,
    op,
    ran,
    samples_us,
    warnings,
)

LATE = 7_000_000_000_000


@pytest.mark.parametrize("first", [False, True], ids=["last in the file", "first in the file"])
@pytest.mark.parametrize(
    ("ts", "dur"), [(0, 0), (0, 10), (LATE * 2, 10), (LATE + 200, 1.8e16), (LATE + 200, -3), (LATE + 200, 0)]
)
def test_impossible_stamps_are_no_times(tmp_path, ts, dur, first):
    good = [one for n in range(5) for one in ran(LATE + 20 * n, "gemm", 10)]
    bad = [one for n in range(5) for one in (kernel("gemm", ts, dur, n), launch(LATE + 100 + n, n))]
    result = imported(tmp_path, json_text(*(bad + good if first else good + bad)))
    assert (result.facts.coverage, result.facts.device_us, result.facts.gap_us) == (0.5, 50, 40)
    assert "5 of 10 device ops" in warnings(result)["coverage"]
    assert len(list(findings(result.facts))) == 1


def test_graph_launches_without_kernels_leave_no_idle_time(tmp_path):
    events = [kernel("gemm", 10, 950, 1)]
    for n in range(20):
        events += [launch(1000 * n, n + 1, "hipGraphLaunch"), *ran(1000 * n + 100, "argmax", 20, delay=870)]
    result = imported(tmp_path, json_text(*events))
    assert "incomplete: 19 of 20 graph launches have no recorded kernels" in warnings(result)["lost_kernels"]
    assert (result.facts.replays, result.facts.gap_us, result.facts.launch_coverage) == (20, 10, 21 / 40)


def test_a_step_that_lacks_kernels_is_no_sample(tmp_path):
    events = [
        one
        for n in (1, 2, 3)
        for one in (annotation(f"ProfilerStep#{n}", 100 * n, 90), *ran(100 * n + 5, "a", n))
    ]
    result = imported(tmp_path, json_text(*events, launch(250, 250)))
    assert samples_us(result) == {"step": [1, 3], "rest": [2]}


def test_a_gap_in_which_the_host_waits_for_the_gpu_is_not_idle(tmp_path):
    waiting = event("cuda_runtime", "cudaStreamSynchronize", 15, 90_000, correlation=1)
    result = imported(
        tmp_path, json_text(*ran(5, "a", 5), waiting, *ran(90_020, "b", 5), *ran(90_030, "c", 5))
    )
    assert (result.facts.gap_us, list(warnings(result))) == (5, ["unrecorded_work"])


def test_an_id_that_is_used_again_takes_the_launch_before_it(tmp_path):
    again = [event("cpu_op", "aten::relu", 5000, 9), launch(5001, 5), kernel("b", 5010, 1, 5)]
    result = imported(tmp_path, json_text(*ran(5, "a", 1, "aten::mm"), *again))
    assert ([row.op for row in result.ops], list(warnings(result))) == (
        ["aten::mm", "aten::relu"],
        ["ids_collide"],
    )


def test_kernels_that_overlap_on_one_stream_are_said_to(tmp_path):
    result = imported(tmp_path, json_text(*ran(5, "a", 10), *ran(6, "b", 10)))
    assert (result.facts.overlap_us, list(warnings(result))) == (9, ["overlap"])


@pytest.mark.parametrize("ns", [100_000, 2_000_000])
def test_tenstorrent_ops_on_separate_cores_keep_their_times(tmp_path, ns):
    cycles = {"DEVICE FW START CYCLE": 1000, "DEVICE FW END CYCLE": 1000 + ns, "cores": 32}
    result = imported(tmp_path, csv_text(op("Matmul", ns, 0, **cycles), op("SDPA", ns, -ns, **cycles)))
    facts = result.facts
    assert (facts.coverage, facts.device_us, facts.busy_us, facts.overlap_us) == (
        1,
        ns / 500,
        ns / 1e3,
        ns / 1e3,
    )
    assert list(warnings(result)) == ["overlap"]


def test_a_tenstorrent_op_with_a_stale_or_empty_stamp_has_no_time(tmp_path):
    def cycles(start, end):
        return {"DEVICE FW START CYCLE": start, "DEVICE FW END CYCLE": end}

    rows = (
        op("A", 2_000_000, 0, **cycles(9, 2_000_009)),
        op("Stale", 2_100_000, -2_000_000, **cycles(9, 2_100_009)),
    )
    result = imported(tmp_path, csv_text(*rows, op("Empty", 0, 5, **cycles(0, 0)), op("Wrapped", 2**62, 5)))
    assert [row.time_ms for row in result.ops] == [2, None, None, None]


def test_shapes_nested_without_end_are_refused(tmp_path):
    text = json_text(event("cpu_op", "k", 1, 1, **{"Input Dims": "@", "Input type": ["f"]}))
    with pytest.raises(KprofError, match=r"event 1, .* nested more deeply"):
        imported(tmp_path, text.replace('"@"', "[" * 700 + "1" + "]" * 700))


def test_each_of_many_nested_annotations_is_entered_once():
    nested, enter = Intervals(), mock.Mock(side_effect=lambda depth, _: depth + 1)
    for n in range(2000):
        nested.add(n, 10_000 - n, None)
    assert list(nested.fold((n + 0.5 for n in range(2000)), 0, enter)) == list(range(1, 2001))
    assert enter.call_count == 2000


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 10)), max_size=8))
def test_folding_finds_the_intervals_around_each_time_however_they_overlap(stretches):
    found, ordered = Intervals(), sorted(stretches, key=lambda one: (one[0], -one[1]))
    for start, length in stretches:
        found.add(start, start + length, (start, length))
    expected = [tuple(one for one in ordered if one[0] <= time < sum(one)) for time in range(31)]
    assert list(found.fold(range(31), (), lambda outer, one: (*outer, one))) == expected


@pytest.mark.parametrize("category", ["xpu_runtime", "mtia_runtime", "privateuse1_driver"])
def test_other_vendors_launches_are_found(tmp_path, category):
    events = [
        event("cpu_op", "aten::mm", 0, 9),
        event(category, "urEnqueueKernelLaunch", 1, 1, correlation=4),
    ]
    result = imported(tmp_path, json_text(*events, kernel("k", 20, 1, 4)))
    assert (result.ops[0].op, result.warnings) == ("aten::mm", [])


def test_a_kernel_is_tied_to_its_operator_by_an_external_id_or_a_flow(tmp_path):
    by_id = [
        event("cpu_op", "aten::mm", 0, 9, **{"External id": 3}),
        kernel("k", 20, 1, 4, **{"External id": 3}),
    ]
    flow = {"cat": "async_npu", "name": "torch_to_npu", "id": 20500}
    by_flow = [
        event("cpu_op", "aten::mm", "1.5", 9),
        {
            "ph": "X",
            "name": "k",
            "pid": 2,
            "tid": 7,
            "ts": "20.5",
            "dur": 1,
            "args": {"Task Type": "AI_CORE"},
        },
        flow | {"ph": "s", "pid": 100, "tid": 1, "ts": "1.5"},
        flow | {"ph": "f", "pid": 2, "tid": 7, "ts": "20.5"},
    ]
    for events in (by_id, by_flow):
        (row,) = imported(tmp_path, json.dumps(events)).ops
        assert (row.op, row.kernel, row.op_class) == ("aten::mm", "k", "gemm")


def test_a_long_kernel_within_which_its_stream_runs_others_has_no_time(tmp_path):
    others = [one for ts in (100, 200, 300) for one in ran(ts, "k", 50)]
    facts = imported(tmp_path, json_text(*ran(10, "k", 30e6), *others, *ran(400, "k", 2e6))).facts
    assert (facts.coverage, facts.device_us) == (0.8, 2e6 + 150)


def test_ids_that_collide_within_a_millisecond(tmp_path):
    events = []
    for ts, name in ((100, "aten::mm"), (200, "aten::softmax"), (300, "aten::add")):
        events += [event("cpu_op", name, ts - 1, 3), launch(ts, 1), kernel("k", ts + 5, 50, 1)]
    result = imported(tmp_path, json_text(*events))
    assert [row.op for row in result.ops] == ["aten::mm", "aten::softmax", "aten::add"]
    assert list(warnings(result)) == ["ids_collide"]


@pytest.mark.parametrize(("ts", "us"), [(90, -1), (90, 1e15), (0, 0)])
def test_an_operator_on_the_host_with_impossible_stamps_has_no_time(tmp_path, ts, us):
    result = imported(
        tmp_path, json_text(event("cpu_op", "aten::add", ts, us), event("cpu_op", "aten::mm", 100, 5))
    )
    assert (result.facts.coverage, result.facts.device_us, list(warnings(result))) == (0.5, 5, ["coverage"])
