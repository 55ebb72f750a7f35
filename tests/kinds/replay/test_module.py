"""`kind: module`, on torch and MLX."""

import itertools
import json
import statistics
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from kprof.errors import KprofError, Skip
from kprof.kinds.replay import module, run
from kprof.kinds.replay.facts import replay_ratio
from kprof.kinds.replay.program import compare_outputs
from kprof.records.timeline import trace_events
from tests.steps import task_of


def profile(source, device="cpu", **settings):
    written = {
        "source": source if ":" in source else f"models.py:{source}",
        "replays": 3,
        "warmup": 1,
        **settings,
    }
    return module.profile(task_of("module", device, Path(__file__).parent, **written))


def labels(found, phase):
    return [(span.stage, span.layer_kind) for span in found.spans if span.phase == phase]


COMPILED = """
import time
import torch

def slowly(graph, inputs):
    return lambda *tensors: time.sleep(0.05) or graph(*tensors)

def build():
    return torch.compile(torch.nn.Sequential(torch.nn.Linear(4, 4)), backend=slowly), torch.ones(2, 4)
"""


def test_a_module_that_is_compiled_already_is_known_to_be_and_is_timed_so(tmp_path):
    (tmp_path / "mine.py").write_text(COMPILED)
    found = profile(f"{tmp_path}/mine.py:build")
    assert (found.facts.compiled, [warning.code for warning in found.warnings]) == (True, ["no_breakdown"])
    assert "returns it uncompiled" in found.warnings[0].next_step
    assert min(found.timings[0].samples_ms) >= 50
    assert profile("plain").facts.compiled is False


def test_a_breakdown_that_does_not_add_up_is_sampled_for_twice_the_budget(monkeypatch):
    clock, real = itertools.count(), run.sample
    monkeypatch.setattr(run, "sample", partial(real, clock=lambda: next(clock) / 10))
    monkeypatch.setattr("kprof.measure.sampler.needs_more_samples", lambda _: False)

    def rounds(tolerance):
        monkeypatch.setattr("kprof.measure.breakdown.TOLERANCE", tolerance)
        eager = profile("plain", replays=None, max_seconds=0.75).timings[0]
        return len(eager.samples_ms), any(warning.code == "coverage" for warning in eager.warnings)

    assert (rounds(1000), rounds(0)) == ((8, False), (pytest.approx(15, abs=1), True))


def test_replayed_ops_get_the_labels_of_the_eager_ones():
    found = profile("plain")
    cells = [label for i in range(3) for label in ((f"cell{i}", "linear"), (f"drop{i}", "Dropout"))]
    assert labels(found, "eager") == [("norm", "norm"), *cells, ("solver", "other"), ("(remainder)", "other")]
    assert [(op.op, op.stage) for op in found.ops if op.op in ("aten::mm", "aten::mul")] == [
        *(("aten::mm", f"cell{i}") for i in range(3)),
        ("aten::mul", "solver"),
    ]
    facts = found.facts
    assert (facts.op_count, facts.eager_op_count, facts.unlabelled) == (len(found.ops), len(found.ops), None)
    assert (facts.agreement.identical, facts.finite) == (True, {"eager": True, "replay": True})
    for timing in found.timings:
        spans = {span.stage: span for span in found.spans if span.phase == timing.phase}
        assert sum(span.self_ms for span in spans.values()) == pytest.approx(
            statistics.median(timing.samples_ms)
        )
        assert (spans["cell1"].flops, spans["cell1"].bytes) == (2 * 2 * 8 * 8, 4 * (16 + 64 + 16))


def test_time_spent_in_python_is_eagers_alone_and_capture_is_apart():
    found = profile("slow_python", replays=6)
    eager, replay = ({s.stage: s.self_ms for s in found.spans if s.phase == p} for p in ("eager", "replay"))
    assert eager["norm"] >= 50 > 2 * replay["norm"]
    assert replay_ratio(found.timings).median < 0.5
    assert found.facts.capture_ms >= 50


def test_samples_and_replays_are_each_kept():
    found = profile("plain", samples=2, replays=5)
    assert [(timing.phase, len(timing.samples_ms)) for timing in found.timings] == [
        ("eager", 2),
        ("replay", 5),
    ]


