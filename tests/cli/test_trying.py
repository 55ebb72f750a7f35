"""What `--try` picks, and what it says of each outcome."""

from pathlib import Path

import pytest

from kprof.cli.screen import LINES, screen
from kprof.cli.trying import trial_settings
from kprof.kinds.llm.section import section
from kprof.records.machine import DeviceInfo
from kprof.records.run import Entry, JobView
from kprof.records.variants import OutputAgreement, VariantOutcome, VariantPhase
from kprof.records.warning import ResultWarning
from kprof.report.answer import answer
from tests.records.samples import ceiling, llm_result

EXPERIMENT = {"name": "m", "kind": "llm", "model": "owner/model"}
GPU = DeviceInfo(id="cuda:0", name="GPU", memory_bytes=2**36)


def job(gb_per_s=200, variants=(), dtype="bfloat16", float32_flops=1e12, settings=None, **changes):
    """Decode reads 50 GB/s."""
    result = llm_result().model_copy(update={"dtype": dtype, **changes})
    result.settings |= settings or {}
    result.facts.weight_types, result.facts.weight_bytes = {dtype: 10**9}, 10**9
    rates = {"bfloat16": 1e12, "float32": float32_flops}
    ceilings = {"bandwidth": ceiling(gb_per_s * 1e9)} | {name: ceiling(r, name) for name, r in rates.items()}
    entry = Entry(experiment="m", job="m", kind="llm", axes={}, status="ok", variants=list(variants))
    return JobView(entry, result, ceilings, Path(), [(entry, result)])


@pytest.fixture(autouse=True)
def with_a_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "sh")


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ({}, ["frozen", "threads-2", "compiled"]),
        ({"device": DeviceInfo(id="cpu", name="CPU", memory_bytes=3 * 10**9)}, ["compiled", "threads-2"]),
        ({"threads": 1, "float32_flops": 4e12}, ["frozen", "float32", "threads-4", "compiled"]),
        ({"gb_per_s": 60, "dtype": "float32"}, ["bfloat16", "threads-2"]),
        ({"settings": {"mode": "compiled"}}, ["frozen", "threads-2"]),
        ({"backend": "mlx"}, ["torch"]),
        ({"backend": "mlx", "device": DeviceInfo(id="metal", name="M"), "gb_per_s": 60}, ["8-bit", "4-bit"]),
        ({"backend": "llama.cpp"}, ["threads-2"]),
        ({"device": GPU}, ["graph", "compiled", "compiled-int8"]),
    ],
)
def test_what_is_tried_follows_the_job_and_the_machine(found, expected, monkeypatch):
    monkeypatch.setattr("kprof.kinds.llm.candidates.installed_version", lambda name: name == "triton")
    view = job(**found)
    experiment = EXPERIMENT | {"backend": view.result.backend}
    experiment |= {"libllama": __file__} if view.result.backend == "llama.cpp" else {}
    assert list(trial_settings(view, experiment, "decode", 480)["variants"]) == expected


def test_nothing_is_tried_that_cannot_run_or_does_not_fit_the_time(monkeypatch):
    assert trial_settings(job(), EXPERIMENT, "decode", 10) == {}
    assert list(trial_settings(job(), EXPERIMENT, "decode", 25)["variants"]) == ["threads-2"]
    trial = trial_settings(job(), EXPERIMENT, "decode", 70)
    assert (trial["variant_phase"], trial["variant_seconds"]) == ("decode", 35)
    by_default, raised = (trial_settings(job(), EXPERIMENT, "decode", s) for s in (None, 600))
    assert by_default["variant_seconds"] < raised["variant_seconds"] == 600 / len(raised["variants"]) == 200
    alone = trial_settings(job(), EXPERIMENT, "decode", 25)
    assert alone["timeout_seconds"] > alone["variant_seconds"] == 25
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert list(trial_settings(job(), EXPERIMENT, "decode", 480)["variants"]) == ["threads-2"]


def outcome(name, changes, ratio, same):
    verdict = "faster" if ratio < 1 else "slower"
    decode = VariantPhase(
        phase="decode", verdict=verdict, ratio=ratio, ci_low=ratio * 0.9, ci_high=ratio * 1.1
    )
    agreement = OutputAgreement(agrees=same > 90, positions=100, same_top_tokens=same, kl_divergence=0.1)
    return VariantOutcome(name=name, changes=changes, status="ok", phases=[decode], agreement=agreement)


def shown(*variants, width=80):
    view = job(variants=variants)
    warnings = [("", ResultWarning("busy", "long " * 99, "Wait."))]
    lines = screen(view, answer(view, section(view), warnings), width, tried=True)
    assert (len(lines) <= LINES - 2, max(map(len, lines)) <= width) == (True, True)
    return " ".join(" ".join(lines).split())


@pytest.mark.parametrize("width", [60, 80])
def test_the_fastest_that_is_right_is_recommended_and_a_wrong_one_never(width):
    wrong = outcome("int8", {"quantize": 8}, 0.5, 37)
    failed = VariantOutcome(name="graph", changes={}, status="failed", reason="it broke " * 50)
    slower = outcome("float32", {"dtype": "float32"}, 2, 100)
    text = shown(wrong, failed, slower, outcome("compiled", {"mode": "compiled"}, 0.8, 98), width=width)
    for words in (
        "1. compiled 1.25\N{MULTIPLICATION SIGN} faster (1.14 to 1.39) 98 of 100",
        "float32 2.00\N{MULTIPLICATION SIGN} slower (1.80 to 2.20)",
        "graph failed: it broke",
        "wrong: 37 of",
        "Use compiled for a faster decode: set `mode: compiled` in the config, for `kprof run`.",
        "In your own code: model.forward = torch.compile(model.forward) model.generate(",
    ):
        assert words in text
    assert "None was shown to be both faster and right" in shown(wrong, slower)


def test_it_says_where_whole_processes_took_turns():
    apart = outcome("float32", {"dtype": "float32"}, 2, 100).model_copy(update={"alternation": "processes"})
    assert "Whole processes took turns for float32" in shown(apart)


@pytest.mark.parametrize("width", [60, 100])
def test_advice_is_shown_whole_or_not_at_all_and_old_figures_say_so(width):
    view = job()
    view.entry.reason = "these figures are from yesterday"
    steps = [f"{name} " * 50 + "end." for name in ("first", "other")]
    found = answer(view, section(view), []).model_copy(update={"next_steps": steps})
    lines = screen(view, found, width, tried=False)
    text = " ".join(" ".join(lines).split())
    assert (len(lines) <= LINES - 2, steps[0] in text) == (True, True)
    assert (steps[1] in text) == ("Also:" in text)
    assert "Warning: these figures are from yesterday" in text


def test_a_warning_about_another_phase_names_it_and_comes_last():
    view = job()
    warnings = [(about, ResultWarning("noise", about, "Wait.")) for about in ("prefill", "prefill, decode")]
    assert answer(view, section(view), warnings).warnings == [
        "prefill, decode. Wait.",
        "in prefill, prefill. Wait.",
    ]


def test_an_interval_that_says_nothing_is_not_printed():
    unsure = outcome("float32", {"dtype": "float32"}, 1, 100)
    unsure.phases = [VariantPhase(phase="decode", verdict="inconclusive", ratio=1, ci_low=1e-9, ci_high=1e9)]
    assert "float32 undecided (too few pairs)" in shown(unsure)
