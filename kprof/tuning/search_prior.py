"""What the times of a related problem say about each config, and whether the trials bear that out."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kprof.tuning.search_model import interpolate
from kprof.tuning.search_space import Floats, Space, identity

Prior = Iterable[tuple[Mapping[str, Any], float | None]]

_MAX_FITTED = 300
_FAILED_SHARE = 0.5  # Of its neighbours' speed. It may have failed for a limit that this problem lacks.
_MIN_Z = 1.5  # Standard errors of a rank correlation. Chance gives as much once in 15 times.


def expected_speeds(configs: Sequence[Mapping[str, Any]], prior: Prior) -> Floats | None:
    """The root of each config's speed as a share of the best. None if the prior tells no two apart.

    Configs are compared in the parameters that both sides have. One that the prior lacks is interpolated.
    """
    pairs = [_checked(pair) for pair in prior]
    theirs = {name for config, _ in pairs for name in config}
    names = [name for name in dict.fromkeys(name for config in configs for name in config) if name in theirs]
    known = _speeds(pairs, names)
    if len({speed for _, speed in known.values()} - {0}) < 2:
        return None
    ours = [_shared(config, names) for config in configs]
    speeds = np.array([known.get(identity(config), (None, np.nan))[1] for config in ours])
    if len(missing := np.flatnonzero(~(speeds > 0))):
        ranked = sorted((pair for pair in known.values() if pair[1]), key=lambda pair: -pair[1])
        rest = ranked[_MAX_FITTED // 2 :]
        sample = ranked[: _MAX_FITTED // 2] + rest[:: math.ceil(len(rest) / (_MAX_FITTED // 2)) or 1]
        features = Space([*(config for config, _ in sample), *(ours[at] for at in missing)]).features
        values = np.array([speed for _, speed in sample])
        guessed = interpolate(features[:, : len(sample)], values, features[:, len(sample) :]).clip(0, 1)
        speeds[missing] = guessed * np.where(speeds[missing] == 0, _FAILED_SHARE, 1)
    return speeds if len(speeds) and np.ptp(speeds) else None


def borne_out(expected: Floats, ms: Floats) -> bool:
    """Whether the configs that should be faster are, by more than chance."""
    timed = np.isfinite(ms)
    if timed.sum() < 3 or not np.ptp(expected[timed]) or not np.ptp(ms[timed]):
        return False
    correlation = np.corrcoef(_ranks(expected[timed]), _ranks(-ms[timed]))[0, 1]
    return bool(correlation * math.sqrt(timed.sum() - 1) >= _MIN_Z)


def _ranks(values: Floats) -> Floats:
    """Equal values share one."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2


def _checked(pair: Any) -> tuple[Mapping[str, Any], float]:
    """A failure's time is infinite."""
    match pair:
        case (Mapping() as config, None):
            return config, math.inf
        case (Mapping() as config, ms) if hasattr(ms, "__float__") and not isinstance(ms, bool):
            return config, float(ms) if float(ms) > 0 else math.inf
    raise TypeError(f"prior must be a list of (config, milliseconds or None), but it holds {pair!r}.")


def _speeds(
    pairs: Sequence[tuple[Mapping[str, Any], float]], names: Sequence[str]
) -> dict[Hashable, tuple[dict[str, Any], float]]:
    """By their shared parameters, with 0 for a failure. Repeats are averaged; of others the best counts."""
    repeats: dict[Hashable, tuple[Mapping[str, Any], list[float]]] = {}
    for config, ms in pairs:
        logs = repeats.setdefault(identity(config), (config, []))[1]
        logs += [math.log(ms)] * (ms < math.inf)
    means = [(config, sum(logs) / len(logs) if logs else math.inf) for config, logs in repeats.values()]
    means.sort(key=lambda pair: pair[1])
    found: dict[Hashable, tuple[dict[str, Any], float]] = {}
    for config, log_ms in means:
        speed = math.exp((means[0][1] - log_ms) / 2) if log_ms < math.inf else 0
        found.setdefault(identity(shared := _shared(config, names)), (shared, speed))
    return found


def _shared(config: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: config[name] for name in names if name in config}