def test_the_timeline_nests_as_perfetto_needs():
    events = [
        e for e in json.loads(trace_events("job", profile("plain").timeline))["traceEvents"] if e["ph"] == "X"
    ]
    assert {"cell2", "aten::mm in cell2"} <= {event["name"] for event in events}
    spans = [(e["tid"], round(e["ts"] * 1e3), round((e["ts"] + e["dur"]) * 1e3)) for e in events]
    assert not [1 for t, a, b in spans for u, c, d in spans if t == u and a < c < b < d]


def test_eager_and_signposts_can_be_turned_off():
    found = profile("plain", eager=False)
    assert ([timing.phase for timing in found.timings], found.spans, found.facts.agreement) == (
        ["replay"],
        [],
        None,
    )
    found = profile("plain", signposts=False)
    assert (len(found.timings), found.spans, found.timeline) == (2, [], [])
    assert found.facts.agreement.identical
    assert {(op.stage, op.time_ms) for op in found.ops} == {(None, None)}


def test_inputs_written_in_place_are_put_back():
    facts = profile("in_place", replays=9).facts
    assert (facts.agreement.identical, all(facts.finite.values())) == (True, True)


@pytest.mark.parametrize("source", ["data_dependent", "models_mlx.py:data_dependent"])
def test_what_cannot_be_captured_keeps_its_eager_profile(source):
    found = profile(source)
    assert [timing.phase for timing in found.timings] == ["eager"]
    assert "Error: " in found.facts.failure
    assert found.facts.agreement is None
    with pytest.raises(KprofError, match="cannot be captured, and `eager` is off"):
        profile(source, eager=False)


def test_a_replay_that_differs_says_by_how_much():
    agreement = profile("counting").facts.agreement  # Eager's checked call returned 2, and the capture's 3.
    assert (agreement.identical, agreement.max_abs_difference, agreement.max_relative_difference) == (
        False,
        1,
        0.5,
    )


def test_sequences_that_differ_name_the_op_and_keep_the_unlabelled_totals():
    found = profile("changing")
    assert found.facts.unlabelled == "op 2 is aten::sin(4) in eager and aten::cos(4) in the replay"
    assert labels(found, "replay") == []
    assert [(op.op, op.stage, op.time_ms > 0) for op in found.ops] == [
        ("aten::add", None, True),
        ("aten::cos", None, True),
    ]


def test_an_output_that_is_not_finite_is_reported():
    found = profile("infinite")
    assert (found.facts.finite, found.warnings[-1].code) == ({"eager": False, "replay": False}, "not_finite")


@pytest.mark.parametrize(
    ("eager", "replayed", "expected"),
    [
        ([0.0, np.nan], [0.0, np.nan], (True, 0)),
        ([0.0], [-0.0], (False, 0)),
        ([1.0, np.inf], [1.5, np.inf], (False, 0.5)),
        ([1.0, 2.0], [1.0, np.nan], (False, None)),
        ([1.0], [1.0, 1.0], (False, None)),
    ],
)
def test_agreement_is_by_bits(eager, replayed, expected):
    found = compare_outputs([np.array(eager)], [np.array(replayed)])
    assert (found.identical, found.max_abs_difference) == expected


@pytest.mark.parametrize("name", ["x", "arr_0"])
def test_saved_inputs_replace_the_built_ones(tmp_path, name):
    np.savez(tmp_path / "in.npz", **{name: np.ones((5, 8))})
    found = profile("plain", input=str(tmp_path / "in.npz"), dtype="bf16")
    assert {(op.shapes, op.dtype) for op in found.ops if op.op == "aten::mm"} == {("5x8, 8x8", "bfloat16")}
    assert found.dtype == "bfloat16"


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (
            lambda path: np.savez(path, scael=np.ones(1)),
            "the model has no argument 'scael'.*Did you mean 'scale'",
        ),
        (lambda path: np.savez(path, x=np.array([{}])), "cannot be read"),
        (lambda path: np.savez(path, x=np.array(["a"])), "not numbers"),
        (lambda path: np.savez(path), "holds no array"),
        (lambda path: path.write_bytes(b"PK cut off"), "not a whole .npz"),
    ],
)
def test_bad_saved_inputs_name_the_cause(tmp_path, write, message):
    write(tmp_path / "in.npz")
    with pytest.raises(KprofError, match=message):
        profile("plain", input=str(tmp_path / "in.npz"))


