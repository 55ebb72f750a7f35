import yaml

from kprof.records.variants import variant_rows
from kprof.records.warning import ResultWarning
from kprof.report.variants import config_lines, next_step, ranked, sentence
from tests.records.variants import outcome, outcomes


def test_a_wrong_variant_is_never_recommended_however_fast_it_is():
    first, *others = ranked(outcomes(), "decode")
    assert (first.name, next_step(first)) == ("compiled", "Set `mode: compiled` to use it.")
    assert not any(each.recommended("decode") or "to use it" in (next_step(each) or "") for each in others)
    assert sentence(others[-1]).startswith("Variant int4 disagrees with the base. The top token is the same")


def test_a_sentence_has_the_gain_its_stage_and_the_agreement():
    assert sentence(outcomes()[0]) == (
        "Variant compiled, round by round: decode is 1.30 times as fast (1.27 to 1.32), with layers.*.mlp "
        "going from 6.00 ms to 3.70 ms. The top token is the same at 256 of 256 positions, with a KL "
        "divergence of 0.001."
    )


def test_the_lines_to_apply_are_yaml_for_the_same_values():
    changes = {"mode": "compiled", "source": "a #b.py:f", "prompt": "no", "dtype": None, "env": {"A": "1"}}
    assert yaml.safe_load("\n".join(config_lines(outcome("v", changes, "same", 1)))) == changes


def test_a_variant_that_did_not_finish_has_a_row_with_its_reason_and_no_figure():
    rows = {row["variant"]: row for row in variant_rows(outcomes())}
    assert rows["broken"] == {"variant": "broken", "verdict": "failed", "reason": "it has no weights"}
    assert (rows["int4"]["verdict"], rows["int4"]["agrees"]) == ("faster", False)


def test_the_step_to_a_verdict_is_the_one_that_helps():
    timed_out = [ResultWarning("undecided", "the time was up", "Raise `timeout_seconds`.")]
    assert next_step(outcome("v", {}, "inconclusive", 1, warnings=timed_out)) == "Raise `timeout_seconds`."
    assert "leave out `variant_phase`" in next_step(outcome("v", {}, "inconclusive", 1))


def test_an_interval_that_bounds_nothing_is_not_printed():
    found = outcome("v", {}, "inconclusive", 1)
    found.phases[0].ci_low, found.phases[0].ci_high = 1e-13, 1e13
    assert "is undecided (its pairs of processes differ too much to bound it)" in sentence(found)
