"""The search keeps its budget, finds fast configs, and copes with odd spaces and odd times."""

import copy
import itertools
import math
import random
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

from kprof.tuning.search import Searcher, search

Config = dict[str, Any]
Measure = Callable[[Config], float | None]


def grid(**axes: Any) -> list[Config]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


SIZES = [16, 32, 64, 128, 256, 512]
TILES = grid(m=SIZES, n=SIZES, k=SIZES[:4], warps=[1, 2, 4, 8], stages=[1, 2, 3])
FASTEST = {"m": 128, "n": 64, "k": 32, "warps": 4, "stages": 2}


def bowl(config: Config) -> float:
    return 1 + sum(0.2 * math.log2(config[name] / best) ** 2 for name, best in FASTEST.items())


def run(
    configs: list[Config], measure: Measure, budget: int, seed: int = 0
) -> tuple[Config | None, list[Config]]:
    """The search's answer, and the configs that it measured."""
    tried: list[Config] = []

    def recording(config: Config) -> float | None:
        tried.append(config)
        return measure(config)

    return search(configs, recording, budget=budget, seed=seed), tried


@pytest.mark.parametrize("budget", [0, 1, 2, 17, 40])
def test_spends_the_budget_on_distinct_configs_and_returns_the_fastest_tried(budget: int) -> None:
    best, tried = run(TILES, bowl, budget)
    assert len(tried) == len({str(config) for config in tried}) == budget
    assert (best and bowl(best)) == min(map(bowl, tried), default=None)


def test_an_empty_list_has_no_best() -> None:
    assert run([], bowl, 10) == (None, [])


def test_a_config_without_parameters_is_tried_once() -> None:
    assert run([{}, {}], lambda _: 1.0, 10) == ({}, [{}])


@pytest.mark.parametrize("budget", [39, 40, 1000])
def test_duplicates_are_tried_once(budget: int) -> None:
    distinct = TILES[:40]
    reordered = [dict(reversed(config.items())) for config in distinct]
    best, tried = run(distinct + reordered, bowl, budget)
    assert len(tried) == len(set(map(distinct.index, tried))) == min(budget, 40)
    assert best is min(distinct, key=bowl)


@pytest.mark.parametrize("name", ["budget", "seed"])
@pytest.mark.parametrize("value", [-1, 2.5, "10", None, True, math.inf])
def test_a_bad_budget_or_seed_is_named(name: str, value: Any) -> None:
    with pytest.raises(ValueError, match=f"{name} must be a whole number"):
        search(TILES, bowl, **{name: value})


def test_a_dict_of_axes_is_refused() -> None:
    axes: Any = {"m": [16, 32]}
    with pytest.raises(TypeError, match="list of dicts"):
        search(axes, bowl)


@pytest.mark.parametrize("time", ["1.5", False, (1.0, 2.0)])
def test_a_time_that_is_no_number_is_refused(time: Any) -> None:
    with pytest.raises(TypeError, match="must be milliseconds"):
        search(TILES, lambda _: time)


def test_an_error_in_measure_reaches_the_caller() -> None:
    with pytest.raises(KeyError, match="missing"):
        search(TILES, lambda config: config["missing"])


def test_the_seed_alone_decides_the_trials() -> None:
    first, again, other = (run(TILES, bowl, 30, seed)[1] for seed in (3, 3, 4))
    assert first == again != other


def test_leaves_its_inputs_and_the_global_generators_alone() -> None:
    configs = copy.deepcopy(TILES)
    before = random.getstate(), str(np.random.get_state())
    search(configs, bowl, budget=30)
    assert configs == TILES
    assert (random.getstate(), str(np.random.get_state())) == before


def test_measure_may_take_its_config_apart() -> None:
    configs = grid(m=SIZES, n=SIZES)
    best = search(configs, lambda config: config.pop("m") + config.pop("n"), budget=30)
    assert best is configs[0]
    assert configs == grid(m=SIZES, n=SIZES)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("failure", [None, math.nan, math.inf, -math.inf, 0.0, -1.0])
def test_an_impossible_time_is_a_failure(failure: float | None) -> None:
    best, tried = run(TILES, lambda _: failure, 30)
    assert (best, len(tried)) == (None, 30)
    best, tried = run(TILES, lambda config: failure if config["warps"] == 4 else bowl(config), 30)
    assert best is not None
    assert bowl(best) == min(bowl(config) for config in tried if config["warps"] != 4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("measure", [lambda _: 2.0, lambda config: 10.0 ** (config["m"] - 300)])
def test_equal_and_extreme_times_are_modelled(measure: Callable[[Config], float]) -> None:
    best, tried = run(TILES, measure, 40)
    assert best is not None
    assert measure(best) == min(map(measure, tried))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [
        [False, True],
        [True, 1, "1"],
        ["row", "column", "swizzle"],
        [None, 1, 2, 4],
        [0.1, 0.25, 1e300, math.inf, math.nan],
        [-8, -1, 0, 3, 10**400],
        [(16, 32), (32, 16), (64,), ()],
        [[1, 2], {"a": [1]}, {3}, np.arange(3), bytearray(2), np.int64(5), len],
        ["constant"],
    ],
    ids=lambda values: repr(values)[:24],
)
def test_learns_which_value_is_fast_whatever_its_type(values: list[Any]) -> None:
    configs = grid(value=values, m=SIZES, n=SIZES, same=[7])

    def measure(config: Config) -> float:
        return bowl(FASTEST | {"m": config["m"], "n": config["n"]}) + (config["value"] is not values[-1])

    best, _ = run(configs, measure, min(45, len(configs) - 1))
    assert best is not None
    assert measure(best) == 1
    assert Searcher(configs + copy.deepcopy(configs)).remaining == len(configs)