def test_buffers_and_caches_are_put_back_and_a_row_write_counts_one_row():
    found = profile("stateful", replays=6)
    assert found.facts.agreement.identical
    assert "stateful" not in [warning.code for warning in found.timings[0].warnings]
    assert [op.shapes for op in found.ops if op.op == "aten::mv"] == ["3x4, 4"]
    assert (found.timings[0].flops, found.timings[0].bytes < 1000) == (24, True)
    assert profile("models_mlx.py:stateful").facts.agreement.max_relative_difference < 1e-5


def test_the_tensors_that_a_capture_holds_of_a_cache_are_put_back_and_cast():
    found = profile("cache_written_in_place", dtype="bfloat16")
    assert found.facts.agreement.identical
    assert {op.dtype for op in found.ops} == {"bfloat16"}


def test_a_tensor_that_is_overwritten_or_lends_its_shape_is_not_read():
    assert [timing.bytes for timing in profile("overwriting").timings] == [400 + 800] * 2


def test_state_that_cannot_be_put_back_and_a_missing_breakdown_are_warned_of():
    found = profile("changing")
    assert "stateful" in [warning.code for warning in found.timings[0].warnings]
    assert [warning.code for warning in found.warnings] == ["no_breakdown"]


def test_a_tensor_that_is_passed_twice_stays_one():
    found = profile("self_attention")
    assert "8x24" in " ".join(op.shapes for op in found.ops), "one projection for query, key and value"
    assert labels(found, "eager")[0] == ("model", "attention")


def test_a_module_inside_a_closure_and_inference_mode_is_labelled_and_counted():
    found = profile("wrapped")
    assert ("cell2", "linear") in labels(found, "eager")
    assert (found.timings[0].flops, found.facts.agreement.identical) == (3 * 2 * 2 * 8 * 8, True)


def test_flops_that_are_not_known_are_not_zero():
    timing = profile("recurrent").timings[0]
    assert timing.flops is None or timing.flops >= 3 * 2 * 2 * 8 * 32


def test_a_wrong_build_is_named():
    with pytest.raises(KprofError, match=r"must return \(module, arguments\), not a Net"):
        profile("not_a_pair")
    with pytest.raises(Skip, match="builds for torch, not mlx"):
        profile("plain", backend="mlx")


def test_an_mlx_module_is_chained_by_kind_and_replayed_by_compile(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.ones((5, 8)))
    found = profile("models_mlx.py:plain", input=str(tmp_path / "in.npz"))
    assert labels(found, "eager") == [("norm", "norm"), ("layers.*", "linear"), ("(remainder)", "other")]
    facts = found.facts
    assert (facts.method, facts.failure, found.dtype) == ("mx.compile", None, "float32")
    assert 0 < facts.op_count < facts.eager_op_count
    linear, remainder = found.spans[1:3]
    assert (linear.bytes, linear.flops) == (2 * 4 * (40 + 64 + 8 + 40), 2 * 2 * 5 * 8 * 8)
    assert (remainder.bytes, remainder.flops) == (4 * 4 * (40 + 1 + 40), 0)
    assert [timing.flops for timing in found.timings] == [linear.flops] * 2
    assert facts.agreement.max_relative_difference < 1e-5
    assert "in the replay" in facts.unlabelled


@pytest.mark.gpu
def test_on_a_gpu_the_replay_is_a_cuda_graph_with_labelled_kernels():
    found = profile("slow_python", "cuda:0")
    assert (found.facts.method, found.facts.failure, found.facts.unlabelled) == ("CUDA graph", None, None)
    assert found.facts.agreement.identical
    assert {"norm", "cell0", "cell2", "solver"} <= {op.stage for op in found.ops}
    assert replay_ratio(found.timings).median < 0.1


@pytest.mark.gpu
def test_on_a_gpu_a_failed_capture_leaves_eager_usable():
    found = profile("data_dependent", "cuda:0")
    assert [timing.phase for timing in found.timings] == ["eager"]
