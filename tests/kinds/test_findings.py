"""Findings stay true however a result was disturbed. The results are real runs, with their times redrawn."""

import random
import re
import statistics
from pathlib import Path

import pytest

from kprof.kinds.ffn import findings as ffn
from kprof.kinds.ffn.whole_step import beside_llm
from kprof.kinds.kernel import findings as kernel
from kprof.kinds.llm import findings as llm
from kprof.kinds.llm.causes import causes
from kprof.kinds.replay import findings as replay
from kprof.measure.breakdown import coverage_warnings
from kprof.records.run import JobView, Run
from kprof.records.timing import REMAINDER
from kprof.report.advice import timing_warnings

STORED = Path(__file__).parent.parent / "records/format_1_all_kinds"
RUN = Run.read(STORED / "run.json")
JOBS = {
    view.entry.kind: view for view in RUN.views(STORED, RUN.results(STORED)).values() if view.result.timings
}
FINDINGS = {
    "llm": lambda job: [*llm.findings(job, True), *causes(job, job.facts)],
    "ffn": lambda job: [*ffn.findings(job), *beside_llm(job).findings],
    "module": lambda job: [*replay.findings(job, job.facts)],
    "kernel": lambda job: [*kernel.findings(job, job.facts)],
}
SETTINGS = {
    "llm": {"mode": ["eager", "graph", "compiled"], "quantize": [None, 4, 8], "dtype": ["auto", "bfloat16"]},
    "ffn": {"repack": [False, True]},
    "module": {"dtype": ["auto", "bfloat16"]},
    "kernel": {},
}
SHARE = re.compile(r"(-?[\d.]+)% (?:of the|of memory|of a step|in |goes to)")
NAMES_A_PART = re.compile(r"spends|goes to|largest stage|headroom is in|in other layers")


def redrawn(kind, draw, covered):
    """The parts of each phase come to `covered` of its step. Only a shortfall has a stored warning."""
    job = JOBS[kind]
    result = job.result.model_copy(deep=True)
    result.settings |= {key: draw.choice(values) for key, values in SETTINGS[kind].items()}
    for timing in result.timings:
        timing.samples_ms = [timing.samples_ms[0] * draw.uniform(0.8, 1.2) for _ in timing.samples_ms]
        timing.warnings, timing.instrumented_ms = [], []
        step_ms = statistics.median(timing.samples_ms)
        spans = [span for span in result.spans if span.phase == timing.phase]
        weights = [0 if span.stage == REMAINDER else draw.lognormvariate(0, 3) for span in spans]
        for span, weight in zip(spans, weights, strict=True):
            span.self_ms = step_ms * (covered * weight / sum(weights) if weight else 1 - covered)
            span.samples_ms = [span.self_ms] * len(span.samples_ms)
        timing.warnings = coverage_warnings(spans, timing) if spans and covered < 0.9 else []
    ceilings = {
        name: ceiling.model_copy(update={"per_second": ceiling.per_second * 10 ** draw.uniform(-3, 1)})
        for name, ceiling in job.ceilings.items()
    }
    return JobView(job.entry, result, ceilings, STORED)


@pytest.mark.parametrize("kind", FINDINGS)
def test_no_share_is_impossible_and_no_guess_is_of_what_the_job_does(kind):
    draw, shares = random.Random(0), []
    for _ in range(60):
        job = redrawn(kind, draw, draw.uniform(0.85, 1.15))
        for found in FINDINGS[kind](job):
            shares += map(float, SHARE.findall(f"{found.text} {found.next_step}"))
            for key, value in re.findall(r"`(\w+): (\w+)`", found.next_step or ""):
                assert str(job.result.settings.get(key)).lower() != value
                assert "Not measured" in found.next_step or "Measure again" in found.next_step
    assert shares
    assert 0 <= min(shares) <= max(shares) <= 100


@pytest.mark.parametrize("kind", ["llm", "ffn", "module"])
@pytest.mark.parametrize(("covered", "holds"), [(0.4, False), (1.02, True), (1.75, False)])
def test_a_breakdown_that_fails_its_check_gives_a_warning_and_no_finding(kind, covered, holds):
    job = redrawn(kind, random.Random(1), covered)
    said = " ".join(f"{found.text} {found.next_step}" for found in FINDINGS[kind](job))
    codes = {warning.code for timing in job.result.timings for warning in timing_warnings(job, timing)}
    assert (bool(NAMES_A_PART.search(said)), codes) == (holds, set() if holds else {"coverage"})


@pytest.mark.parametrize(("covered", "holds"), [(0.95, True), (2.24, False)])
def test_another_jobs_failed_breakdown_is_not_quoted(covered, holds):
    own, step = redrawn("ffn", random.Random(0), 1), redrawn("llm", random.Random(0), covered)
    own.result.facts.files = []
    own.result.settings["model"] = step.result.settings["model"]
    own.result.inputs = step.result.inputs
    [found] = beside_llm(JobView(own.entry, own.result, {}, STORED, [(step.entry, step.result)])).findings
    assert ("of it in the FFN" in found.text) == holds


@pytest.mark.parametrize(
    ("backend", "facts", "told"),
    [
        ("torch", {"compiled": False}, True),
        ("torch", {"compiled": True}, False),
        ("torch", {"compiled": None, "failure": "RuntimeError: a dynamo-optimized function"}, False),
        ("mlx", {}, False),
    ],
)
def test_only_a_torch_module_that_is_not_compiled_is_told_to_compile(backend, facts, told):
    job = redrawn("module", random.Random(0), 1)
    result = job.result.model_copy(update={"backend": backend, "facts": job.facts.model_copy(update=facts)})
    found = FINDINGS["module"](JobView(job.entry, result, {}, STORED))
    assert any("torch.compile" in (one.next_step or "") for one in found) == told
