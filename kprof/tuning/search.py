"""Finds a fast config in few trials, by asking a surrogate model what to try next."""

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from numbers import Integral
from typing import Any, Generic, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped, unused-ignore]

from kprof.tuning.search_model import Covariance, Posterior, logistic
from kprof.tuning.search_space import Floats, Indices, Space, identity

Config = TypeVar("Config", bound=Mapping[str, Any])

_RANDOM_TRIALS = 16
_POOL = 10_000  # The most untried configs that are scored for a proposal.
_MOST_FITTED = 300  # The most outcomes that a model is fitted to.
_CENTRES = 10
# Proposals take turns: (only among neighbours of the best?, by how much the model's uncertainty is scaled).
# Rugged spaces need both ends: a spike beside a good config, and a better region that looked poor.
_MOVES = ((True, 1.0), (False, 1.0), (False, 3.4))


def search(
    configs: Iterable[Config], measure: Callable[[Config], float | None], budget: int = 200, seed: int = 0
) -> Config | None:
    """The fastest config among at most `budget` that were tried, or None if none of them worked.

    `measure(config)` returns milliseconds, or None if the config failed; a time that is not positive and
    finite counts as a failure. No config is measured twice. The same seed and times give the same trials.
    """
    _check_whole("budget", budget)
    searcher = Searcher(configs, seed)
    exhaustive = budget >= searcher.remaining
    for config in searcher.untried if exhaustive else (searcher.ask()[0] for _ in range(budget)):
        # A copy, since launch code often pops `num_warps` and the like.
        searcher.tell(config, measure(copy.copy(config) if isinstance(config, dict) else config))
    return searcher.best


