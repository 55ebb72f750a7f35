"""Finds the one config to ship for several shapes of a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

from kprof.kinds.sweep.facts import SweepFacts
from kprof.tuning.configs import ConfigRow, config_key


@dataclass(frozen=True)
class BestOverall:
    """The one config that loses least, at worst, against each shape's fastest."""

    row: ConfigRow
    losses: list[float]  # For each shape; 0.1 is 10% more time.
    candidates: int  # Configs that were timed at every shape.


def best_overall(sweeps: Sequence[SweepFacts]) -> BestOverall | None:
    """From each config's own timing, since only a few of them reach each shape's final."""
    times = [
        {config_key(row.config): row.median_ms for row in facts.rows if row.median_ms} for facts in sweeps
    ]
    fastest = [min(each.values(), default=0) for each in times]
    everywhere = [row for row in sweeps[0].rows if all(config_key(row.config) in each for each in times)]

    def losses(row: ConfigRow) -> list[float]:
        return [each[config_key(row.config)] / best - 1 for each, best in zip(times, fastest, strict=True)]

    if not everywhere:
        return None
    chosen = min(everywhere, key=lambda row: sorted(losses(row), reverse=True))
    return BestOverall(chosen, losses(chosen), len(everywhere))
