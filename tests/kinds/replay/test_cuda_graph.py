"""Reading a CUDA graph's kernels from a profile, on a trace written here in the profiler's format."""

import json

import pytest

from kprof.kinds.replay.cuda_graph import kernel_parts
from kprof.traces.formats import read_trace
from kprof.traces.phases import split_phases, steps


def trace(tmp_path, *replays, every_us=100):
    events = []

    def add(category, name, start, duration, call=None):
        tid = 7 if category == "kernel" else 1
        events.append(
            {
                "ph": "X",
                "cat": category,
                "name": name,
                "ts": start,
                "dur": duration,
                "pid": 0,
                "tid": tid,
                "args": {"correlation": call},
            }
        )

    add("user_annotation", "eager", 0, 100)
    add("user_annotation", "m:block", 5, 30)
    add("user_annotation", "c:linear", 6, 28)
    for call, (name, start) in enumerate([("gemm", 10), ("gemm", 20), ("add", 50)]):
        add("cuda_runtime", "cudaLaunchKernel", start, 1, call)
        add("kernel", name, start + 2, 4, call)
    for number, names in enumerate(replays, 1):
        add("user_annotation", "trace", 1000 * number, 50)
        add("cuda_runtime", "cudaLaunchKernel", 1000 * number + 1, 1, 50 + number)
        add("kernel", "fill_the_seed", 1000 * number + 2, 1, 50 + number)
        add("cuda_runtime", "cudaGraphLaunch", 1000 * number + 3, 5, 100 + number)
        for position, name in enumerate(names, 1):
            add("kernel", name, 1000 * number + every_us * position, 10 * position, 100 + number)
    (tmp_path / "t.json").write_text(json.dumps({"traceEvents": events}))
    return read_trace(tmp_path / "t.json")


def test_kernels_take_eagers_labels_and_a_replay_with_lost_records_is_left_out(tmp_path):
    whole = ["gemm", "gemm", "add"]
    parts, unlabelled = kernel_parts(trace(tmp_path, whole[1:], whole, whole), labelled=True)
    assert unlabelled is None
    assert [(op.op, op.stage, op.time_ms) for op in parts.ops] == [
        ("gemm", "block", 0.01),
        ("gemm", "block", 0.02),
        ("add", "other", 0.03),
    ]
    assert [(span.layer_kind, span.samples_ms) for span in parts.spans] == [
        ("linear", pytest.approx([0.03] * 2)),
        ("other", [0.03] * 2),
    ]
    assert [one.start_us for one in parts.timeline] == [0, 100, 200]


def test_other_kernels_get_no_labels(tmp_path):
    parts, unlabelled = kernel_parts(trace(tmp_path, ["gemm", "split_gemm", "add"]), labelled=True)
    assert unlabelled == "op 2 is gemm in eager and split_gemm in the replay"
    assert (parts.spans, [op.stage for op in parts.ops]) == ([], [None] * 3)


def test_a_copy_that_the_graph_runs_as_a_kernel_counts_and_does_not_stop_the_labels(tmp_path):
    read = trace(tmp_path, ["gemm", "memcpy32_post", "gemm", "add"])
    parts, unlabelled = kernel_parts(read, labelled=True)
    assert (unlabelled, [op.stage for op in parts.ops]) == (None, ["block", "other", "block", "other"])
    assert sum(span.self_ms for span in parts.spans) == pytest.approx(0.1)
    imported = next(phase for phase in split_phases(read) if phase.name == "replay")
    assert [step.label.stage for step in steps(read, imported)] == ["block", None, "block", None]
    assert (imported.samples_us, read.doubts) == ([100], [])


def test_overlapping_kernels_keep_their_times_and_follow_each_other_in_the_timeline(tmp_path):
    parts, _ = kernel_parts(trace(tmp_path, ["gemm", "gemm", "add"], every_us=15), labelled=True)
    assert [op.time_ms for op in parts.ops] == [0.01, 0.02, 0.03]
    assert [(one.start_us, one.duration_us) for one in parts.timeline] == [(0, 10), (15, 15), (30, 30)]
