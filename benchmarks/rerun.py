"""What a rerun with nothing stale costs beyond a trivial Snakefile's. Run `make report` first."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kprof.measure.device import Workload
from kprof.measure.sampler import Budget, Case, sample
from kprof.records.stats import estimate

MAX_EXTRA_MS = 1500
TRIVIAL = 'rule report:\n    output:\n        touch("done"),\n'


def snakemake(folder: Path, *options: str) -> str:
    command = [sys.executable, "-m", "snakemake", "--cores", "1", "report", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def timer(work: Workload) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    checkout = Path(__file__).parent.parent
    if "Nothing to be done" not in snakemake(checkout, "--dry-run"):
        sys.exit("Something is stale: run `make report` first.")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "Snakefile").write_text(TRIVIAL)
        cases = [
            Case("kprof", lambda: snakemake(checkout)),
            Case("trivial", lambda: snakemake(Path(scratch))),
        ]
        ours, trivial = (timing.samples_ms for timing in sample(cases, timer, Budget(10, 1)).values())
    extra = estimate([a - b for a, b in zip(ours, trivial, strict=True)])
    print(f"kprof {estimate(ours).median:.0f} ms, trivial Snakefile {estimate(trivial).median:.0f} ms")
    print(f"extra {extra.median:.0f} ms (95% interval {extra.low:.0f} to {extra.high:.0f})")
    sys.exit(extra.median > MAX_EXTRA_MS)


if __name__ == "__main__":
    main()
