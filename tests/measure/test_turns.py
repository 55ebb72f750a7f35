import itertools

import pytest

from kprof.measure import turns
from kprof.measure.sampler import Case
from kprof.measure.steps import Step

QUIET, STALLED = [[1.0, 1.05, 1.1]] * 10, [[4.0, 1.0, 5.0]] * 10


def test_fastest_runs_are_compared_only_where_both_sides_were_interrupted():
    assert turns.times_ms([STALLED, STALLED]) == [[1.0] * 10] * 2
    assert turns.times_ms([QUIET, STALLED]) == [[1.05] * 10, [4.0] * 10]
    assert turns.times_ms([STALLED]) == [[4.0] * 10]


@pytest.mark.parametrize(("times", "runs"), [([1.0, 1.05], 3), ([1.0, 3.0], 9)])
def test_a_turn_takes_more_runs_while_they_differ(monkeypatch, times, runs):
    ticks, given = itertools.count(), itertools.chain([99.0], itertools.cycle(times))
    monkeypatch.setattr(turns.time, "perf_counter", lambda: next(ticks) * 0.002)
    turn = turns.take(Step(Case("step", list), lambda work: next(given)), skip_first=True)
    assert (len(turn), max(turn)) == (runs, max(times))
