"""Finds a fast config in few trials, by asking a surrogate model what to try next."""

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from numbers import Integral
from typing import Any, Generic, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped, unused-ignore]

from kprof.tuning.search_prior import Prior, borne_out, expected_speeds
from kprof.tuning.search_proposer import Proposer
from kprof.tuning.search_space import Floats, Space, identity

Config = TypeVar("Config", bound=Mapping[str, Any])

_FAVOURITES = 4  # Of a prior. They take turns with random configs, and then the prior is judged.


def search(
    configs: Iterable[Config],
    measure: Callable[[Config], float | None],
    budget: int = 200,
    seed: int = 0,
    prior: Prior | None = None,
) -> Config | None:
    """The fastest config among at most `budget` that were tried, or None if none of them worked.

    `measure(config)` returns milliseconds, or None if the config failed; a time that is not positive and
    finite counts as a failure. No config is measured twice. The same seed and times give the same trials.
    `prior` holds (config, milliseconds) of a related problem. It counts for as long as the trials agree.
    """
    _check_whole("budget", budget)
    searcher = Searcher(configs, seed, prior)
    exhaustive = budget >= searcher.remaining
    for config in searcher.untried if exhaustive else (searcher.ask()[0] for _ in range(budget)):
        # A copy, since launch code often pops `num_warps` and the like.
        searcher.tell(config, measure(copy.copy(config) if isinstance(config, dict) else config))
    return searcher.best


class Searcher(Generic[Config]):
    """Proposes configs and learns from their outcomes. The caller keeps the budget.

    Outcomes may come late, in any order, and for configs that were never proposed, such as stored ones.
    """

    def __init__(self, configs: Iterable[Config], seed: int = 0, prior: Prior | None = None) -> None:
        self._configs: list[Config] = []
        self._index: dict[Hashable, int] = {}
        for config in configs:
            if not isinstance(config, Mapping):
                raise TypeError(f"configs must be a list of dicts, one per config, but it holds {config!r}.")
            if self._index.setdefault(identity(config), len(self._configs)) == len(self._configs):
                self._configs.append(config)
        self._space = Space(self._configs)
        self._threads = ThreadpoolController()
        with self._threads.limit(limits=1, user_api="blas"):
            self._expected = None if prior is None else expected_speeds(self._configs, prior)
        self.restart(seed)

    def restart(self, seed: int) -> None:
        """Forgets every trial. It is much quicker than a new Searcher over a large space or prior."""
        _check_whole("seed", seed)
        self._proposer = Proposer(self._space, seed)
        self._free = np.ones(len(self._configs), dtype=bool)
        self._ms = np.full(len(self._configs), np.nan)  # NaN until told, infinite for a failure.
        self._favourites: list[int] = []
        self._aside: list[int] = []  # The favourites that the proposer does not know of.

    @property
    def remaining(self) -> int:
        """How many distinct configs have been neither proposed nor told."""
        return int(np.count_nonzero(self._free))

    @property
    def untried(self) -> list[Config]:
        """Those configs, in the order given."""
        return [self._configs[index] for index in np.flatnonzero(self._free)]

    @property
    def best(self) -> Config | None:
        """The fastest config told so far."""
        return self._configs[int(np.nanargmin(self._ms))] if np.isfinite(self._ms).any() else None

    def ask(self, count: int = 1) -> list[Config]:
        """Up to `count` new configs, spread away from those whose outcome is awaited. Empty at the end."""
        _check_whole("count", count)
        # The matrices are small, and threads that spin for a core are very slow beside a pool of compilers.
        with self._threads.limit(limits=1, user_api="blas"):
            chosen = [self._record(self._propose(), math.nan) for _ in range(min(count, self.remaining))]
        return [self._configs[index] for index in chosen]

    def tell(self, config: Config, ms: float | None) -> None:
        """Records a config's time, or None if it failed or was rejected. Telling it again replaces that."""
        index = self._index.get(identity(config))
        if index is None:
            raise ValueError(f"{config!r} is not among the configs searched. Was it changed in place?")
        if ms is not None and (isinstance(ms, bool) or not hasattr(ms, "__float__")):
            raise TypeError(f"The time of {config!r} must be milliseconds, or None if it failed, not {ms!r}.")
        self._record(index, float(ms) if ms is not None and float(ms) > 0 else math.inf)

    def _record(self, index: int, ms: float) -> int:
        self._free[index], self._ms[index] = False, ms
        if index not in self._aside:
            self._proposer.record(index, ms)
        return index

    def _propose(self) -> int:
        """The proposer sees no favourite until the trials agree with the prior: a bad one costs those."""
        proposer, turn = self._proposer, len(self._configs) - self.remaining
        if self._expected is not None and proposer.expected is None and not proposer.fitted:
            if len(self._favourites) < _FAVOURITES and 2 * len(self._favourites) <= turn:
                return self._favourite(self._expected)
            if turn >= 2 * _FAVOURITES and borne_out(self._expected, self._ms):
                proposer.follow(self._expected)
                while self._aside:
                    proposer.record(index := self._aside.pop(), self._ms[index])
        while (index := proposer.propose()) in self._aside:
            self._aside.remove(index)
            proposer.record(index, self._ms[index])
        return index

    def _favourite(self, expected: Floats) -> int:
        """The prior's best that differs from earlier ones in half the parameters: its very best are alike."""
        apart = self._free.copy()
        for earlier in self._favourites:
            apart &= self._space.changes_from(earlier) >= len(self._space.levels) // 2
        index = int(np.argmax(np.where(apart if apart.any() else self._free, expected, -1)))
        self._favourites.append(index)
        self._aside.append(index)
        return index


def _check_whole(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0:
        raise ValueError(f"{name} must be a whole number, 0 or more, not {value!r}.")
