"""`kprof profile` against a bare script that takes as many samples. With `try`, a check of `--try`."""

import csv
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import yaml
from processes import KPROF, run

from kprof.records.run import Run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_LINES, MAX_RATIO, MIN_GAIN, PAIRS = 30, 1.5, 1.2, 3
# It has kprof's threads, type, warm-up and samples. It reads no tokenizer, and takes no instrumented step.
BARE = """
import sys, time, torch, transformers
threads, prefills, decodes = map(int, sys.argv[2:])
torch.set_num_threads(threads)
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype="auto")
tokens, times = torch.randint(1000, (1, 128)), []
with torch.inference_mode():
    for _ in range(prefills):
        start = time.perf_counter()
        cache = model(tokens, logits_to_keep=1).past_key_values
        times.append(time.perf_counter() - start)
    for _ in range(decodes):
        start = time.perf_counter()
        model(tokens[:, :1], past_key_values=cache).logits.argmax()
        times.append(time.perf_counter() - start)
        cache.crop(-1)
"""


def kprof(folder: Path, *arguments: str) -> tuple[float, str]:
    folder.mkdir(exist_ok=True)
    done = run(*KPROF, *arguments, cwd=folder)
    return done.seconds, done.stderr + done.stdout


def against_bare(folder: Path) -> tuple[float, int]:
    """The ratio of their times, and kprof's lines."""
    seconds, output = kprof(folder, "profile", MODEL)
    [result] = (json.loads(path.read_text()) for path in folder.glob("reports/results/*.json"))
    steps = [timing["warmup"] + len(timing["samples_ms"]) for timing in result["timings"]]
    bare_s = run(sys.executable, "-c", BARE, MODEL, result["threads"], *steps).seconds
    lines = len(output.splitlines())
    print(
        f"kprof {seconds:.1f} s in {lines} lines, bare {bare_s:.1f} s, steps {steps}: {seconds / bare_s:.2f}"
    )
    return seconds / bare_s, lines


def first_answer(scratch: Path) -> bool:
    os.environ["KPROF_CACHE"] = str(scratch / "cache")
    run(sys.executable, "-c", BARE, MODEL, 1, 1, 1)  # It downloads the model, and fills the page cache.
    print("The first call on a machine, which also measures its ceilings. It is outside the target:")
    _, first_lines = against_bare(scratch / "first")
    print("In a new folder:")
    ratios, lines = zip(*(against_bare(scratch / str(number)) for number in range(PAIRS)), strict=True)
    print(f"median {statistics.median(ratios):.2f}")
    print(f"A second call: {kprof(scratch / '0', 'profile', MODEL)[0]:.1f} s")
    return statistics.median(ratios) <= MAX_RATIO and max(first_lines, *lines) <= MAX_LINES


def borne_out(scratch: Path) -> bool:
    seconds, output = kprof(scratch / "try", "profile", MODEL, "--try")
    print(f"{output}That took {seconds:.0f} s, in {len(output.splitlines())} lines.")
    [entry] = Run.read(scratch / "try/reports/run.json").entries
    gains = {
        each.name: 1 / each.phase("decode").ratio for each in entry.variants if each.recommended("decode")
    }
    if not gains:
        return False
    best = max((each for each in entry.variants if each.name in gains), key=lambda each: gains[each.name])
    plain = {"kind": "llm", "model": MODEL, "repeats": 5, "max_seconds": 3, "breakdown": []}
    experiments = [{"name": "base", **plain}, {"name": "best", **plain, **best.changes}]
    (scratch / "kprof.yaml").write_text(yaml.safe_dump({"experiments": experiments}))
    kprof(scratch, "run")
    with (scratch / "reports/tables/timings.csv").open(newline="") as file:
        ms = {
            row["experiment"]: float(row["median_ms"])
            for row in csv.DictReader(file)
            if row["phase"] == "decode"
        }
    apart = ms["base"] / ms["best"]
    print(f"{best.name}: {gains[best.name]:.2f} times as fast in turns, and {apart:.2f} in a separate run")
    return min(gains[best.name], apart) >= MIN_GAIN and len(output.splitlines()) <= MAX_LINES


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not (borne_out if sys.argv[1:] == ["try"] else first_answer)(Path(folder)))
