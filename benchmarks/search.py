"""Replays recorded sweeps through kprof's search, random search and Optuna's TPE.

    python benchmarks/search.py FOLDER

Each CSV in the folder has a column per parameter and `time_ms`, which is empty for a failed config.
"""

import argparse
import csv
import math
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from kprof.tuning.search import search

Config = dict[str, float | str]
Measure = Callable[[Config], float | None]
Method = Callable[[list[Config], Measure, int, int], object]

TOLERANCE = 0.02
TPE_PROPOSALS = 10  # For each trial of the budget. A converged sampler may repeat itself for ever.


def random_search(configs: list[Config], measure: Measure, budget: int, seed: int) -> None:
    for config in random.Random(seed).sample(configs, budget):
        measure(config)


def tpe(configs: list[Config], measure: Measure, budget: int, seed: int) -> None:
    """The default sampler, over each parameter's values in order, for `budget` distinct trials.

    A repeat, or a config that the recording lacks, is answered without spending a trial. Trials that
    the sampler leaves unspent go to random configs.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    axes = {name: sorted({config[name] for config in configs}) for name in configs[0]}
    recorded = {tuple(config.values()): config for config in configs}
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    seen: dict[tuple[float | str, ...], float] = {}
    for _ in range(TPE_PROPOSALS * budget):
        trial = study.ask()
        key = tuple(values[trial.suggest_int(name, 0, len(values) - 1)] for name, values in axes.items())
        if key in recorded and key not in seen:
            seen[key] = measure(recorded[key]) or math.inf
        study.tell(trial, seen.get(key, math.inf))
        if len(seen) == budget:
            return
    random_search([recorded[key] for key in recorded if key not in seen], measure, budget - len(seen), seed)


METHODS: dict[str, Method] = {"kprof": search, "random": random_search, "tpe": tpe}


def read(path: Path, without: list[str]) -> tuple[list[Config], list[float | None]]:
    with path.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if not any(f"{k}={v}" in without for k, v in row.items())]
    cells = [row.pop("time_ms") for row in rows]
    configs = [{name: parse(text) for name, text in row.items()} for row in rows]
    return configs, [float(cell) if cell else None for cell in cells]


def parse(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def replay(
    method: Method, configs: list[Config], times: list[float | None], budget: int, seed: int
) -> tuple[float, float]:
    """The best trial's gap to the optimum, as a share of it, and the first trial within tolerance."""
    recorded = {tuple(config.values()): ms for config, ms in zip(configs, times, strict=True)}
    optimum = min(filter(None, times))
    gaps: list[float] = []

    def measure(config: Config) -> float | None:
        ms = recorded[tuple(config.values())]
        gaps.append((ms or math.inf) / optimum - 1)
        return ms

    budget = min(budget, len(recorded))
    method(configs, measure, budget, seed)
    if len(gaps) != budget:
        raise RuntimeError(f"{method.__name__} made {len(gaps)} trials, not {budget}.")
    return min(gaps), next((trial for trial, gap in enumerate(gaps, 1) if gap <= TOLERANCE), math.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="a folder of recordings, or one of them")
    parser.add_argument("--budget", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--without", nargs="+", default=[], metavar="NAME=VALUE", help="drop these configs")
    options = parser.parse_args()
    paths = [options.folder] if options.folder.is_file() else sorted(options.folder.glob("*.csv"))
    if not paths:
        parser.error(f"{options.folder} holds no CSV file.")

    within = f"within {TOLERANCE:.0%}"
    print(
        f"| recording | configs | method | median | worst | seeds {within} | trials to get {within} | CPU s |"
    )
    print("| --- " * 8 + "|")
    for path in paths:
        configs, times = read(path, options.without)
        for name in options.methods:
            start = time.process_time()
            runs = [
                replay(METHODS[name], configs, times, options.budget, seed) for seed in range(options.seeds)
            ]
            seconds = (time.process_time() - start) / len(runs)
            gaps, arrivals = zip(*runs, strict=True)
            arrival = statistics.median(arrivals)
            cells = (
                path.stem,
                f"{len(configs):,}",
                name,
                f"{statistics.median(gaps):.1%}",
                f"{max(gaps):.1%}",
                f"{sum(map(math.isfinite, arrivals))} of {len(runs)}",
                f"{arrival:.0f}" if math.isfinite(arrival) else f"over {options.budget}",
                f"{seconds:.1f}",
            )
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
