"""Phases, their median runs, and labels that pass from eager ops to replays."""

import statistics

import pytest

from tests.traces.files import csv_text, imported, labels, op, replay, samples_us, warnings

EAGER = ["eager", "m:a", "c:norm", op("Norm", 1500, 9), "m:b", "c:ffn", op("Matmul", 2500, 9000), "eager_end"]
LABELS = [("a", "norm"), ("b", "ffn")]


def step(norm_ns=1000, matmul_ns=2000, **cells):
    return [op("Norm", norm_ns, 50_000, **cells), op("Matmul", matmul_ns, 100, **cells)]


def test_every_replay_is_a_sample_and_the_breakdown_adds_up_to_their_median(tmp_path):
    times = [(1000, 2000), (9000, 9000), (1000, 1000), (2000, 4000)]
    replays = [row for n, ns in enumerate(times, 1) for row in replay(n, *step(*ns))]
    result = imported(tmp_path, csv_text(*EAGER, "trace", *replays, "trace_end"))
    assert samples_us(result) == {"eager": [4], "replay": [3, 18, 2, 6]}
    spans = {(s.stage, s.layer_kind): s.self_ms for s in result.spans if s.phase == "replay"}
    assert spans == pytest.approx({LABELS[0]: 0.0015, LABELS[1]: 0.003})
    assert sum(spans.values()) == pytest.approx(statistics.median(result.timings[1].samples_ms))
    assert (result.facts.main_phase.gap_us, result.facts.device_us, result.warnings) == (0.1, 33, [])
    assert {row.evidence for row in (*result.timings, *result.spans, *result.ops)} == {"imported"}


def test_labels_pass_from_outside_the_range(tmp_path):
    text = csv_text(*EAGER, "trace", *replay(1, *step()), "trace_end")
    result = imported(tmp_path, text, "trace", "trace_end")
    assert (labels(result, "replay"), samples_us(result)) == (LABELS, {"replay": [3]})


def test_warm_up_outside_the_sections_is_kept_apart(tmp_path):
    text = csv_text(*step(), *EAGER, *replay(1, *step(7000)), "trace", *replay(2, *step()), "trace_end")
    assert samples_us(imported(tmp_path, text)) == {"eager": [4], "replay": [3], "rest": [12]}


def test_replays_of_several_devices_are_paired_although_their_rows_are_not_interleaved(tmp_path):
    eager = ["m:a", op("Norm", 1), op("Norm", 1, device=1), "m:b", op("Matmul", 1), op("Matmul", 1, device=1)]
    replays = [*replay(1, *step(), *step(3000, 1000, device=1)), *replay(2, *step(), *step(device=1))]
    result = imported(tmp_path, csv_text(*eager, *replays))
    assert (samples_us(result)["replay"], labels(result, "replay")) == ([5, 3], [("a", None), ("b", None)])


def test_a_section_without_replay_ids_is_cut_into_lengths_of_the_eager_run(tmp_path):
    result = imported(tmp_path, csv_text(*EAGER, "trace", *step(), *step(2000), "trace_end"))
    assert (samples_us(result)["replay"], labels(result, "replay")) == ([3, 4], LABELS)


@pytest.mark.parametrize(
    ("second", "named"),
    [
        (op("Conv", 2000, 1), "op 2 is Matmul in eager and Conv in the replay"),
        (op("Matmul", 2000, 1, program=7), "op 2 is Matmul in eager and Matmul (program 7) in the replay"),
    ],
)
def test_sequences_that_differ_name_the_op_and_keep_unlabelled_totals(tmp_path, second, named):
    result = imported(tmp_path, csv_text(*EAGER[1:-1], *replay(1, op("Norm", 1000), second)))
    assert named in warnings(result)["sequences_differ"]
    assert (labels(result, "replay"), samples_us(result)["replay"]) == ([(None, None)] * 2, [3])


def test_a_replay_that_lacks_ops_or_times_is_no_sample(tmp_path):
    replays = [*replay(1, *step()), *replay(2, *step(matmul_ns=None)), *replay(3, step()[0])]
    result = imported(tmp_path, csv_text(*EAGER, *replays))
    assert samples_us(result) == {"eager": [4], "replay": [3], "rest": [2]}
    assert "In run 3, the replay ends before op 2, Matmul" in warnings(result)["sequences_differ"]
    assert "1 of 2 runs" in warnings(result)["partial_runs"]


def test_each_captured_trace_is_a_phase_with_the_labels_of_its_own_eager_section(tmp_path):
    sampler = ["eager", "m:sample", "c:head", op("Argmax", 500, 1), "eager_end"]
    text = csv_text(*EAGER, *sampler, *replay(1, *step()), *replay(1, op("Argmax", 400, 1), graph=1))
    result = imported(tmp_path, text)
    assert samples_us(result) == {"eager 1": [4], "eager 2": [0.5], "replay 0": [3], "replay 1": [0.4]}
    assert (labels(result, "replay 0"), labels(result, "replay 1")) == (LABELS, [("sample", "head")])


def test_only_the_largest_of_many_captured_traces_are_phases(tmp_path):
    text = csv_text(*(row for n in range(1, 11) for row in replay(1, op("A", 1000 * n, 1), graph=n)))
    result = imported(tmp_path, text)
    assert samples_us(result) == {**{f"replay {n}": [n] for n in range(3, 11)}, "rest": [3]}
    assert "of 10 different op sequences" in warnings(result)["phases"]


def test_a_small_replay_does_not_lead_a_trace_that_is_mostly_eager(tmp_path):
    facts = imported(tmp_path, csv_text(op("Big", 90_000), *replay(1, op("Small", 1000)))).facts
    assert facts.main_phase.phase == "eager"


def test_a_long_trace_is_stored_in_bounded_size_with_its_totals_intact(tmp_path, monkeypatch):
    monkeypatch.setattr("kprof.traces.measurement.MAX_OPS", 50)
    monkeypatch.setattr("kprof.traces.measurement.MAX_SPANS", 20)
    rows = [row for n in range(1, 401) for row in (f"m:s{n}", f"c:k{n % 30}", op("A", 1000 * n, 5))]
    result = imported(tmp_path, csv_text(*rows))
    assert (len(result.ops) <= 50, len(result.spans) <= 20, len(result.timeline) <= 100) == (True,) * 3
    assert sum(row.count for row in result.ops) == 400
    assert sum(row.time_ms for row in result.ops) == pytest.approx(80.2)
    assert sum(span.self_ms for span in result.spans) == pytest.approx(80.2)
    assert "400 ops" in warnings(result)["grouped_ops"]


def test_of_very_many_replays_evenly_spaced_ones_are_samples(tmp_path, monkeypatch):
    monkeypatch.setattr("kprof.traces.phases.MAX_SAMPLES", 3)
    result = imported(tmp_path, csv_text(*(replay(n, op("A", 1000 * n, 1))[0] for n in range(1, 8))))
    assert (samples_us(result), result.facts.device_us) == ({"replay": [1, 4, 7]}, 28)
    assert "3 of its 7 runs" in warnings(result)["sampled_runs"]


def test_the_timeline_lays_ops_end_to_end_with_their_gaps(tmp_path):
    slices = imported(tmp_path, csv_text(*EAGER)).timeline
    placed = [(one.name, one.start_us, one.duration_us) for one in slices]
    assert placed == [("Norm", 0, 1.5), ("Matmul", 10.5, 2.5), ("a", 0, 1.5), ("b", 10.5, 2.5)]
