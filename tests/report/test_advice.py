"""Roofline advice, from rates with round figures. The ceilings are 100 GB/s and 1 TFLOP/s."""

from pathlib import Path

import pytest

from kprof.records.machine import best_ceilings
from kprof.records.rates import Rate
from kprof.records.run import Entry, JobView
from kprof.records.variants import VariantOutcome
from kprof.report.advice import (
    LARGER_BATCH,
    at_ceiling,
    bandwidth_only,
    faster_dtype,
    roofline_advice,
    untested,
)
from tests.records.samples import ceiling, llm_result, probe


def work(ms, bandwidth_ms=1, matmul_ms=0):
    return Rate(ms, bandwidth_ms * 10**8, None if matmul_ms is None else matmul_ms * 10**9, 1e11, 1e12)


def advice(whole, parts=(), **options):
    remedies = {"near_bandwidth": "Shrink.", "below_ceiling": "Tune."}
    return roofline_advice(whole, dict(parts), "float32", **remedies, **options)


@pytest.mark.parametrize(
    ("whole", "expected"),
    [
        (work(10, 8), "The total is close to the ceiling. Shrink."),
        (work(10, 1, 8), "The total is close to the ceiling. Only less work will gain much."),
        (bandwidth_only(work(10, 1, 8)), "The total is below the ceiling. Tune."),
        (work(10, 1, None), None),
        (Rate(10, 10**8, 10**9, None, None), None),
    ],
)
def test_the_advice_follows_the_ceiling_that_binds(whole, expected):
    assert advice(whole) == expected


def test_a_rate_above_the_ceiling_is_suspect_unless_cached_bytes_count():
    assert "above the ceiling" in advice(work(10, 12))
    assert advice(work(10, 12), counts_cached_bytes=True).endswith("Shrink.")


def test_the_part_with_most_headroom_is_named_rather_than_the_slowest():
    parts = {"gemm": work(6, 1, 5), "norm": work(4)}
    assert advice(work(10, 2, 5), parts) == (
        "The most headroom is in norm: 40% of the step, at 25% of memory bandwidth. Tune."
    )
    assert at_ceiling(parts["gemm"], "float32") == ", at 83% of the float32 matmul ceiling"


@pytest.mark.parametrize(
    ("whole", "faster", "named"),
    [(work(10, 1, 8), 4, True), (work(10, 1, 8), 1.2, False), (work(10, 1, 2), 4, False)],
)
def test_a_faster_dtype_is_named_only_where_matmuls_are_the_limit(whole, faster, named):
    ceilings = best_ceilings([probe(), probe(ceilings=[ceiling(faster * 1e12, "bfloat16")])], "cpu")
    entry = Entry(experiment="a", job="a", kind="llm", axes={}, status="ok")
    _, ideas = faster_dtype(JobView(entry, llm_result(), ceilings, Path()), whole, min_matmul_share=0.35)
    assert ideas == [("dtype", "bfloat16")] * named


def test_a_matmul_ceiling_that_a_large_part_beats_is_no_limit():
    conv = work(8, 1, 9)
    assert at_ceiling(conv, "float32") == ""
    assert advice(work(10, 1, 9), {"conv": conv}).endswith("so its limit is not known. Tune.")


def test_a_guess_says_so_and_leaves_out_what_the_experiment_has_run():
    entry = Entry(experiment="a", job="a", kind="llm", axes={}, status="ok")
    result, sibling = llm_result(), llm_result()
    result.settings["mode"], sibling.settings["backend"] = "graph", "mlx"
    job = JobView(entry, result, {}, Path(), [(entry, sibling)])
    assert untested(job, [("mode", "graph"), ("backend", "mlx")]) == ""
    assert untested(job, [("mode", "graph"), ("mode", "compiled"), ("repack", True), "less work"]) == (
        "Not measured: `mode: compiled`, `repack: true` or less work may help. Time them with `variants:`."
    )


@pytest.mark.parametrize(("status", "guessed"), [("ok", False), ("failed", True)])
def test_a_measured_variant_takes_the_place_of_a_guess(status, guessed):
    variants = [VariantOutcome(name="int8", changes={"quantize": 8}, status=status)]
    entry = Entry(experiment="a", job="a", kind="llm", axes={}, status="ok", variants=variants)
    assert bool(untested(JobView(entry, llm_result(), {}, Path()), [("mode", "compiled")])) == guessed


@pytest.mark.parametrize(
    ("siblings_batch", "said"),
    [(1, "Not measured: a larger `batch` may raise the throughput. Add a job for that."), (8, "")],
)
def test_a_larger_batch_is_not_sent_to_variants_which_would_call_it_slower(siblings_batch, said):
    entry, sibling = Entry(experiment="a", job="a", kind="llm", axes={}, status="ok"), llm_result()
    sibling.settings["batch"] = siblings_batch
    assert untested(JobView(entry, llm_result(), {}, Path(), [(entry, sibling)]), [LARGER_BATCH]) == said
