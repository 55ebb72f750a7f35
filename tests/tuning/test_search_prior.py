"""A search that is given the times of a related problem."""

import itertools
import random

import numpy as np
import pytest

from kprof.tuning.search import Searcher, search
from kprof.tuning.search_proposer import Proposer
from kprof.tuning.search_space import Space

GRID = [dict(zip("abcd", values, strict=True)) for values in itertools.product(range(7), repeat=4)]


def bowl(config, centre=(5, 1, 3, 2)):
    return 1 + sum((config[name] - best) ** 2 for name, best in zip("abcd", centre, strict=True)) / 10


def trials_with(prior, budget, seed=0):
    tried = []
    search(GRID, lambda config: tried.append(config) or bowl(config), budget, seed, prior=prior)
    return tried


RELATED = [(config, bowl(config, (4, 1, 3, 3))) for config in GRID]


@pytest.mark.parametrize(
    "prior",
    [
        RELATED,
        [(config, 1e6 * ms) for config, ms in RELATED],
        random.Random(0).sample(RELATED, 60),
        [(config, None if config["a"] == 6 else ms) for config, ms in RELATED],
        [(config | {"a": config["a"] + 0.5, "e": 1}, ms) for config, ms in RELATED[::5]],
        RELATED + [(config, 50 * ms) for config, ms in RELATED],
    ],
    ids=["whole", "other scale", "partial", "failures", "other space", "two problems"],
)
def test_a_prior_finds_in_16_trials_what_a_random_start_does_not(prior):
    assert min(map(bowl, trials_with(iter(prior), 16))) <= 1.1 < min(map(bowl, trials_with(None, 16)))


@pytest.mark.parametrize("seed", range(3))
def test_a_contradicted_prior_costs_four_trials(seed):
    tried = trials_with([(config, 1 / bowl(config)) for config in GRID], 34, seed)
    assert tried[1:8:2] + tried[8:] == trials_with(None, 30, seed)


@pytest.mark.parametrize(
    "prior", [[], [({"z": 1}, 1), ({"z": 2}, 2)], [(c, None) for c in GRID], [(c, 3) for c in GRID]]
)
def test_a_prior_that_tells_no_configs_apart_changes_nothing(prior):
    assert trials_with(prior, 20) == trials_with(None, 20)


@pytest.mark.parametrize("prior", [GRID, [(GRID[0], "1.5")], [(1.5, GRID[0])], {"a": 1}])
def test_a_prior_of_another_form_is_refused(prior):
    with pytest.raises(TypeError, match="prior must be a list of"):
        trials_with(prior, 5)


def test_a_prior_works_in_batches_and_to_the_end_of_the_space():
    searcher, tried = Searcher(GRID[:40], prior=[(config, 1 / ms) for config, ms in RELATED]), []
    while batch := searcher.ask(6):
        tried += batch
        for config in batch:
            searcher.tell(config, bowl(config))
    assert sorted(tuple(config.values()) for config in tried) == [tuple(c.values()) for c in GRID[:40]]


def test_a_prior_that_later_trials_contradict_stops_steering():
    def proposal(speed_of):
        """Both priors are reversed on the configs tried, and differ on all others."""
        proposer = Proposer(Space(GRID), seed=0)
        expected, tried = np.array([speed_of(config) for config in GRID]), range(0, len(GRID), 101)
        for index in tried:
            expected[index] = bowl(GRID[index]) / 10
            proposer.record(index, bowl(GRID[index]))
        proposer.follow(expected)
        return proposer.propose()

    assert proposal(lambda config: config["a"] / 6) == proposal(lambda config: 1 - config["a"] / 6)
