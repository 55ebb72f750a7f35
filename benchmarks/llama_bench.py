"""kprof on llama.cpp against `llama-bench` of the same build: rates, the parts and the cost of timing them.

The two take turns, and each ratio is taken within a round. llama-bench must be on PATH. The argument is a
folder with these files, which llama.cpp's own tools make:

    smol=$(hf download -q HuggingFaceTB/SmolLM2-135M-Instruct --exclude 'onnx/*' \\
        --revision 12fd25f77366fa6b3b4b768ec3050bf629380bac)
    granite=$(hf download -q ibm-granite/granite-3.1-1b-a400m-instruct \\
        --revision 0da7a48b0276d500ce5922fd2b33944091fc6c09)
    python convert_hf_to_gguf.py "$smol" --outtype f16 --outfile smollm2-F16.gguf
    llama-quantize smollm2-F16.gguf smollm2-Q4_K_M.gguf Q4_K_M
    llama-quantize smollm2-F16.gguf smollm2-Q8_0.gguf Q8_0
    python convert_hf_to_gguf.py "$granite" --outtype q8_0 --outfile granite-Q8_0.gguf
"""

import argparse
import contextlib
import io
import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from kprof.backends.llama_cpp import LlamaDevice, describe_build, devices, open_device
from kprof.kinds.llm.llama_cpp.run import measure
from kprof.kinds.llm.settings import LlmSettings
from kprof.measure.breakdown import coverage
from kprof.records.stats import estimate, paired_ratio
from kprof.report.formatting import change

CONTEXTS = {"smollm2-Q4_K_M.gguf": 64, "smollm2-Q8_0.gguf": 64, "granite-Q8_0.gguf": 16}
RATE_TOLERANCE, PARTS_TOLERANCE, MOST_COST = 0.03, 0.05, 0.03
STEPS = 8


def llama_bench_ms(path: Path, threads: int, prompt: int, steps: int, depth: int) -> float:
    options = {"-m": path, "-t": threads, "-p": prompt, "-n": steps, "-d": depth, "-r": 5, "-o": "json"}
    command = ["llama-bench", *(str(word) for option in options.items() for word in option)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return statistics.median(json.loads(done.stdout)[0]["samples_ns"]) / 1e6 / (steps or 1)


def compare(path: Path, context: int, device: LlamaDevice, seconds: float) -> bool:
    written = {
        "model": str(path),
        "backend": "llama.cpp",
        "context": context,
        "max_seconds": 0.6,
        "warmup": 1,
    }
    settings = LlmSettings.model_validate(written, context={"folder": Path.cwd()})
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    end = time.monotonic() + seconds
    while time.monotonic() < end or len(found["decode"]["ours"]) < 3:
        # Each of its phases is next to kprof's. Its cache grows, so it starts below kprof's depth.
        found["prefill"]["theirs"].append(llama_bench_ms(path, device.threads, context, 0, 0))
        with contextlib.redirect_stdout(io.StringIO()):
            ours = measure([path], settings, device)
        found["decode"]["theirs"].append(llama_bench_ms(path, device.threads, 0, STEPS, context - STEPS // 2))
        for timing in ours.timings:
            phase = found[timing.phase]
            phase["ours"].append(statistics.median(timing.samples_ms))
            phase["parts"].append(coverage([span for span in ours.spans if span.phase == timing.phase]))
            phase["plain"] += timing.samples_ms
            phase["instrumented"] += timing.instrumented_ms

    print(f"{path.name}, context {context}, {len(found['decode']['ours'])} rounds")
    met = []
    for name, tokens in (("prefill", context), ("decode", 1)):
        phase = found[name]
        rate, parts = paired_ratio(phase["theirs"], phase["ours"]), estimate(phase["parts"])
        cost = paired_ratio(phase["instrumented"], phase["plain"])
        close = abs(rate.median - 1) <= RATE_TOLERANCE and abs(parts.median - 1) <= PARTS_TOLERANCE
        met.append(close and cost.median - 1 <= MOST_COST)
        kprof, theirs = (tokens * 1e3 / statistics.median(phase[who]) for who in ("ours", "theirs"))
        print(f"  {name}: {kprof:.1f} tokens/s against {theirs:.1f}; within rounds {change(rate)}")
        print(f"    parts against the step {change(parts)}; the breakdown costs {change(cost)}")
        print(f"    {'met' if met[-1] else 'MISSED'}", flush=True)
    return all(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=50, help="for each model")
    options = parser.parse_args()
    device = open_device(devices()[0], options.threads)
    print(f"{describe_build()} on {device.info.name}, threads: {options.threads}")
    met = [compare(options.folder / name, n, device, options.seconds) for name, n in CONTEXTS.items()]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
