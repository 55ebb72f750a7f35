"""The findings of a feed-forward job: what is slow, how near the limit, and what to try."""

import statistics
from pathlib import Path

import pytest

from tests.ggufs import dense, profile, write

# isort: split
from kprof.kinds.ffn.findings import findings
from kprof.kinds.ffn.section import section
from kprof.kinds.ffn.whole_step import beside_llm
from kprof.records.machine import Ceiling
from kprof.records.run import Entry, JobView
from kprof.records.timing import Span, Timing
from kprof.records.warning import ResultWarning
from tests.records.samples import llm_result

ENTRY = Entry(experiment="a", job="a", kind="ffn", axes={}, status="ok")


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ffn")
    found = profile(write(folder / "m.gguf", dense()), folder, layers=0)
    # So tiny a graph is mostly the cost of a call. Give it stages that pass their check.
    graph, (*stages, remainder) = found.timings[0], found.spans
    graph.samples_ms = [sum(span.self_ms for span in stages)] * len(graph.samples_ms)
    graph.warnings, graph.instrumented_ms, remainder.self_ms = [], [], 0
    return found


def lead(measured, share, in_cache=False, repack=False, threads=4, warnings=()):
    whole, result = measured.timings[1], llm_result()
    changes = {
        "facts": measured.facts.model_copy(update={"in_cache": in_cache}),
        "host": result.host.model_copy(update={"threads": 4}),
        "warnings": [ResultWarning(code=code, message="", next_step="") for code in warnings],
    }
    result = result.model_copy(
        update=dict(measured) | changes | {"settings": {"repack": repack}, "threads": threads}
    )
    per_second = whole.bytes / statistics.median(whole.samples_ms) * 1e3 / share
    ceiling = Ceiling(device="cpu", resource="bandwidth", per_second=per_second, backend="ggml", method="")
    return next(findings(JobView(ENTRY, result, {"bandwidth": ceiling}, Path())))


@pytest.mark.parametrize(
    ("share", "facts", "advice"),
    [
        (0.1, {"warnings": ["slow_build"], "in_cache": True}, "set `libggml`"),
        (0.8, {"in_cache": True}, "Add to `layers`"),
        (1.2, {}, "above the ceiling"),
        (0.8, {}, "smaller types"),
        (0.4, {"threads": 1}, "1 of the machine's 4 threads"),
        (0.4, {}, "`repack: true`"),
        (0.4, {"repack": True}, "less arithmetic"),
    ],
)
def test_it_gives_the_whole_ffns_share_of_the_ceiling_and_a_next_step(measured, share, facts, advice):
    found = lead(measured, share, **facts)
    at_ceiling = f", at {share:.0%} of memory bandwidth" if share <= 1 else ""
    assert f"tokens/s{at_ceiling}. Its largest stage is" in found.text
    assert advice in found.next_step


@pytest.mark.parametrize(("extra_ms", "words"), [(0, "times ggml's speed"), (20, "are unreliable")])
def test_no_speed_up_is_claimed_over_a_ggml_that_was_disturbed(measured, extra_ms, words):
    usual_ms = min(statistics.median(s.samples_ms) for s in measured.spans if s.stage.endswith("gate"))
    result = llm_result().model_copy(
        update=dict(measured.model_copy(deep=True)) | {"settings": {"repack": False}}
    )
    gate = next(timing for timing in result.timings if timing.phase == "gate_ggml")
    gate.samples_ms = [usual_ms + extra_ms] * len(gate.samples_ms)
    assert words in list(findings(JobView(ENTRY, result, {}, Path())))[1].text


def test_the_ffn_of_an_llm_step_leaves_out_attention_and_the_router(measured):
    same = {"settings": {"model": "m"}, "inputs": {"m": "abc"}}
    parts = [("ffn", None, 2.0), ("experts", None, 3.0), ("experts", "moe", 7.0), ("attention", None, 11.0)]
    spans = [Span(phase="decode", stage=k, layer_kind=k, part=part, self_ms=ms) for k, part, ms in parts]
    timings = [Timing(phase=phase, samples_ms=[23.0], tokens=1) for phase in ("prefill", "decode")]
    step = llm_result().model_copy(update=same | {"spans": spans, "timings": timings})
    facts = measured.facts.model_copy(update={"files": []})
    own = step.model_copy(update=dict(measured) | {"facts": facts})
    (found,) = beside_llm(JobView(ENTRY, own, {}, Path(), [(ENTRY, step)])).findings
    assert "5.00 ms of it in the FFN" in found.text


def test_only_the_whole_model_has_a_rate_in_tokens(measured):
    result = llm_result().model_copy(update=dict(measured) | {"settings": {"repack": False, "model": "m"}})
    blocks = section(JobView(ENTRY, result, {}, Path())).blocks
    totals = next(block for block in blocks if block.title == "FFN totals")
    some_layers, whole_model = (row[totals.columns.index("Tokens/s")] for row in totals.rows)
    assert (some_layers, whole_model[0].isdigit()) == ("\N{EN DASH}", True)
