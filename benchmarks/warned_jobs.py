"""How many jobs of a run carry a warning. Run `make report` on a quiet machine first.

The aim is at most 3 of the default config's.
"""

import argparse
import sys
from pathlib import Path

from kprof.records.run import INDEX, Run
from kprof.report.advice import timing_warnings

MAX_WARNED = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path(__file__).parent.parent / "reports")
    folder = parser.parse_args().folder
    if not (folder / INDEX).exists():
        sys.exit(f"{folder} holds no run: run `make report` first.")
    run, warned = Run.read(folder / INDEX), 0
    for label, job in run.views(folder, run.results(folder)).items():
        lines = [f"{warning.code}: {warning.message}" for warning in job.result.warnings]
        for timing in job.result.timings:
            lines += [f"{w.code} in {timing.phase}: {w.message}" for w in timing_warnings(job, timing)]
        if lines:
            warned += 1
            print(label, *lines, sep="\n  ")
    unfinished = [entry.job for entry in run.entries if entry.status != "ok"]
    if unfinished:
        print(f"Not measured, so the count is of too few: {', '.join(unfinished)}")
    met = warned <= MAX_WARNED and not unfinished
    print(f"{warned} of {len(run.entries)} jobs carry a warning: {'met' if met else 'MISSED'}")
    sys.exit(not met)


if __name__ == "__main__":
    main()