class Searcher(Generic[Config]):
    """Proposes configs and learns from their outcomes. The caller keeps the budget.

    Outcomes may come late, in any order, and for configs that were never proposed, such as stored ones.
    """

    def __init__(self, configs: Iterable[Config], seed: int = 0) -> None:
        _check_whole("seed", seed)
        self._configs: list[Config] = []
        self._index: dict[Hashable, int] = {}
        for config in configs:
            if not isinstance(config, Mapping):
                raise TypeError(f"configs must be a list of dicts, one per config, but it holds {config!r}.")
            if self._index.setdefault(identity(config), len(self._configs)) == len(self._configs):
                self._configs.append(config)
        self._space = Space(self._configs)
        self._random = np.random.default_rng(seed)
        self._free = np.ones(len(self._configs), dtype=bool)
        self._taken: list[int] = []
        self._ms = np.full(len(self._configs), np.nan)  # NaN until told, infinite for a failure.
        self._covariances = Covariance(len(self._space.features)), Covariance(len(self._space.features))
        self._refit_at = 0
        self._threads = ThreadpoolController()

    @property
    def remaining(self) -> int:
        """How many distinct configs have been neither proposed nor told."""
        return len(self._configs) - len(self._taken)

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
            return [self._configs[self._take(self._propose())] for _ in range(min(count, self.remaining))]

    def tell(self, config: Config, ms: float | None) -> None:
        """Records a config's time, or None if it failed or was rejected. Telling it again replaces that."""
        index = self._index.get(identity(config))
        if index is None:
            raise ValueError(f"{config!r} is not among the configs searched. Was it changed in place?")
        if ms is not None and (isinstance(ms, bool) or not hasattr(ms, "__float__")):
            raise TypeError(f"The time of {config!r} must be milliseconds, or None if it failed, not {ms!r}.")
        self._ms[self._take(index)] = float(ms) if ms is not None and float(ms) > 0 else math.inf

    def _take(self, index: int) -> int:
        if self._free[index]:
            self._free[index] = False
            self._taken.append(index)
        return index

    def _propose(self) -> int:
        turn = len(self._taken)
        if turn < _RANDOM_TRIALS:
            return int(self._random.choice(np.flatnonzero(self._free)))
        if turn >= self._refit_at:
            self._refit()
        self._add(np.flatnonzero(~self._free[self._pool] & ~self._modelled))
        allowed = self._free[self._pool]
        local, exploration = _MOVES[turn % len(_MOVES)]
        if local:
            for centre in self._fastest():
                neighbours = allowed & (self._space.changes_from(centre)[self._pool] == 1)
                if neighbours.any():
                    allowed = neighbours
                    break
        return int(self._pool[np.argmax(np.where(allowed, self._acquisition(exploration), -1))])

    def _acquisition(self, exploration: float) -> Floats:
        """For each config of the pool, the expected gain on the best speed, weighted by its chance to run."""
        speeds, works = self._outcomes(self._pool)
        mean, spread = self._speed.predict(speeds)
        # Logistic errors, whose tails are heavier than normal ones; this scale matches the two at the centre.
        scale = spread * (exploration / 1.7)
        gain: Floats = scale * np.logaddexp(0, (mean - 1) / scale)
        if (works == 0).any() and (works == 1).any():
            # A resource limit bounds a product of sizes: a plane in their ranks. The process learns the rest.
            plane = logistic(self._ordered, works)
            gain *= np.clip(plane + self._works.predict(works - plane)[0], 0.01, 1) ** 2
        return gain

    def _outcomes(self, indices: Indices) -> tuple[Floats, Floats]:
        """The root of speed as a share of the best, and 1 or 0 for whether it ran. NaN where unknown.

        Speed squeezes slow configs together, so that the model explains the fast ones. The root keeps
        enough of their differences to show the way while nothing fast is known.
        """
        ms = self._ms[indices]
        timed = np.isfinite(ms)
        speeds = np.full(len(ms), np.nan)
        speeds[timed] = np.sqrt(ms[timed].min(initial=math.inf) / ms[timed])
        return speeds, np.where(np.isnan(ms), np.nan, timed)

    def _fastest(self) -> Indices:
        timed = np.flatnonzero(np.isfinite(self._ms))
        return timed[np.argsort(self._ms[timed], kind="stable")[:_CENTRES]]

    def _refit(self) -> None:
        """Fits both models afresh, over a fresh pool. Until the next time, they only take in outcomes."""
        kept = self._training_set()
        period = min(max(len(self._taken) // 5, 8), 50)
        self._refit_at = len(self._taken) + period
        for covariance, values in zip(self._covariances, self._outcomes(kept), strict=True):
            known = ~np.isnan(values)
            covariance.fit(self._space.features[:, kept[known]], values[known])
        self._pool = np.append(kept, self._candidates())
        features = np.ascontiguousarray(self._space.features[:, self._pool])
        self._speed, self._works = (
            Posterior(each, features, len(kept) + period) for each in self._covariances
        )
        self._ordered = features[self._space.ordered]
        self._modelled = np.zeros(len(self._pool), dtype=bool)

    def _add(self, places: Indices) -> None:
        self._modelled[places] = True
        for place in places.tolist():
            self._speed.add(place)
            self._works.add(place)

    def _training_set(self) -> Indices:
        """Every config taken; in a long search, the fastest of them and a sample of the rest."""
        ranked = np.array(self._taken)[np.argsort(self._ms[self._taken], kind="stable")]
        fastest, rest = np.split(ranked, [_MOST_FITTED // 2])
        return np.append(fastest, self._random.permutation(rest))[:_MOST_FITTED]

    def _candidates(self) -> Indices:
        """Every untried config; in a large space, those nearest to the fastest and a sample of the rest."""
        free = self._random.permutation(np.flatnonzero(self._free))
        fastest = self._fastest()
        if len(free) <= _POOL or not len(fastest):
            return free[:_POOL]
        changes = np.min([self._space.changes_from(centre) for centre in fastest], axis=0)[free]
        nearest = np.argsort(changes, kind="stable")[: _POOL // 2]
        return free[np.union1d(nearest, np.arange(_POOL // 2))]


def _check_whole(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0:
        raise ValueError(f"{name} must be a whole number, 0 or more, not {value!r}.")
