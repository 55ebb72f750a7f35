"""A Gaussian process over a fixed pool of configs, cheap enough to update after every trial."""

from collections.abc import Iterator

import numpy as np

from kprof.tuning.search_space import Floats, Indices

_PRIOR_WEIGHT = 2.0  # Of all features together.
_PRIOR_NOISE = 0.02  # As a share of the variance.
_PRIOR_WIDTH = 1.0  # The standard deviation of the logarithm of each.
_MIN_NOISE = 1e-3  # Keeps the covariance invertible in single precision.
_FIT_STEPS = 12
_FIRST_STEP = 0.25
_RIDGE = 0.02
_NEWTON_STEPS = 8


class Covariance:
    """How alike two configs' outcomes are: a weight for each feature, and a level of noise."""

    def __init__(self, features: int, summaries: int = 0) -> None:
        """A summary is a further feature that starts with the weight of all the others together."""
        weights = [_PRIOR_WEIGHT / max(features, 1)] * features + [_PRIOR_WEIGHT] * summaries
        self._prior = np.log([*weights, _PRIOR_NOISE])
        self._logs = self._prior.copy()

    @property
    def weights(self) -> Floats:
        return np.exp(self._logs[:-1]).astype(np.float32)

    @property
    def noise(self) -> float:
        return float(np.exp(self._logs[-1])) + _MIN_NOISE

    def fit(self, features: Floats, values: Floats) -> None:
        """Climbs the marginal likelihood from the last fit, by a fixed number of sign steps (Rprop)."""
        count = len(values)
        if count < 3 or np.ptp(values) == 0:
            return
        gaps = _gaps(features[:, :, None], features[:, None, :]).reshape(len(features), -1)
        step, previous = np.full(len(self._logs), _FIRST_STEP), np.zeros(len(self._logs))
        for _ in range(_FIT_STEPS):
            correlation, slope = _matern((self.weights @ gaps).reshape(count, count).astype(float))
            inverse = np.linalg.inv(correlation + self.noise * np.eye(count))
            # The mean and the variance have closed forms, so they are solved for and not climbed.
            residual = values - inverse.sum(axis=0) @ values / inverse.sum()
            alpha = inverse @ residual
            by_entry = (np.outer(alpha, alpha) * count / (alpha @ residual) - inverse) / 2
            by_weight = gaps @ (by_entry * slope).ravel().astype(np.float32)
            by_log = np.append(by_weight, np.trace(by_entry)) * np.exp(self._logs)
            direction = np.sign(by_log - (self._logs - self._prior) / _PRIOR_WIDTH**2)
            step *= np.where(direction * previous < 0, 0.5, 1.2)
            self._logs += step * direction
            previous = direction


class Posterior:
    """What the configs added so far say about a whole pool, whose features are one column each."""

    def __init__(self, covariance: Covariance, features: Floats, capacity: int) -> None:
        self._weights, self._noise, self._features = covariance.weights, covariance.noise, features
        self._added: list[int] = []
        self._correlations = np.empty((capacity, features.shape[1]), dtype=np.float32)
        self._factors = np.empty_like(self._correlations)
        self._variance = np.ones(features.shape[1], dtype=np.float32)

    def add(self, place: int) -> None:
        """Removes the uncertainty at one config: a row of a Cholesky factor, which needs no outcome."""
        count = len(self._added)
        correlation = _matern(self._weights @ _gaps(self._features, self._features[:, [place]]))[0]
        factor = correlation - self._factors[:count, place] @ self._factors[:count]
        factor /= np.sqrt(max(factor[place], 0) + self._noise)
        self._correlations[count], self._factors[count] = correlation, factor
        self._variance -= factor**2
        self._added.append(place)

    def slope(self, values: Floats, trend: Floats) -> float:
        """By how much the values rise with a trend, once the likeness of neighbours is allowed for."""
        known, matrix = self._known(values)
        places = np.array(self._added)[known]
        design = np.stack([np.ones(len(places)), trend[places]], axis=1)
        weighted = np.linalg.solve(matrix, design).T
        return float(np.linalg.lstsq(weighted @ design, weighted @ values[places], rcond=None)[0][1])

    def _known(self, values: Floats) -> tuple[Indices, Floats]:
        """Which of the added configs have a value, and their covariance."""
        added = np.array(self._added)
        known = np.flatnonzero(~np.isnan(values[added]))
        return known, self._correlations[np.ix_(known, added[known])] + self._noise * np.eye(len(known))

    def predict(self, values: Floats) -> tuple[Floats, Floats]:
        """Mean and standard deviation over the pool, from the pool's values at the added configs.

        A NaN value counts as whatever the others predict for it. With no values, the mean is 1.
        """
        added, (known, matrix) = np.array(self._added), self._known(values)
        spread = np.sqrt(np.maximum(self._variance, 0) + self._noise)
        if not len(known):
            return np.ones_like(spread), spread
        seen = values[added[known]]
        for_seen, for_ones = np.linalg.solve(matrix, np.stack([seen, np.ones_like(seen)], axis=1)).T
        level = float(for_seen.sum() / for_ones.sum())
        alpha = np.zeros(len(added), dtype=np.float32)
        alpha[known] = for_seen - level * for_ones
        variance = max(float(alpha[known] @ (seen - level)) / len(known), 1e-6)
        return level + alpha @ self._correlations[: len(added)], spread * variance**0.5


def interpolate(known: Floats, values: Floats, wanted: Floats) -> Floats:
    """The mean of a process that is fitted to the `known` columns of features, at the `wanted` ones."""
    covariance = Covariance(len(known))
    covariance.fit(known, values)

    def correlations(features: Floats) -> Iterator[Floats]:
        return (_matern(covariance.weights @ _gaps(features, column[:, None]))[0] for column in known.T)

    matrix = np.array([*correlations(known)]) + covariance.noise * np.eye(len(values))
    for_values, for_ones = np.linalg.solve(matrix, np.stack([values, np.ones_like(values)], axis=1)).T
    mean = np.full(wanted.shape[1], level := for_values.sum() / for_ones.sum())
    for alpha, row in zip(for_values - level * for_ones, correlations(wanted), strict=True):
        mean += alpha * row
    return mean


def logistic(features: Floats, labels: Floats) -> Floats:
    """Each column's chance of label 1, by logistic regression on the columns whose label is not NaN."""
    known = ~np.isnan(labels)
    inputs = np.vstack([features - 0.5, np.ones(features.shape[1], dtype=np.float32)])
    seen, slopes = inputs[:, known].astype(float), np.zeros(len(inputs))
    for _ in range(_NEWTON_STEPS):
        chance = _sigmoid(slopes @ seen)
        curvature = (seen * chance * (1 - chance)) @ seen.T + _RIDGE * np.eye(len(slopes))
        slopes += np.linalg.solve(curvature, seen @ (labels[known] - chance) - _RIDGE * slopes)
    return _sigmoid(slopes.astype(np.float32) @ inputs)


def _sigmoid(logits: Floats) -> Floats:
    chance: Floats = (1 + np.tanh(logits / 2)) / 2
    return chance


def _gaps(a: Floats, b: Floats) -> Floats:
    gaps: Floats = a - b
    np.square(gaps, out=gaps)
    return np.minimum(gaps, 1, out=gaps)


def _matern(squared: Floats) -> tuple[Floats, Floats]:
    """The Matérn 3/2 correlation at a squared distance, and its derivative by that."""
    distance = np.sqrt(3 * squared)
    decay = np.exp(-distance)
    return (1 + distance) * decay, -1.5 * decay
