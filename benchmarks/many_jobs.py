"""With 200 jobs: how long the report takes to build, how large it is, and what a rerun costs.

One job is really measured. Its result is then copied to the path that the planner gives each of the 200,
so the workflow, the tables and the page do their real work, and the figures on that page mean nothing.
"""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
from pathlib import Path

from processes import SNAKEMAKE, run

SNAKEFILE = Path(__file__).resolve().parent.parent / "Snakefile"
JOBS = 200
MAX_REPORT_S, MAX_REPORT_MB, MAX_RERUN_S = 60, 10, 10
AXES = {"batch": [1, 2, 4, 8, 16], "dtype": ["float32", "bfloat16"]}


def snakemake(folder: Path, *options: str) -> tuple[str, float]:
    done = run(*SNAKEMAKE, "-s", SNAKEFILE, *options, "--configfile", "config.yaml", cwd=folder)
    return done.output, done.seconds


def configure(folder: Path, experiments: list[dict[str, object]]) -> None:
    (folder / "config.yaml").write_text(json.dumps({"experiments": experiments}, indent=1))


def prepare(folder: Path, model: str, count: int) -> None:
    """Leaves a result for each job of `count` experiments."""
    base = {"kind": "llm", "model": model, "threads": 1, "samples": 30, "warmup": 1}
    if not (real := folder / "real.json").exists():
        configure(folder, [{**base, "name": "real", "context": 3, "dtype": "float32"}])
        snakemake(folder)
        next(folder.glob("results/profile/*.json")).rename(real)
    each = JOBS // count
    axes = AXES if each % 10 == 0 else {}
    contexts = [8 * (n + 1) for n in range(each // 10 if axes else each)]
    configure(
        folder, [{**base, **axes, "name": f"e{n}", "seed": n, "context": contexts} for n in range(count)]
    )
    result = json.loads(real.read_text())
    plan, _ = snakemake(folder, "--dry-run", "--forcerun", "profile")
    keys = set(re.findall(r"results/profile/(\w+)\.done", plan))
    if len(keys) != JOBS:  # The run would measure the rest, for hours.
        sys.exit(f"The plan names {len(keys)} results, and not {JOBS}.")
    for key in keys:
        (folder / f"results/profile/{key}.json").write_text(json.dumps(result | {"fingerprint": key}))


def measure(folder: Path) -> bool:
    (folder / "reports/report.html").unlink(missing_ok=True)
    (folder / "reports/run.json").unlink(missing_ok=True)
    output, report_s = snakemake(folder)
    entries = json.loads((folder / "reports/run.json").read_text())["entries"]
    if "Profiling" in output or [entry["status"] for entry in entries] != ["ok"] * JOBS:
        sys.exit(f"The run did not take {JOBS} copies as they were:\n{output}")
    report_mb = (folder / "reports/report.html").stat().st_size / 1e6
    reruns = [snakemake(folder) for _ in range(3)]
    if not all("Nothing to be done" in output for output, _ in reruns):
        sys.exit(f"A rerun found something stale:\n{reruns[0][0]}")
    rows = [
        ("planning, tables and page", report_s, MAX_REPORT_S, "s"),
        ("report.html", report_mb, MAX_REPORT_MB, "MB"),
        ("rerun with nothing stale, median of 3", statistics.median(s for _, s in reruns), MAX_RERUN_S, "s"),
    ]
    for name, value, most, unit in rows:
        print(f"{name}: {value:.1f} {unit}, against {most}: {'met' if value < most else 'MISSED'}")
    return all(value < most for _, value, most, _ in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--experiments", type=int, default=4, choices=[1, 4, 20, 100, 200])
    parser.add_argument("--folder", type=Path, help="work here, and keep the real result for the next time")
    parser.add_argument("--prepare-only", action="store_true", help="fill --folder, and time nothing")
    options = parser.parse_args()
    os.environ["KPROF_VERBOSE"] = "1"  # Snakemake's own lines say what it ran.
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        prepare(folder, options.model, options.experiments)
        print(f"{JOBS} jobs in {options.experiments} experiments: copies of one result of {options.model}")
        sys.exit(not (options.prepare_only or measure(folder)))


if __name__ == "__main__":
    main()
