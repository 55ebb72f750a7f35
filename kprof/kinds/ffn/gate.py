"""Times the gate's matmul on ggml beside the same weights in float32, on CPU BLAS and on an accelerator."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from kprof.backends.float32_matmul import Float32Matmul, best_accelerator, blas
from kprof.backends.ggml import GgmlDevice, filled_matrix
from kprof.errors import first_line
from kprof.kinds.ffn.blocks import FeedForward
from kprof.kinds.ffn.correctness import TOLERANCE, by_expert, dequantise, relative_error
from kprof.kinds.ffn.facts import GATE_ACCELERATOR, GATE_BLAS, GATE_GGML, GateFacts, GateRun
from kprof.kinds.ffn.graphs import FfnGraph, StageKernel
from kprof.measure.device import Workload
from kprof.measure.sampler import Budget, Case, after_calling, sample, wall_timer
from kprof.records.timing import Timing

_MAX_LAYERS = 8
_MAX_BYTES = 2**30  # Of float32 weights, unless one layer has more.
_EVICTION_BYTES = 256 * 2**20  # At least; beyond a GPU's cache too.
_TICK_S = 0.012  # The kernel adds up other threads' CPU time only so often.


def compare_gates(
    graph: FfnGraph, model: FeedForward, device: GgmlDevice, budget: Budget, threads: int
) -> tuple[GateFacts, list[Timing]]:
    """Samples are per layer. Each starts with the weights out of the cache, as they are in a real step."""
    kernels = _gates(graph, min(_MAX_BYTES, device.free_bytes() // 4))
    first, free_bytes = kernels[0].stage, device.free_bytes()
    scratch = filled_matrix(min(max(_EVICTION_BYTES, 4 * (device.info.cache_bytes or 0)), free_bytes // 4))
    ggml = graph.runtime.matvec(scratch), [kernel.run for kernel in kernels]
    ready: dict[str, tuple[Workload, Sequence[Workload]]] = {GATE_GGML: ggml}
    runs = [GateRun(phase=GATE_GGML, name="ggml")]
    layers = list(map(_Float32Gate, kernels)) if _float_bytes(kernels[0]) <= free_bytes // 3 else []
    for phase, find in ((GATE_BLAS, blas), (GATE_ACCELERATOR, best_accelerator)):
        run = GateRun(phase=phase, name="CPU BLAS" if phase == GATE_BLAS else "accelerator")
        runs.append(run)
        try:
            if isinstance(matmul := find(), str):
                run.reason = matmul
            elif not layers:
                run.reason = "one layer in float32 takes more than a third of the free memory"
            else:
                run.name = matmul.name
                calls, run.error = _checked(matmul, layers)
                if run.error is None or run.error > TOLERANCE:
                    run.reason = "its result is wrong: it differs from ggml's, which was checked"
                else:
                    ready[phase] = matmul.linear(scratch[:1], [(slice(None), scratch)]), calls
        except (ImportError, OSError, RuntimeError, MemoryError) as error:  # The other timings stay valid.
            run.reason = f"it could not run ({type(error).__name__}: {first_line(error)})"

    # The library that is about to be timed does the evicting, which also wakes its threads.
    sleep = partial(let_threads_sleep, threads)
    cases = [
        Case(phase, partial(_run_all, calls), partial(after_calling, sleep, evict), len(kernels))
        for phase, (evict, calls) in ready.items()
    ]
    timings = sample(cases, wall_timer(device), budget)
    for run in (run for run in runs if not run.reason):
        sizes = [kernel.stage.bytes if run.phase == GATE_GGML else _float_bytes(kernel) for kernel in kernels]
        run.bytes = sum(sizes) // len(kernels)
        if run.phase != GATE_ACCELERATOR:  # A timing's counts are compared with the CPU's ceilings.
            timings[run.phase].bytes = run.bytes
            timings[run.phase].flops = sum(kernel.stage.flops or 0 for kernel in kernels) // len(kernels)
    facts = GateFacts(
        block=first.block,
        part=first.part,
        layers=[kernel.stage.layer for kernel in kernels],
        model_layers=sum(block.kind == first.block for block in model.blocks),
        runs=runs,
    )
    return facts, list(timings.values())


def let_threads_sleep(threads: int) -> None:
    """A library's threads spin for a while after its work, and would take the cores from the next one's."""
    for _ in range(50 if threads > 1 else 0):
        before = time.process_time()
        time.sleep(_TICK_S)
        if time.process_time() - before < _TICK_S / 10:
            return


class _Float32Gate:
    """One gate in float32: only the experts in use, with the inputs ordered by expert."""

    def __init__(self, kernel: StageKernel) -> None:
        weights, inputs, output_rows = zip(*by_expert(kernel), strict=True)
        bounds = itertools.pairwise([0, *itertools.accumulate(map(len, inputs))])
        self.inputs = np.concatenate(inputs)
        self.parts = [(slice(*rows), dequantise(kernel, w)) for rows, w in zip(bounds, weights, strict=True)]
        kernel.run()
        self.expected = kernel.output.reshape(-1, kernel.output.shape[-1])[np.concatenate(output_rows)]


def _gates(graph: FfnGraph, max_bytes: int) -> list[StageKernel]:
    """The first matmul of the kind of block that reads most, in layers spread over the graph."""
    read: Counter[str] = Counter()
    firsts: dict[tuple[str, int], StageKernel] = {}
    for kernel in graph.kernels:
        read[kernel.stage.block] += kernel.stage.weight_bytes
        firsts.setdefault((kernel.stage.block, kernel.stage.layer), kernel)
    kernels = [kernel for (block, _), kernel in firsts.items() if block == read.most_common(1)[0][0]]
    count = max(1, min(len(kernels), _MAX_LAYERS, max_bytes // max(map(_float_bytes, kernels))))
    return [kernels[(2 * index + 1) * len(kernels) // (2 * count)] for index in range(count)]


def _float_bytes(kernel: StageKernel) -> int:
    return 4 * math.prod(kernel.stage.shape[-2:]) * (kernel.stage.experts_read or 1)


def _checked(
    matmul: Float32Matmul, layers: Sequence[_Float32Gate]
) -> tuple[Sequence[Workload], float | None]:
    """With the largest error, or None if a result is not finite."""
    calls = [matmul.linear(layer.inputs, layer.parts) for layer in layers]
    errors = [relative_error(call(), layer.expected) for call, layer in zip(calls, layers, strict=True)]
    return calls, max(errors) if all(map(math.isfinite, errors)) else None


def _run_all(calls: Sequence[Workload]) -> None:
    for call in calls:
        call()
