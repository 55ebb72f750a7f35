"""Screening against compiling in full: are the shared bytes equal, and how much sooner are they known?

    python benchmarks/screening.py sm_80 [--sample 100]

Both sides use the same number of workers, and each starts with new workers and an empty Triton cache. The
screening side is all of `kprof prune`: starting its workers and checking itself are counted. With `--sample`,
every config is screened, and the time to compile them all is estimated from that many, chosen at random.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kprof.kinds.sweep.prune import prune
from kprof.kinds.sweep.settings import SweepSettings
from kprof.plan.host import usable_threads
from kprof.tuning.configs import config_label
from kprof.tuning.context import SweepContext

TARGET_RATIOS = {"sm_80": 15, "sm_90": 15, "gfx942": 12}


@contextmanager
def cold(seconds: list[float]) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        start = time.perf_counter()
        yield
        seconds.append(time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", choices=TARGET_RATIOS)
    parser.add_argument("--sample", type=int, help="compile only this many in full")
    parser.add_argument("--workers", type=int, default=usable_threads())
    options = parser.parse_args()
    values = {"kernel": "flash_attention", "target": options.target, "timeout_seconds": 900}
    context = SweepContext(SweepSettings.model_validate(values, context={"folder": Path()}), options.workers)

    seconds: list[float] = []
    with cold(seconds):
        facts = prune(context).facts
    assert facts.screening == "early"
    rows = random.Random(0).sample(facts.rows, options.sample) if options.sample else facts.rows
    with cold(seconds), context.compilers(facts.target, options.workers) as pool:
        start = time.perf_counter()
        for started in [pool.start(lambda _: pool.ask("describe"), {}) for _ in range(options.workers)]:
            started.result()
        start_s = time.perf_counter() - start
        compiled = [future.result() for future in [pool.submit("compile", row.config) for row in rows]]

    equal = 0
    for row, full in zip(rows, compiled, strict=True):
        if full.kernels and full.kernels[0].shared_bytes == row.shared_bytes:
            equal += 1
        else:
            print(f"{config_label(row.config)}: {row.shared_bytes} against {full.kernels or full.reason}")
    screening_s, compiling_s = seconds
    rejected = sum(row.outcome == "rejected" for row in facts.rows)
    print(f"{options.target}, {options.workers} workers: {rejected} of {len(facts.rows)} configs rejected")
    print(f"screened {len(facts.rows)} in {screening_s:.1f} s; compiled {len(rows)} in {compiling_s:.1f} s")
    print(f"shared bytes equal in {equal} of {len(rows)}")
    ratio = (start_s + (compiling_s - start_s) * len(facts.rows) / len(rows)) / screening_s
    how, target = "an estimated " if options.sample else "", TARGET_RATIOS[options.target]
    print(f"screening is {how}{ratio:.1f} times faster (target: {target})")
    sys.exit(equal < len(rows) or ratio < target)


if __name__ == "__main__":
    main()
