"""How often a variant gets a false verdict, and an injected slowdown is caught, with real processes.

Each run is what the workflow's rule does for a variant, with its default budget. The rest of `kprof run` is
timed once, on the example, and counts towards each run's minute.
"""

import argparse
import contextlib
import importlib
import io
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import processes

from kprof.backends import find_devices, open_device
from kprof.compare.sequential import PairRatio
from kprof.kinds.replay.mlx_program import program
from kprof.kinds.replay.settings import ModuleSettings
from kprof.measure import turns
from kprof.measure.sampler import wall_timer
from kprof.measure.steps import Step
from kprof.pipeline.variant import compare_sides
from kprof.plan.host import this_host, usable_cpus
from kprof.plan.task import Task, VariantTask
from kprof.plan.variants import VariantCheck
from kprof.records.result import Result
from kprof.records.run import INDEX, Run
from kprof.records.variants import VariantMeasurement

EXAMPLE = Path(__file__).resolve().parent.parent / "config/examples/my_block.py"
PHASES = ["eager", "replay"]
TOLERANCE, CALIBRATION_ROUNDS = 0.01, 200  # How near to its target an injected slowdown must be.
MAX_EXCESS = 0.02  # Of the runs' median ratio over that target. A larger slowdown is easier to catch.
MIN_RIGHT, MAX_FALSE, MAX_SECONDS = 18 / 20, 1 / 20, 60
# A stage is slowed by making it wider: its name, the argument of `build`, and the usual value.
WIDENED_STAGES = (("mlp", "mlp_size", 256), ("attn", "attention_size", 96))
# The slowdown, and whether a busy loop runs beside it.
CASES = {"unchanged": (1.0, False), "slower": (1.10, False), "busy": (1.25, True)}
CPU = next(device for device in find_devices("mlx") if device.id == "cpu")


def task_of(source: str, seed: int = 0) -> Task[ModuleSettings]:
    written = {"source": source, "device": "cpu", "threads": 1, "seed": seed}
    settings = ModuleSettings.model_validate(written, context={"folder": Path()})
    return Task("module", settings, "", "", Path(), {}, 1, CPU)


def time_around_a_variant_s(folder: Path) -> float:
    """What the whole command takes beside it, in a new folder: the probe, the base's job and the report."""
    whole_s = processes.run(*processes.KPROF, "run", EXAMPLE.with_name("regression.yaml"), cwd=folder).seconds
    (variant,) = Run.read((reports := folder / "reports") / INDEX).entries[0].variants
    return whole_s - Result.read(reports / str(variant.result)).duration_s


def calibrate(argument: str, usual: int, slowdown: float) -> str:
    """The width that slows the eager step that much. The two take their turns in this one process."""
    sys.path.insert(0, str(EXAMPLE.parent))
    build, device = importlib.import_module(EXAMPLE.stem).build, open_device("mlx", CPU, 1)
    settings, width = task_of(f"{EXAMPLE}:build").settings, 3 * usual // 2
    for _ in range(20):
        programs = [
            program(block, (x,), {}, settings, device) for block, x in (build(), build(**{argument: width}))
        ]
        steps = [Step(each.eager(False).step, wall_timer(device)) for each in programs]
        rounds = [[turns.take(step, skip_first=True) for step in steps] for _ in range(CALIBRATION_ROUNDS)]
        found = PairRatio.of_rounds(*turns.times_ms(list(zip(*rounds, strict=True))))
        ratio = math.exp(found.change)
        print(f"  {argument} {usual} -> {width}: {ratio:.3f}, standard error {found.error:.3f}", flush=True)
        if abs(ratio - slowdown) <= TOLERANCE and found.error <= TOLERANCE:
            return f"{argument}={width}"
        width = usual + round((width - usual) * (slowdown - 1) / max(ratio - 1, 0.03))
    sys.exit(f"no {argument} slows the step by {slowdown - 1:.0%} on this machine: is it busy?")


def run(folder: Path, arguments: str, seed: int) -> VariantMeasurement:
    source = folder / EXAMPLE.name
    source.write_text(f"{EXAMPLE.read_text()}\n\ndef variant():\n    return build({arguments})\n")
    base, own = (task_of(f"{source}:{name}", seed) for name in ("build", "variant"))
    with contextlib.redirect_stdout(io.StringIO()):
        return compare_sides(VariantTask(base, own, "kprof.kinds.replay.steps", VariantCheck()), PHASES)


@contextlib.contextmanager
def busy_loop() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            if sys.platform == "linux":
                os.sched_setaffinity(process.pid, usable_cpus()[:1])
            yield
        finally:
            process.kill()


def meets_targets(name: str, runs: int, folder: Path, around_s: float) -> bool:
    slowdown, busy = CASES[name]
    print(f"{name}: {slowdown - 1:.0%} slower" + ", with a busy loop on one core" * busy)
    widened = WIDENED_STAGES[:runs] if slowdown > 1 else ()
    injected = [(stage, calibrate(*width, slowdown)) for stage, *width in widened]
    counts, seconds, ratios = Counter[str](), [], []
    with busy_loop() if busy else contextlib.nullcontext():
        for number in range(runs):
            stage, arguments = injected[number % len(injected)] if injected else (None, "")
            start = time.perf_counter()
            eager, replay = rows = run(folder, arguments, number).phases
            seconds.append(time.perf_counter() - start)
            ratios.append(eager.ratio)
            # MLX has no breakdown of a replay, so it is eager that must name the stage.
            named = eager.stages[0].stage if eager.stages else None
            counts["same"] += eager.verdict == replay.verdict == "same"
            counts["slower"] += "slower" in (eager.verdict, replay.verdict)
            counts["eager slower"] += eager.verdict == "slower"
            counts["with its stage"] += eager.verdict == "slower" and named == stage
            said = "; ".join(f"{r.phase} {r.ratio:.3f} {r.verdict}, {r.pairs} pairs" for r in rows)
            print(f"  {number + 1:2}: {said}; stage {named}; {seconds[-1]:.0f} s", flush=True)
    took = f"median {statistics.median(seconds):.0f} s a run, at most {max(seconds):.0f} s"
    print(f"  of {runs}: {', '.join(f'{what} {count}' for what, count in counts.items())}; {took}")
    print(f"  eager's ratio: {min(ratios):.3f} to {max(ratios):.3f}, median {statistics.median(ratios):.3f}")
    if injected and statistics.median(ratios) > slowdown * (1 + MAX_EXCESS):
        print(f"  the injected slowdown was more than {slowdown - 1:.0%}, so these runs do not count")
        return False
    right = counts["eager slower" if busy else "with its stage" if injected else "same"]
    false = 0 if injected else counts["slower"]
    return right / runs >= MIN_RIGHT and false / runs <= MAX_FALSE and max(seconds) + around_s < MAX_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--case", action="append", choices=CASES, help="by default, all")
    options = parser.parse_args()
    print(f"{this_host().chip}, {this_host().threads} cores")
    with tempfile.TemporaryDirectory() as scratch:
        around_s = time_around_a_variant_s(folder := Path(scratch))
        print(f"`kprof run` adds {around_s:.0f} s to each run below")
        # Hundreds of processes start, and none should compile its imports again.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        missed = [c for c in options.case or CASES if not meets_targets(c, options.runs, folder, around_s)]
    print(
        f"targets: {MIN_RIGHT:.0%} right, at most {MAX_FALSE:.0%} falsely slower, under {MAX_SECONDS} s a run"
    )
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
