"""Reading the kernels of a CUDA graph from a profile, on real traces and on handwritten ones."""

import json

import pytest

from kprof.errors import KprofError
from kprof.kinds.replay.cuda_graph import graph_kernels
from kprof.kinds.trace.run import import_file
from kprof.traces.formats import read_trace
from kprof.traces.phases import median_run, split_phases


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
    kernels, unlabelled = graph_kernels(trace(tmp_path, whole[1:], whole, whole))
    assert unlabelled is None
    assert [(op.op, op.stage, op.time_ms) for op in kernels.ops] == [
        ("gemm", "block", 0.01),
        ("gemm", "block", 0.02),
        ("add", "other", 0.03),
    ]
    assert [(span.layer_kind, span.samples_ms) for span in kernels.spans] == [
        ("linear", pytest.approx([0.03] * 2)),
        ("other", [0.03] * 2),
    ]
    assert [(one.name, one.start_us) for one in kernels.timeline] == [
        ("gemm", 0),
        ("gemm", 100),
        ("add", 200),
        ("block", 0),
    ]
    assert {row.evidence for row in (*kernels.spans, *kernels.ops)} == {"measured"}


def test_other_kernels_get_no_labels(tmp_path):
    kernels, unlabelled = graph_kernels(trace(tmp_path, ["gemm", "split_gemm", "add"]))
    assert unlabelled == "op 2 is gemm in eager and split_gemm in the replay"
    assert (kernels.spans, [op.stage for op in kernels.ops]) == ([], [None] * 3)


def test_a_copy_that_the_graph_runs_as_a_kernel_counts_and_does_not_stop_the_labels(tmp_path):
    read = trace(tmp_path, ["gemm", "memcpy32_post", "gemm", "add"])
    kernels, unlabelled = graph_kernels(read)
    assert (unlabelled, [op.stage for op in kernels.ops]) == (None, ["block", "other", "block", "other"])
    assert sum(span.self_ms for span in kernels.spans) == pytest.approx(0.1)
    imported = next(phase for phase in split_phases(read) if phase.name == "replay")
    assert [op.label.stage for op in median_run(read, imported)] == ["block", None, "block", None]
    assert (imported.samples_us, read.warnings) == ([100], [])


def test_overlapping_kernels_keep_their_times_and_follow_each_other_in_the_timeline(tmp_path):
    kernels, _ = graph_kernels(trace(tmp_path, ["gemm", "gemm", "add"], every_us=15))
    assert [op.time_ms for op in kernels.ops] == [0.01, 0.02, 0.03]
    assert [(one.start_us, one.duration_us) for one in kernels.timeline] == [
        (0, 10),
        (15, 15),
        (30, 30),
        (0, 30),
    ]


def test_a_profile_without_a_graph_launch_is_an_error(tmp_path):
    with pytest.raises(KprofError, match="none of them belongs to the graph"):
        graph_kernels(trace(tmp_path, []))


def test_a_real_graph_gives_the_kernels_and_times_that_importing_its_trace_gives(real_data):
    path = real_data / "serving_traces/vllm_decode/step.json.gz"
    kernels, unlabelled = graph_kernels(read_trace(path))
    # The step has one kernel before its graph, and three after it.
    imported = [op for op in import_file(path).ops if op.role == "device"][1:-3]
    imported[0].gap_ms = None
    assert len(imported) > 100
    own = [{"evidence": "measured", "phase": "replay", "position": op.position - 1} for op in imported]
    assert kernels.ops == [op.model_copy(update=cells) for op, cells in zip(imported, own, strict=True)]
    assert (kernels.spans, unlabelled) == ([], "the profiler recorded no eager kernel")
