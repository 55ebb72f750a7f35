"""Screening against compiling in full: are the shared bytes equal, and how much sooner are they known?

    python benchmarks/screening.py sm_80 [--part 1/2]

Both sides use the same number of workers, and each starts with new workers and an empty Triton cache. The
screening side is all of `kprof prune`: starting its workers and checking itself are counted. With `--part`,
only that share is compiled in full: add up the parts' times.
"""

import argparse
import os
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

TARGET_RATIO = 10


@contextmanager
def cold(seconds: list[float]) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        start = time.perf_counter()
        yield
        seconds.append(time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target")
    parser.add_argument("--part", default="1/1", help="compile only this share in full, such as 1/2")
    parser.add_argument("--workers", type=int, default=usable_threads())
    options = parser.parse_args()
    part, parts = map(int, options.part.split("/"))
    values = {"kernel": "flash_attention", "target": options.target, "timeout_seconds": 900}
    context = SweepContext(SweepSettings.model_validate(values, context={"folder": Path()}), options.workers)

    seconds: list[float] = []
    with cold(seconds):
        facts = prune(context).facts
    assert facts.screening == "early"
    rows = facts.rows[part - 1 :: parts]
    with cold(seconds), context.compilers(facts.target, options.workers) as pool:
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
    too_slow = parts == 1 and compiling_s / screening_s < TARGET_RATIO
    if parts == 1:
        print(f"screening is {compiling_s / screening_s:.1f} times faster (target: {TARGET_RATIO})")
    sys.exit(equal < len(rows) or too_slow)


if __name__ == "__main__":
    main()
