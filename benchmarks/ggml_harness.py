"""What kprof's harness adds to a bare loop, written in C, over `ggml_backend_graph_compute`.

Both run the same graphs on the same mapped weights, in short turns of random order: all layers as one
graph (total), and a graph for each stage. A second bare loop is the control. It needs a C compiler.
"""

import argparse
import ctypes
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np

from kprof.backends import cpu, libggml
from kprof.backends.ggml import GgmlDevice
from kprof.kinds.ffn.blocks import read_gguf
from kprof.kinds.ffn.graphs import FfnGraph
from kprof.kinds.ffn.run import time_graph
from kprof.kinds.ffn.settings import DEFAULT_TYPES
from kprof.measure.sampler import Budget
from kprof.plan.host import this_host
from kprof.records.stats import paired_ratio
from kprof.report.formatting import change, duration

MAX_OVERHEAD = 0.03
SAMPLES = 3  # In a turn, after one that is not counted.
# Layers, hidden size, width and tokens. The last reads as much as the default config's job does at one token.
CASES = ((6, 2048, 4096, 1), (3, 2048, 4096, 6), (4, 1024, 4096, 1))
CHECKED_PAIRS = (("kprof total", "bare total"), ("kprof stages", "bare stages"))
# The noise, and ggml's own cost of starting a graph for each stage.
REFERENCE_PAIRS = (("control", "bare total"), ("bare stages", "bare total"))
BARE = """
#include <time.h>
void bare(int (*compute)(void *, void *), void *backend, void **graphs, int stages, double *ms, int count) {
    struct timespec start, end;
    for (int i = 0; i < count; i++) {
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (int j = 0; j < stages; j++) compute(backend, graphs[j]);
        clock_gettime(CLOCK_MONOTONIC, &end);
        ms[i] = (end.tv_sec - start.tv_sec) * 1e3 + (end.tv_nsec - start.tv_nsec) / 1e6;
    }
}
"""


def build_loop(folder: Path) -> Callable[..., None]:
    command = [
        os.environ.get("CC", "cc"),
        "-O2",
        "-shared",
        "-fPIC",
        "-x",
        "c",
        "-",
        "-o",
        folder / "bare.so",
    ]
    subprocess.run(command, input=BARE, text=True, check=True)
    loop = ctypes.CDLL(str(folder / "bare.so")).bare
    loop.restype, loop.argtypes = None, [*[ctypes.c_void_p] * 3, ctypes.c_int, ctypes.c_void_p, ctypes.c_int]
    return loop


def write_model(path: Path, layers: int, hidden: int, width: int) -> None:
    draw, writer = np.random.default_rng(0), gguf.GGUFWriter(path, "llama")
    for part, name in DEFAULT_TYPES.items():
        count, length = (hidden, width) if part == "down" else (width, hidden)
        rows = libggml.load().quantise(draw.standard_normal((64, length)) / length**0.5, name)
        for layer in range(layers):
            weights = rows[draw.integers(len(rows), size=count)]
            writer.add_tensor(
                f"blk.{layer}.ffn_{part}.weight", weights, raw_dtype=gguf.GGMLQuantizationType[name]
            )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def measure(graph: FfnGraph, device: GgmlDevice, loop: Callable[..., None], seconds: float) -> bool:
    times: defaultdict[str, list[float]] = defaultdict(list)
    calls = {"bare total": [graph.run], "control": [graph.run], "bare stages": [s.run for s in graph.kernels]}
    turns, end = [*calls, "kprof"], time.perf_counter() + seconds
    while time.perf_counter() < end:
        random.shuffle(turns)
        for turn in turns:
            if turn == "kprof":
                budget = Budget(samples=SAMPLES, warmup=1, seed=len(times["kprof total"]))
                timing, spans = time_graph(graph, device, budget)
                times["kprof total"].append(statistics.median(timing.samples_ms))
                passes = zip(*(span.samples_ms for span in spans if span.part), strict=True)
                times["kprof stages"].append(statistics.median(map(sum, passes)))
            else:
                ms = (ctypes.c_double * (1 + SAMPLES))()
                graphs = (ctypes.c_void_p * len(calls[turn]))(*(call.args[1] for call in calls[turn]))
                loop(graph.run.func, graph.run.args[0], graphs, len(graphs), ms, len(ms))
                times[turn].append(statistics.median(ms[1:]))
    print(f"  bare total: {duration(statistics.median(times['bare total']))}, {len(times['control'])} rounds")
    ratios = {(a, b): paired_ratio(times[a], times[b]) for a, b in (*CHECKED_PAIRS, *REFERENCE_PAIRS)}
    for (a, b), ratio in ratios.items():
        print(f"  {a} / {b}: {change(ratio)}")
    own = [ratios[pair] for pair in CHECKED_PAIRS]
    met = all(ratio.high and ratio.high - 1 < MAX_OVERHEAD for ratio in own)
    missed = any(ratio.low and ratio.low - 1 > MAX_OVERHEAD for ratio in own)
    print(f"  {'met' if met else 'MISSED' if missed else 'UNCLEAR: raise --seconds'}")
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=28, help="for the longest case")
    parser.add_argument("--threads", type=int, default=this_host().threads)
    options, library, met = parser.parse_args(), libggml.load(), []
    print(f"ggml {library.build.version}, {options.threads} threads on {this_host().chip}")
    with tempfile.TemporaryDirectory() as scratch:
        loop = build_loop(Path(scratch))
        for number, (layers, hidden, width, tokens) in enumerate(CASES):
            print(f"layers={layers}, hidden={hidden}, width={width}, tokens={tokens}")
            write_model(path := Path(scratch, f"{number}.gguf"), layers, hidden, width)
            with libggml.GgmlRuntime(library, options.threads) as runtime:
                graph = FfnGraph(runtime, read_gguf("model", [path]).blocks, tokens, "silu")
                seconds = options.seconds * (layers * tokens / 18) ** 0.5
                met.append(measure(graph, GgmlDevice(cpu.info(), runtime), loop, seconds))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
