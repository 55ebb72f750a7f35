"""How often `kprof compare` reports a false regression, and catches an injected one, with real processes."""

import argparse
import contextlib
import importlib
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kprof.backends import find_devices, open_device
from kprof.compare.comparison import Comparison
from kprof.compare.verdicts import compare
from kprof.kinds.replay.mlx_program import program
from kprof.kinds.replay.settings import ModuleSettings
from kprof.measure.sampler import Budget, sample, wall_timer
from kprof.pipeline import job
from kprof.pipeline.aggregate import Expected, aggregate
from kprof.plan.fingerprint import versions
from kprof.plan.host import this_host, usable_cpus
from kprof.plan.task import Task
from kprof.records.result import Result
from kprof.records.stats import Estimate
from kprof.report.formatting import change

EXAMPLE = Path(__file__).parent.parent / "config/examples/my_block.py"
SLOWDOWN = 1.25
TOLERANCE, MARGIN = 0.015, 0.05  # How near to it an injected slowdown must be measured, and how precisely.
MAX_FALSE, MIN_CAUGHT = 1 / 20, 18 / 20
# A stage is slowed by making it wider: its name, the argument of `build`, and the usual value.
WIDENED_STAGES = (("mlp", "mlp_size", 256), ("attn", "attention_size", 96))
CPU = next(device for device in find_devices("mlx") if device.id == "cpu")


def settings_of(source: str, repeats: int = 1) -> ModuleSettings:
    written = {"source": source, "device": "cpu", "threads": 1, "repeats": repeats, "max_seconds": 0.15}
    return ModuleSettings.model_validate(written, context={"folder": Path()})


def calibrate(argument: str, usual: int) -> tuple[int, Estimate]:
    """The width that slows the whole step by `SLOWDOWN`. Both are timed interleaved, so noise cancels."""
    sys.path.insert(0, str(EXAMPLE.parent))
    build, device = importlib.import_module(EXAMPLE.stem).build, open_device("mlx", CPU, 1)

    def slowdown(width: int) -> Estimate:
        cases = []
        for name, (block, x) in (("usual", build()), ("wider", build(**{argument: width}))):
            step = program(block, (x,), {}, settings_of(f"{EXAMPLE}:build"), device).eager(False).step
            cases.append(replace(step, name=name))
        timings = sample(cases, wall_timer(device), Budget(samples=300))
        return timings["wider"].over(timings["usual"])

    width, found = 2 * usual, slowdown(2 * usual)
    for _ in range(10):
        width = usual + round((width - usual) * (SLOWDOWN - 1) / max(found.median - 1, 0.05))
        found = slowdown(width)
        if abs(found.median - SLOWDOWN) <= TOLERANCE and found.margin <= MARGIN:
            return width, found
    sys.exit(f"no {argument} slows the step by {SLOWDOWN - 1:.0%} on this machine: is it busy?")


def run(folder: Path, arguments: str, repeats: int) -> Path:
    """Measures and aggregates as the workflow does, and returns the `reports` folder."""
    folder.mkdir(parents=True)
    source = folder / EXAMPLE.name
    source.write_text(f"{EXAMPLE.read_text()}\n\ndef variant():\n    return build({arguments})\n")
    settings = settings_of(f"{source}:variant", repeats)
    (spec,) = settings.task_specs()
    output = folder / spec.rule / "result.json"
    with silenced():
        job.run(Task("module", settings, spec.runner, "", output, versions(spec.libraries), 1, CPU), "")
    assert {timing.processes for timing in Result.read(output).timings} == {repeats}
    expected = Expected("block", "block", "module", settings.axis_values(), output)
    aggregate(folder / "reports", [expected], {}, "", "", "")
    return folder / "reports"


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Workers echo their progress to this process's stderr."""
    kept = os.dup(2)
    with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept, 2)
            os.close(kept)


def caught(comparison: Comparison, stage: str) -> bool:
    """MLX has no breakdown of a replay, so it is eager that must name the stage."""
    row = next(row for row in comparison.rows if row.phase == "eager")
    return row.verdict == "slower" and [one.stage for one in row.stages[:1]] == [stage]


def describe(comparisons: list[Comparison]) -> None:
    rows = [row for comparison in comparisons for row in comparison.rows]
    for label, found in (
        ("phases", [(row.ratio, row.verdict) for row in rows]),
        ("without the calibration loop", [(row.unadjusted_ratio, row.unadjusted_verdict) for row in rows]),
    ):
        ratios, verdicts = zip(*found, strict=True)
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}, median {statistics.median(ratios):.2f}"
        print(f"  {label}: {dict(Counter(verdicts))}; ratios {spread}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=8)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave every run")
    parser.add_argument("--any-core", action="store_true", help="do not pin the processes to one core")
    options = parser.parse_args()
    if pinned := sys.platform == "linux" and not options.any_core:
        # MLX computes on a thread of its own, and the calibration loop must see the core that it runs on.
        os.sched_setaffinity(0, usable_cpus()[-1:])
    print(f"{this_host().chip}, {'one core' if pinned else 'any core'}, {options.repeats} processes a run")
    start, slowdowns = time.perf_counter(), []
    for stage, argument, usual in WIDENED_STAGES:
        width, found = calibrate(argument, usual)
        print(f"injected in {stage}: {argument} {usual} -> {width} changes the step by {change(found)}")
        slowdowns.append((stage, f"{argument}={width}"))

    unchanged, slowed, hits = [], [], 0
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.keep or Path(scratch)).resolve()
        # Hundreds of processes start, and none should compile its imports again.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(scratch, "bytecode"))
        baseline = run(root / "usual-0", "", options.repeats)
        for trial in range(1, options.trials + 1):
            stage, arguments = slowdowns[trial % len(slowdowns)]
            slowed.append(compare(baseline, run(root / f"slowed-{trial}", arguments, options.repeats)))
            # The unchanged run is the next trial's baseline.
            again = run(root / f"usual-{trial}", "", options.repeats)
            unchanged.append(compare(baseline, again))
            baseline, hits = again, hits + caught(slowed[-1], stage)
            verdicts = (", ".join(row.verdict for row in found[-1].rows) for found in (unchanged, slowed))
            print(f"{trial:2}: unchanged {next(verdicts)}; slowed in {stage} {next(verdicts)}", flush=True)

    false = sum(comparison.exit_status() != 0 for comparison in unchanged)
    print(f"false `slower`: {false} of {options.trials} (target: at most {MAX_FALSE:.0%})")
    describe(unchanged)
    print(f"caught, with the right stage: {hits} of {options.trials} (target: at least {MIN_CAUGHT:.0%})")
    describe(slowed)
    print(f"took {time.perf_counter() - start:.0f} s")
    sys.exit(false / options.trials > MAX_FALSE or hits / options.trials < MIN_CAUGHT)


if __name__ == "__main__":
    main()
