"""One measurement of those of several processes."""

import csv
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kprof.kinds.replay.facts import Agreement, ReplayFacts, replay_ratio
from kprof.records.merge import merge
from kprof.records.result import Measurement
from kprof.records.run import JobView, Run
from kprof.records.timing import Span, Timing
from kprof.records.warning import ResultWarning
from kprof.report.formatting import interval
from kprof.report.timed import timings_table
from tests.compare.runs import timed, write_run


def process(samples, **more):
    median = statistics.median(samples)
    spans = [
        Span(phase="eager", stage=stage, layer_kind="ffn", self_ms=ms)
        for stage, ms in (("a", 0.25), ("a", median / 2), ("b", median / 2 - 0.25))
    ]
    return Measurement(
        timings=[Timing(phase="eager", group="eager", samples_ms=samples)], spans=spans, **more
    )


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(st.floats(0.5, 100), min_size=1, max_size=6), min_size=2, max_size=5))
def test_samples_keep_their_process_and_spans_add_up(processes):
    merged = merge([process(samples) for samples in processes])
    (timing,) = merged.timings
    assert timing.by_process() == processes
    assert sum(span.self_ms for span in merged.spans) == pytest.approx(timing.summary().median)
    assert merged.spans[0].self_ms == pytest.approx(0.25)  # It is the same in all, so nothing was rescaled.
    assert merged.spans[1].process_ms == [statistics.median(samples) / 2 for samples in processes]


def test_the_interval_covers_the_spread_between_processes():
    (timing,) = merge([process([ms] * 200) for ms in (10, 11, 11, 11, 12)]).timings
    summary = timing.summary()
    assert summary.low < 10.2 < summary.median == 11 < 11.8 < summary.high
    assert [warning.code for warning in timing.warnings] == ["spread"]


def test_the_table_and_the_report_show_that_interval(tmp_path):
    result = timed(speeds=(0.9, 1, 1, 1, 1.1))  # The middle of the pooled samples is within 1%.
    reports = write_run(tmp_path / "run", result)
    (row,) = csv.DictReader((reports / "tables/timings.csv").read_text().splitlines())
    assert (float(row["ci_low_ms"]) < 9.3, float(row["ci_high_ms"]) > 10.7, row["processes"]) == (
        True,
        True,
        "5",
    )
    (entry,) = Run.read(reports / "run.json").entries
    table = timings_table(JobView(entry, result, {}, reports, []))
    assert interval(result.timings[0].summary()) in table.rows[0]
    assert "5 processes" in table.note


def test_rounds_stay_paired_where_one_phase_has_more_of_them():
    runs = [process([ms] * 3) for ms in (10, 20, 40)]
    for run, ms in zip(runs, (5, 10, 20), strict=True):
        run.timings.append(Timing(phase="replay", group="eager", samples_ms=[ms] * 7))
        run.timings[0].instrumented_ms = [ms * 2.2] * 3
    merged = merge(runs)
    ratio, cost = replay_ratio(merged.timings), merged.timings[0].instrumented_ratio()
    assert (ratio.low, ratio.high, cost.low, cost.high) == pytest.approx((0.5, 0.5, 1.1, 1.1))


def test_a_fault_in_one_process_shows():
    def facts(identical):
        return ReplayFacts(method="m", finite={"eager": True}, agreement=Agreement(identical=identical))

    runs = [process([ms], facts=facts(identical=ms != 30)) for ms in (10, 11, 30)]
    assert not merge(runs).facts.agreement.identical


def test_what_only_some_processes_timed_is_left_out_with_a_warning():
    runs = [process([10]), process([10])]
    runs[0].timings.append(Timing(phase="replay", samples_ms=[5]))
    runs[1].spans = []
    merged = merge(runs)
    assert ([timing.phase for timing in merged.timings], merged.spans) == (["eager"], [])
    assert "replay could not be timed in every process" in merged.warnings[0].message


def test_a_warning_is_given_once_and_says_how_often_it_came():
    always, once = (ResultWarning(code=code, message=code, next_step="") for code in ("always", "once"))
    merged = merge([process([1], warnings=[always]), process([1], warnings=[once, always])])
    assert [warning.message for warning in merged.warnings] == ["always", "once (in one of 2 processes)"]
