"""The first screen of a diffusion or module job: what is slow, how far from the limit, and what to try."""

from pathlib import Path

from kprof.kinds.replay.facts import Agreement, ReplayFacts
from kprof.kinds.replay.findings import findings
from kprof.records.machine import best_ceilings
from kprof.records.run import Entry, JobView
from kprof.records.timing import Span, Timing
from tests.records.samples import ceiling, llm_result, probe

SAME = Agreement(identical=True, max_abs_difference=0, max_relative_difference=0)


def said(eager_ms, replay_ms, flops=4e9, more=(), conv=0.6, **facts):
    """At the ceilings, conv takes 4 ms and norm 1 ms. `conv` is its share of each phase."""
    timings, spans = [], []
    for phase, ms in (("eager", eager_ms), ("replay", replay_ms)):
        timings.append(Timing(phase=phase, group="eager", samples_ms=[ms] * 9, bytes=2e8, flops=flops))
        spans += [
            Span(phase=phase, stage="a", layer_kind="conv", self_ms=conv * ms, bytes=1e8, flops=flops),
            Span(phase=phase, stage="b", layer_kind="norm", self_ms=(1 - conv) * ms, bytes=1e8, flops=0),
        ]
    replay = ReplayFacts(**{"method": "CUDA graph", "finite": {}, "agreement": SAME, **facts})
    result = llm_result().model_copy(update={"timings": timings, "spans": spans, "facts": replay})
    result.settings["source"] = "mine.py:build"
    ceilings = best_ceilings([probe(), probe(ceilings=list(more))], "cpu")
    entry = Entry(experiment="a", job="a", kind="module", axes={}, status="ok")
    return [(f.text, f.next_step) for f in findings(JobView(entry, result, ceilings, Path()), replay)]


def test_a_step_that_is_mostly_dispatch_is_judged_by_its_replay():
    assert said(40, 10) == [
        (
            "Replay takes 10.0 ms, at 40% of the float32 matmul ceiling; 60% goes to conv, at 67% of the "
            "float32 matmul ceiling. Eager takes 40.0 ms, and the replayed output "
            "equals eager's bit for bit.",
            "The most headroom is in norm: 40% of the step, at 25% of memory bandwidth. "
            "Not measured: `torch.compile` may help. Time it with `variants:`. "
            "Not measured either: a larger batch may raise the throughput. Add a job for that.",
        ),
        ("Round by round, 75% of eager (75% to 75%) is dispatch overhead.", "Serve it as a CUDA graph."),
    ]


def test_far_from_the_ceiling_a_compute_bound_step_is_still_told_of_a_faster_dtype():
    (text, advice), _ = said(40, 39, more=[ceiling(4e12, "bfloat16")])
    assert "10% of the float32 matmul ceiling" in text
    assert "Not measured: `dtype: bfloat16`" in advice


def test_near_the_ceiling_a_faster_dtype_is_named_and_a_replay_is_not():
    (text, advice), (_, gain) = said(5, 4.9, more=[ceiling(4e12, "bfloat16")], conv=0.9)
    assert text.startswith("Eager takes 5.00 ms, at 80% of the float32 matmul ceiling")
    assert advice.startswith("The total is close to the ceiling")
    assert "Not measured: `dtype: bfloat16`" in advice
    assert gain is None


def test_a_ceiling_that_the_convolutions_beat_is_not_quoted():
    text, advice = said(5, 4.9)[0]
    assert text.startswith("Eager takes 5.00 ms; 60% goes to conv. ")
    assert advice.startswith("Some of it runs faster than the matmul that set the ceiling")


def test_without_flops_only_the_counted_layers_are_checked_against_a_ceiling():
    text, advice = said(10, 10, flops=None)[0]
    assert "ceiling" not in text
    assert advice.startswith("The most headroom is in norm: 40% of the step, at 25% of memory bandwidth")


def test_a_replay_of_other_ops_is_no_measure_of_dispatch():
    facts = {"method": "op graph", "op_count": 42, "eager_op_count": 14}
    assert said(10, 12, **facts)[1][0].endswith("runs other ops: that is no measure of dispatch.")
    assert said(12, 10, **facts)[1][0].endswith("or comes from running other ops.")


def test_a_replay_that_differs_beyond_rounding_comes_before_its_gain():
    def texts(relative):
        found = Agreement(identical=False, max_abs_difference=1, max_relative_difference=relative)
        return [text for text, _ in said(40, 10, agreement=found)]

    assert "more than rounding" in texts(0.5)[1]
    assert [len(texts(relative)) for relative in (0, 1e-6, None)] == [2, 2, 3]


def test_a_wrong_replay_is_not_recommended():
    wrong = Agreement(identical=False, max_abs_difference=1, max_relative_difference=0.5)
    (lead, _), _, (saving, next_step) = said(40, 10, agreement=wrong)
    assert (lead.startswith("Eager takes"), next_step) == (True, None)
    assert saving.endswith("gives another output: that is no measure of dispatch.")