def test_prefers_powers_of_two_once_they_prove_faster() -> None:
    configs = grid(x=range(1, 65), y=range(1, 65))

    def measure(config: Config) -> float:
        return 1 + sum(size.bit_count() > 1 for size in config.values()) + math.fabs(config["x"] - 16) / 100

    best = search(configs, measure, budget=60)
    assert best is not None
    assert measure(best) == 1


def test_configs_may_have_different_keys() -> None:
    configs = grid(m=SIZES, n=SIZES) + grid(m=SIZES, n=SIZES, split=[None, 2, 4, 8])

    def measure(config: Config) -> float:
        return bowl(FASTEST | config) + ("split" in config)

    assert search(configs, measure, budget=45) == {"m": 128, "n": 64}


@pytest.mark.parametrize("seed", range(3))
def test_finds_the_optimum_of_a_smooth_space_in_a_thirtieth_of_it(seed: int) -> None:
    assert search(TILES, bowl, budget=len(TILES) // 30, seed=seed) == FASTEST


@pytest.mark.parametrize("seed", range(3))
def test_avoids_a_failing_region_and_finds_the_optimum_at_its_edge(seed: int) -> None:
    def measure(config: Config) -> float | None:
        tile = config["m"] * config["n"] * config["k"] * config["stages"]
        return None if tile > 2**16 else 1 / tile + 1e-6 * abs(config["warps"] - 4)

    assert statistics.mean(measure(config) is None for config in TILES) > 0.85
    best, tried = run(TILES, measure, 80, seed)
    assert best is not None
    assert measure(best) == 2**-16
    assert statistics.mean(measure(config) is None for config in tried[30:]) < 0.5


def test_beats_random_search_on_a_rugged_space() -> None:
    configs = grid(x=range(16, 144, 16), y=[1, 2, 4, 8], tile=range(1, 6), pad=[False, True], order="abcd")

    def measure(config: Config) -> float:
        pairs = itertools.combinations(config.items(), 2)
        return math.exp(sum(random.Random(str(pair)).gauss(0, 0.1) for pair in pairs))

    times = [measure(config) for config in configs]
    ours = [min(map(measure, run(configs, measure, 100, seed)[1])) for seed in range(5)]
    chance = [min(random.Random(seed).sample(times, 100)) for seed in range(99)]
    assert statistics.median(ours) < statistics.quantiles(chance, n=4)[0]


def test_searches_a_hundred_thousand_configs() -> None:
    configs = grid(**dict.fromkeys("abcde", range(10)))
    best = search(configs, lambda config: 20 + sum((value - 6) ** 2 for value in config.values()), budget=100)
    assert best == dict.fromkeys("abcde", 6)


def test_batches_may_be_told_late_and_out_of_order() -> None:
    searcher = Searcher(TILES)
    waiting = searcher.ask(24)
    asked = list(waiting)
    for _ in range(10):
        batch = searcher.ask(8)
        for config in reversed(waiting):
            searcher.tell(config, bowl(config))
        waiting = batch
        asked += batch
    assert len({str(config) for config in asked}) == len(asked) == len(TILES) - searcher.remaining
    assert searcher.best == FASTEST


def test_stored_outcomes_are_learnt_from_and_not_proposed_again() -> None:
    stored = [config for config in TILES[::3] if config != FASTEST]
    searcher = Searcher(TILES)
    for config in stored:
        searcher.tell(dict(config), bowl(config))
    proposed = searcher.ask(10)
    assert FASTEST in proposed
    assert not any(config in stored for config in proposed)


def test_asking_ends_when_the_space_does() -> None:
    searcher = Searcher(TILES[:20])
    first = searcher.ask(18)
    assert searcher.untried == [config for config in TILES[:20] if config not in first]
    assert [len(searcher.ask(count)) for count in (0, 18, 1)] == [0, 2, 0]
    assert searcher.best is None


def test_telling_again_replaces_an_outcome() -> None:
    searcher = Searcher(TILES)
    searcher.tell(TILES[0], 1.0)
    searcher.tell(TILES[1], 2.0)
    searcher.tell(TILES[0], None)
    assert (searcher.best, searcher.remaining) == (TILES[1], len(TILES) - 2)


def test_telling_an_unknown_config_is_refused() -> None:
    with pytest.raises(ValueError, match="not among the configs"):
        Searcher(TILES).tell({"m": 1}, 1.0)
