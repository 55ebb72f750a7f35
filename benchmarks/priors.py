"""Replays recorded sweeps through kprof's search, each with the others as its prior.

    python benchmarks/priors.py FOLDER

A CSV has a column per parameter, and `time_ms` or else a column of times for each GPU. An empty time is a
failure. Recordings with the same parameters are related. The figures are medians over the seeds, of how much
slower than the recording's optimum the search ends.
"""

import argparse
import csv
import math
import random
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from search import Config, parse

from kprof.tuning.search import Searcher

Recording = list[tuple[Config, float | None]]

TARGET, TRIALS = 0.03, 30
MISLED_TRIALS, COLD_TRIALS = 60, 50
SEEDS_PER_SHUFFLE = 5


def read(path: Path) -> Iterator[tuple[str, Recording]]:
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    fractional = [name for name in rows[0] if any("." in row[name] for row in rows)]
    timed = ["time_ms"] if "time_ms" in rows[0] else fractional
    configs = [{name: parse(text) for name, text in row.items() if name not in timed} for row in rows]
    for column in timed:
        times = [float(row[column]) if row[column] else None for row in rows]
        yield path.stem + f" {column}" * (len(timed) > 1), list(zip(configs, times, strict=True))


def gaps(recording: Recording, prior: Recording | None, trials: int, seeds: range) -> list[float]:
    times = {id(config): ms for config, ms in recording}
    searcher, found = Searcher([config for config, _ in recording], prior=prior), []
    for seed in seeds:
        searcher.restart(seed)
        for _ in range(min(trials, searcher.remaining)):
            (config,) = searcher.ask()
            searcher.tell(config, times[id(config)])
        found.append((times.get(id(searcher.best)) or math.inf) / min(filter(None, times.values())) - 1)
    return found


def relative(recording: Recording) -> Recording:
    best = min(ms for _, ms in recording if ms)
    return [(config, ms and ms / best) for config, ms in recording]


def reordered(recording: Recording, seed: int | None) -> Recording:
    """Its own times, shuffled, or with no seed reversed: the fastest config gets the slowest time."""
    ranked = sorted((pair for pair in recording if pair[1]), key=lambda pair: pair[1])
    times = [ms for _, ms in reversed(ranked)]
    if seed is not None:
        random.Random(seed).shuffle(times)
    return [(config, ms) for (config, _), ms in zip(ranked, times, strict=True)]


def show(name: str, prior: str, trials: int, found: list[float], limit: float | None = None) -> bool:
    """Returns whether it missed."""
    missed = limit is not None and statistics.median(found) > limit
    verdict = "" if limit is None else "MISSED" if missed else "met"
    print(f"| {name} | {prior} | {trials} | {statistics.median(found):.1%} | {verdict} |", flush=True)
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    recordings = dict(pair for path in sorted(options.folder.glob("*.csv")) for pair in read(path))
    if not recordings:
        parser.error(f"{options.folder} holds no CSV file.")
    seeds, missed = range(options.seeds), False
    print("| recording | prior | trials | median | target |\n" + "| --- " * 5 + "|")
    for name, own in recordings.items():
        priors = {
            other: r for other, r in recordings.items() if r is not own and r[0][0].keys() == own[0][0].keys()
        }
        if len(priors) > 1:
            priors["all the others"] = [pair for each in priors.values() for pair in relative(each)]
        show(name, "none", TRIALS, gaps(own, None, TRIALS, seeds))
        for other, prior in priors.items():
            missed |= show(name, other, TRIALS, gaps(own, prior, TRIALS, seeds), TARGET)
        show(name, "none", COLD_TRIALS, cold := gaps(own, None, COLD_TRIALS, seeds))
        groups = [seeds[first : first + SEEDS_PER_SHUFFLE] for first in seeds[::SEEDS_PER_SHUFFLE]]
        misled = {
            "shuffled": [
                gap for some in groups for gap in gaps(own, reordered(own, some[0]), MISLED_TRIALS, some)
            ],
            "reversed": gaps(own, reordered(own, None), MISLED_TRIALS, seeds),
        }
        for how, found in misled.items():
            missed |= show(name, how, MISLED_TRIALS, found, statistics.median(cold))
    return missed


if __name__ == "__main__":
    sys.exit(main())
