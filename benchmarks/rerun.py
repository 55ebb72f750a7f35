"""What a rerun with nothing stale costs beyond a trivial Snakefile's. Run `make report` first."""

import sys
import tempfile
import time
from pathlib import Path

from processes import SNAKEMAKE, run

from kprof.measure.device import Workload
from kprof.measure.sampler import Budget, Case, sample
from kprof.records.stats import estimate

MAX_EXTRA_MS = 1500
TRIVIAL = 'rule report:\n    output:\n        touch("done"),\n'


def timer(work: Workload) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    checkout = Path(__file__).parent.parent
    if "Nothing to be done" not in run(*SNAKEMAKE, "--dry-run", cwd=checkout).output:
        sys.exit("Something is stale: run `make report` first.")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "Snakefile").write_text(TRIVIAL)
        cases = [
            Case("kprof", lambda: run(*SNAKEMAKE, cwd=checkout)),
            Case("trivial", lambda: run(*SNAKEMAKE, cwd=Path(scratch))),
        ]
        ours, trivial = (timing.samples_ms for timing in sample(cases, timer, Budget(10, 1)).values())
    extra = estimate([a - b for a, b in zip(ours, trivial, strict=True)])
    print(f"kprof {estimate(ours).median:.0f} ms, trivial Snakefile {estimate(trivial).median:.0f} ms")
    print(f"extra {extra.median:.0f} ms (95% interval {extra.low:.0f} to {extra.high:.0f})")
    sys.exit(extra.median > MAX_EXTRA_MS)


if __name__ == "__main__":
    main()
