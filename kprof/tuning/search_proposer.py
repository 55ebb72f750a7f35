"""Picks the next config to try, by its number, from the outcomes that it has been given."""

import math

import numpy as np

from kprof.tuning.search_model import Covariance, Posterior, logistic
from kprof.tuning.search_prior import borne_out
from kprof.tuning.search_space import Floats, Indices, Space

_RANDOM_TRIALS = 16
_POOL = 10_000  # The most untried configs that are scored for a proposal.
_MAX_FITTED = 300  # The most outcomes that a model is fitted to.
_CENTRES = 10
# Proposals take turns: (only among neighbours of the best?, by how much the model's uncertainty is scaled).
# Rugged spaces need both ends: a spike beside a good config, and a better region that looked poor.
_MOVES = ((True, 1.0), (False, 1.0), (False, 3.4))


class Proposer:
    def __init__(self, space: Space, seed: int) -> None:
        self._space, count = space, space.features.shape[1]
        self._random = np.random.default_rng(seed)
        self._free = np.ones(count, dtype=bool)
        self._taken: list[int] = []
        self._ms = np.full(count, np.nan)
        self._covariances = Covariance(len(space.features)), Covariance(len(space.features))
        self._refit_at = 0
        self.expected: Floats | None = None  # A prior's speeds, once the first trials have agreed with them.

    @property
    def fitted(self) -> bool:
        """Whether it has left its random start."""
        return self._refit_at > 0

    def follow(self, expected: Floats) -> None:
        """Makes a prior's speeds a feature of both models, and the trend of the first. Before any fit."""
        self.expected = expected
        self._covariances = Covariance(len(self._space.features), 1), Covariance(len(self._space.features), 1)

    def record(self, index: int, ms: float) -> None:
        """NaN while the outcome is awaited, and infinite for a failure."""
        if self._free[index]:
            self._free[index] = False
            self._taken.append(index)
        self._ms[index] = ms

    def propose(self) -> int:
        turn = len(self._taken)
        if turn < _RANDOM_TRIALS and self.expected is None:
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
        trend = np.zeros(len(speeds), dtype=np.float32)
        if self.expected is not None and borne_out(self.expected, self._ms):
            trend += self.expected[self._pool]
            trend *= max(self._speed.slope(speeds, trend), 0)
        mean, spread = self._speed.predict(speeds - trend)
        mean += trend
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
            covariance.fit(self._features(kept[known]), values[known])
        self._pool = np.append(kept, self._candidates())
        features = self._features(self._pool)
        self._speed, self._works = (
            Posterior(each, features, len(kept) + period) for each in self._covariances
        )
        self._ordered = np.vstack([features[self._space.ordered], features[len(self._space.features) :]])
        self._modelled = np.zeros(len(self._pool), dtype=bool)

    def _features(self, indices: Indices) -> Floats:
        """The prior's comes last, and is all zeros while the trials contradict it."""
        features = np.ascontiguousarray(self._space.features[:, indices])
        if self.expected is None:
            return features
        speeds = self.expected[indices] * borne_out(self.expected, self._ms)
        return np.vstack([features, speeds.astype(np.float32)])

    def _add(self, places: Indices) -> None:
        self._modelled[places] = True
        for place in places.tolist():
            self._speed.add(place)
            self._works.add(place)

    def _training_set(self) -> Indices:
        """Every config taken; in a long search, the fastest of them and a sample of the rest."""
        ranked = np.array(self._taken)[np.argsort(self._ms[self._taken], kind="stable")]
        fastest, rest = np.split(ranked, [_MAX_FITTED // 2])
        return np.append(fastest, self._random.permutation(rest))[:_MAX_FITTED]

    def _candidates(self) -> Indices:
        """Every untried config; in a large space, those nearest to the fastest and a sample of the rest."""
        free = self._random.permutation(np.flatnonzero(self._free))
        fastest = self._fastest()
        if len(free) <= _POOL or not len(fastest):
            return free[:_POOL]
        changes = np.min([self._space.changes_from(centre) for centre in fastest], axis=0)[free]
        nearest = np.argsort(changes, kind="stable")[: _POOL // 2]
        return free[np.union1d(nearest, np.arange(_POOL // 2))]
