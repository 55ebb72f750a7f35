"""A breakdown's own check, and the step that its warning names."""

import pytest

from kprof.measure.breakdown import adds_up, coverage_warnings, with_remainder
from kprof.records.timing import Span, Timing
from kprof.records.warning import ResultWarning

STEADY, NOISY = [10.0] * 7, [6, 7, 8, 10, 12, 14, 16]


def checked(parts_ms, samples_ms=STEADY, **fields):
    step = Timing(phase="decode", samples_ms=samples_ms, stopped_by="budget", **fields)
    parts = [
        Span(phase="decode", stage=kind, layer_kind=kind, self_ms=ms, samples_ms=[ms] * 7)
        for kind, ms in parts_ms.items()
    ]
    return adds_up(parts, step), coverage_warnings(with_remainder(parts, step), step)


@pytest.mark.parametrize(
    ("parts_ms", "words"),
    [
        ({"attention": 9.2, "ffn": 8.3}, "the layers add up to 175%"),
        ({"ffn": 7}, "the layers add up to 70%"),
        ({"ffn": 10, "other": 3}, "the stages add up to 130%"),
        ({"experts": 14, "ffn": -4}, "negative time, and the others add up to 140%"),
    ],
)
def test_parts_that_do_not_fit_the_step_fail(parts_ms, words):
    passed, [warning] = checked(parts_ms)
    assert (passed, warning.code) == (False, "coverage")
    assert words in warning.message


@pytest.mark.parametrize(
    ("method", "ms", "warned"), [("signposts", 13, 1), ("signposts", 10.5, 0), ("ops", 13, 0)]
)
def test_signposts_that_slow_the_step_fail_though_the_parts_add_up(method, ms, warned):
    _, warnings = checked({"ffn": 10}, method=method, instrumented_ms=[ms] * 7)
    assert ["slows the step by 30%" in warning.message for warning in warnings] == [True] * warned


@pytest.mark.parametrize(
    ("ms", "fields", "words"),
    [
        (8, {"samples_ms": NOISY}, "Raise `max_seconds`"),
        (8, {}, "work outside the layers"),
        (12, {}, "adds to their time"),
        (8, {"samples_ms": NOISY, "warnings": [ResultWarning("busy", "", "")]}, "idle machine"),
    ],
)
def test_more_samples_are_proposed_only_where_the_gap_may_be_noise(ms, fields, words):
    assert words in checked({"ffn": ms}, **fields)[1][0].next_step


@pytest.mark.parametrize(("samples_ms", "words"), [(STEADY, "adds to their time"), (NOISY, "`max_seconds`")])
def test_a_profile_that_exceeds_a_steady_step_is_not_sent_for_more_samples(samples_ms, words):
    assert words in checked({"ffn": 12}, samples_ms * 2)[1][0].next_step


def test_nor_are_stages_that_exceed_it_while_the_layers_fit():
    assert "adds to their time" in checked({"ffn": 10, "other": 3})[1][0].next_step
