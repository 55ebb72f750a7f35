"""Finds the stored results from which a search may start: the same kernel, at other shapes or on other GPUs.

They decide only the order of the trials, so they are in no fingerprint: a later result makes none stale.
"""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from kprof.errors import KprofError
from kprof.kinds.sweep.facts import SweepFacts
from kprof.records.result import Result
from kprof.tuning.configs import KernelConfig, config_label

_MAX_RELATED = 3  # Further shapes have other winners, and would blur those of the nearest.


def stored_sweeps(folder: Path) -> Iterator[SweepFacts]:
    """Another job may be replacing a file, or another version of kprof have written it."""
    for path in sorted(folder.glob("*.json")):
        with contextlib.suppress(KprofError, OSError):
            if isinstance(facts := Result.read(path).facts, SweepFacts):
                yield facts


def nearest_sweeps(facts: SweepFacts, others: Iterable[SweepFacts]) -> list[SweepFacts]:
    """Another GPU counts as one doubling of a size. A user's file may lie elsewhere on another machine."""
    timed = {
        (other.target.name, str(other.shape)): other
        for other in sorted(
            (
                other
                for other in others
                if Path(other.kernel).name == Path(facts.kernel).name and other.finalists()
            ),
            key=lambda other: len(other.rows),
        )
    }
    return sorted(
        timed.values(),
        key=lambda other: other.distance(facts.shape) + (other.target.name != facts.target.name),
    )[:_MAX_RELATED]


def prior_of(sweeps: Iterable[SweepFacts]) -> Iterator[tuple[KernelConfig, float]]:
    """Each time over its own sweep's best. What did not fit or work there may well do so here."""
    for facts in sweeps:
        times = [(row.config, row.median_ms) for row in facts.rows if row.median_ms]
        best = min(ms for _, ms in times)
        yield from ((config, ms / best) for config, ms in times)


def sweep_label(facts: SweepFacts) -> str:
    return f"{config_label(facts.shape)} on {facts.target.name}" if facts.shape else facts.target.name
