"""kprof on llama.cpp against `llama-bench` of the same build: rates, the parts and the cost of timing them.

One test of llama-bench joins each round of a real job's samples, and each ratio is taken within a round.
llama-bench must be on PATH. The argument is a folder with these files, which llama.cpp's own tools make:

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
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from kprof.backends.llama_cpp import LlamaDevice, describe_build, devices, open_device
from kprof.kinds.llm.llama_cpp import run
from kprof.kinds.llm.settings import LlmSettings
from kprof.measure.breakdown import coverage
from kprof.measure.sampler import MAX_SAMPLES, Case, sample
from kprof.records.stats import paired_ratio
from kprof.records.timing import Timing
from kprof.report.formatting import change

CONTEXTS = {"smollm2-Q4_K_M.gguf": 64, "smollm2-Q8_0.gguf": 64, "granite-Q8_0.gguf": 16}
RATE_TOLERANCE, PARTS_TOLERANCE, MAX_COST = 0.03, 0.05, 0.03
STEPS, WARMUP = 4, 2


@contextlib.contextmanager
def llama_bench(path: Path, threads: int, phase: str, context: int) -> Iterator[Callable[[], float]]:
    """Gives a step's milliseconds in its next test. It is paused between tests, where it times nothing."""
    # Its cache grows, so it starts below kprof's depth.
    prompt, steps, depth = (context, 0, 0) if phase == "prefill" else (0, STEPS, context - STEPS // 2)
    tests = [",".join([str(count)] * (MAX_SAMPLES + WARMUP)) if count else "0" for count in (prompt, steps)]
    options = {"-m": path, "-t": threads, "-p": tests[0], "-n": tests[1], "-d": depth, "-r": 1, "-o": "jsonl"}
    options["-fa"] = 1  # Some builds of llama-bench leave it off, where llama.cpp itself turns it on.
    command = ["llama-bench", *(str(word) for option in options.items() for word in option)]

    def next_test_ms() -> float:
        process.send_signal(signal.SIGCONT)
        line = process.stdout.readline() or sys.exit("llama-bench ended early")
        process.send_signal(signal.SIGSTOP)
        return json.loads(line)["samples_ns"][0] / 1e6 / (steps or 1)

    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield next_test_ms
        finally:
            process.kill()


def compare(path: Path, context: int, device: LlamaDevice, seconds: float) -> bool:
    written = {"model": str(path), "backend": "llama.cpp", "context": context, "flash_attention": True}
    written |= {"max_seconds": seconds, "warmup": WARMUP, "samples": MAX_SAMPLES}
    settings = LlmSettings.model_validate(written, context={"folder": Path.cwd()})
    their_ms: dict[str, list[float]] = {"prefill": [], "decode": []}

    def sample_in_turns(cases: list[Case], *others: Any, **options: Any) -> dict[str, Timing]:
        phase = cases[0].name
        with llama_bench(path, device.threads, phase, context) as next_test_ms:
            theirs = Case("llama-bench", lambda: their_ms[phase].append(next_test_ms()))
            return sample([*cases, theirs], *others, **options)

    with mock.patch.object(run, "sample", sample_in_turns), contextlib.redirect_stdout(io.StringIO()):
        found = run.measure([path], settings, device)
    print(f"{path.name}, context {context}")
    met = []
    for timing in found.timings:
        theirs = their_ms[timing.phase][WARMUP:]
        rate, cost = paired_ratio(theirs, timing.samples_ms), timing.instrumented_ratio()
        parts = coverage([span for span in found.spans if span.phase == timing.phase])
        close = abs(rate.median - 1) <= RATE_TOLERANCE and abs(parts - 1) <= PARTS_TOLERANCE
        met.append(close and cost.median - 1 <= MAX_COST)
        ours, peer = (timing.tokens * 1e3 / statistics.median(ms) for ms in (timing.samples_ms, theirs))
        print(
            f"  {timing.phase}: {ours:.1f} tokens/s against {peer:.1f}; {len(theirs)} rounds: {change(rate)}"
        )
        print(f"    the parts add up to {parts:.1%}; the breakdown costs {change(cost)}")
        print(f"    {'met' if met[-1] else 'MISSED'}", flush=True)
    return all(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=35, help="for each phase of each model")
    options = parser.parse_args()
    device = open_device(devices()[0], options.threads)
    print(f"{describe_build()} on {device.info.name}, threads: {options.threads}")
    met = [compare(options.folder / name, n, device, options.seconds) for name, n in CONTEXTS.items()]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
