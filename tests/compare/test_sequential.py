"""Error rates of sampling until the verdict is clear, on a simulated machine that drifts and has bursts."""

import math
from collections import Counter

import numpy as np
import pytest

from kprof.compare.ratio import ERROR_RATE
from kprof.compare.sequential import ASSUMED_SPREAD, PairRatio, sequential_ratio

TRIALS, ROUNDS, MAX_PAIRS = 300, 16, 12


def pair(random, ratio, process_spread):
    """Each process has an offset of its own. Each turn has noise, and one in ten is hit by a burst."""
    speed = np.cumsum(random.normal(0, 0.02, 2 * ROUNDS)).reshape(ROUNDS, 2)  # A random walk, turn by turn.
    logs = random.permuted(speed, axis=1) + random.normal(0, process_spread, 2)
    logs += random.normal(0, 0.02, logs.shape) + (random.random(logs.shape) < 0.1) * random.exponential(
        0.5, logs.shape
    )
    return PairRatio.of_rounds(np.exp(logs[:, 0]).tolist(), (ratio * np.exp(logs[:, 1])).tolist())


def looks(random, ratio, process_spread):
    pairs = []
    for _ in range(MAX_PAIRS):
        pairs.append(pair(random, ratio, process_spread))
        yield sequential_ratio(pairs, ASSUMED_SPREAD["rounds"])


def verdicts(ratio, process_spread):
    random = np.random.default_rng(0)

    def first_clear():
        each = (look.verdict(0.05) for look in looks(random, ratio, process_spread))
        return next((verdict for verdict in each if verdict != "inconclusive"), "inconclusive")

    return Counter(first_clear() for _ in range(TRIALS))


@pytest.mark.parametrize("process_spread", [0, 0.01, 0.03])
def test_the_interval_holds_at_every_look_at_once(process_spread):
    """At 3% a process, the spread of a pair is three times what is assumed."""
    random = np.random.default_rng(0)
    missed = sum(any(not x.low < 1 < x.high for x in looks(random, 1, process_spread)) for _ in range(TRIALS))
    assert missed <= ERROR_RATE * TRIALS


def test_unchanged_work_is_the_same_and_a_tenth_slower_is_caught():
    assert verdicts(1, 0.01)["same"] >= 0.95 * TRIALS
    assert verdicts(1.1, 0.01)["slower"] >= 0.95 * TRIALS
    assert verdicts(1 / 1.1, 0.01)["faster"] >= 0.95 * TRIALS


def test_processes_that_differ_far_more_than_assumed_give_few_false_verdicts():
    assert verdicts(1, 0.05)["slower"] <= ERROR_RATE * TRIALS
    assert verdicts(1.06, 0.05)["same"] <= ERROR_RATE * TRIALS


def test_one_pair_shows_a_large_change_but_never_that_there_is_none():
    def verdict(ratio):
        return sequential_ratio([PairRatio(math.log(ratio), 0.004, 20)], ASSUMED_SPREAD["rounds"], 2).verdict(
            0.05
        )

    assert [verdict(ratio) for ratio in (1, 1.1, 1.25, 0.8)] == [*["inconclusive"] * 2, "slower", "faster"]


def test_more_pairs_go_on_narrowing_the_interval():
    pairs = [PairRatio(0.07, 0.01, 20), PairRatio(-0.07, 0.01, 20)] * 50
    assert sequential_ratio(pairs, ASSUMED_SPREAD["processes"], 2).verdict(0.05) == "same"


def test_one_disturbed_pair_does_not_undo_the_others():
    pairs = [PairRatio(0.1 + offset, 0.01, 20) for offset in (0, 0, 0.01, -0.01)] + [PairRatio(-0.2, 0.3, 20)]
    found = sequential_ratio(pairs, ASSUMED_SPREAD["rounds"], 2)
    assert (found.verdict(0.05), found.value) == ("slower", pytest.approx(1.1, abs=0.01))


def test_pairs_that_are_far_apart_give_a_finite_interval():
    found = sequential_ratio([PairRatio(0, 0.01, 20), PairRatio(4, 0.01, 20)], ASSUMED_SPREAD["rounds"], 10)
    assert 0 < found.low < 1 < found.high < math.inf
