"""Counts each model in a folder of configs, in a fresh process, and checks count, time and memory.

    python benchmarks/model_costs.py FOLDER    # FOLDER/*/config.json

The time includes importing torch and transformers.
"""

import json
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from kprof.errors import KprofError

MAX_SECONDS = 10
MAX_BYTES = 10**9


def counted(folder: Path) -> tuple[int, str | None, int]:
    from kprof.models.meta import read_costs

    costs = read_costs(folder, folder.name)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return costs.parameters, costs.layout.uncounted() or costs.weight_bytes_reason, peak_bytes


def library_count(folder: Path) -> int:
    """Of the class that the config itself names."""
    import torch
    import transformers

    [name] = json.loads((folder / "config.json").read_text())["architectures"]
    with torch.device("meta"):
        return getattr(transformers, name)(transformers.AutoConfig.from_pretrained(folder)).num_parameters()


def check(folder: Path) -> bool:
    start = time.perf_counter()
    try:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            parameters, unknown, peak_bytes = fresh.submit(counted, folder).result()
            seconds = time.perf_counter() - start
    except KprofError as error:
        print(f"{folder.name:40}{error}")
        return "needs transformers>" in str(error)
    expected = library_count(folder)
    met = parameters == expected and not unknown and seconds < MAX_SECONDS and peak_bytes < MAX_BYTES
    print(
        f"{folder.name:40}{parameters:>17,} of {expected:>17,}{seconds:6.1f} s{peak_bytes / 1e6:6.0f} MB",
        "" if met else f"MISSED {unknown or ''}",
        flush=True,
    )
    return met


if __name__ == "__main__":
    folders = sorted(path.parent for path in Path(sys.argv[1]).glob("*/config.json"))
    outcomes = [check(folder) for folder in folders]
    sys.exit(not outcomes or not all(outcomes))
