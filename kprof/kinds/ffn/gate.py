"""Times the gate's matmul on ggml beside the same weights in float32, on CPU BLAS and on an accelerator."""

import contextlib
import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from kprof.backends.dense import Array, Dense, best_accelerator, blas
from kprof.backends.ggml import GgmlDevice, filled_matrix
from kprof.backends.libggml import Session
from kprof.kinds.ffn.blocks import FeedForward
from kprof.kinds.ffn.correctness import TOLERANCE, by_expert, dequantise, relative_error
from kprof.kinds.ffn.facts import GATE_ACCELERATOR, GATE_BLAS, GATE_GGML, GateFacts, GateRun
from kprof.kinds.ffn.graphs import Step, Walk
from kprof.measure.device import Work
from kprof.measure.sampler import Budget, Case, sample, wall_timer
from kprof.records.timing import Timing

_MOST_LAYERS = 8
_MOST_BYTES = 2**30  # Of float32 weights, unless one layer has more.
_EVICTION_BYTES = 256 * 2**20  # At least; beyond a GPU's cache too.
_TICK_S = 0.012  # The kernel adds up other threads' CPU time only so often.


def compare_gates(
    walk: Walk, model: FeedForward, session: Session, device: GgmlDevice, budget: Budget, threads: int
) -> tuple[GateFacts, list[Timing]]:
    """Samples are per layer. Each starts with the weights out of the cache, as they are in a real step."""
    steps = _gates(walk, min(_MOST_BYTES, device.free_bytes() // 4))
    first, free_bytes = steps[0].stage, device.free_bytes()
    large = filled_matrix(min(max(_EVICTION_BYTES, 4 * (device.info.cache_bytes or 0)), free_bytes // 4))
    ggml = session.reader(large), [step.run for step in steps]
    ready: dict[str, tuple[Work, Sequence[Work]]] = {GATE_GGML: ggml}
    runs = [GateRun(phase=GATE_GGML, name="ggml")]
    layers = [_Layer(step) for step in steps] if _float_bytes(steps[0]) <= free_bytes // 3 else []
    for phase, find in ((GATE_BLAS, blas), (GATE_ACCELERATOR, best_accelerator)):
        run = GateRun(phase=phase, name="CPU BLAS" if phase == GATE_BLAS else "accelerator")
        runs.append(run)
        try:
            if isinstance(dense := find(), str):
                run.reason = dense
            elif not layers:
                run.reason = "one layer in float32 takes more than a third of the free memory"
            else:
                run.name = dense.name
                calls, run.error = _checked(dense, layers)
                if run.error is None or run.error > TOLERANCE:
                    run.reason = "its result is wrong: it differs from ggml's, which was checked"
                else:
                    ready[phase] = dense.linear(large[:1], [(slice(None), large)]), calls
        except (ImportError, OSError, RuntimeError, MemoryError) as error:  # The rest of the job holds.
            run.reason = f"it could not run ({type(error).__name__}: {str(error).partition(chr(10))[0]})"

    cases = [
        Case(phase, partial(_in_turn, calls), partial(_cold, evict, threads), len(steps))
        for phase, (evict, calls) in ready.items()
    ]
    timings = sample(cases, wall_timer(device), budget)
    for run in (run for run in runs if not run.reason):
        sizes = [step.stage.bytes if run.phase == GATE_GGML else _float_bytes(step) for step in steps]
        run.bytes = sum(sizes) // len(steps)
        if run.phase != GATE_ACCELERATOR:  # A timing's counts are set against the CPU's ceilings.
            timings[run.phase].bytes = run.bytes
            timings[run.phase].flops = sum(step.stage.flops or 0 for step in steps) // len(steps)
    facts = GateFacts(
        block=first.block,
        part=first.part,
        layers=[step.stage.layer for step in steps],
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


class _Layer:
    """One gate in float32: only the experts in use, with the inputs ordered by expert."""

    def __init__(self, step: Step) -> None:
        weights, inputs, places = zip(*by_expert(step), strict=True)
        bounds = itertools.pairwise([0, *itertools.accumulate(map(len, inputs))])
        self.inputs = np.concatenate(inputs)
        self.parts = [(slice(*rows), dequantise(step, w)) for rows, w in zip(bounds, weights, strict=True)]
        step.run()
        self.expected = step.output.reshape(-1, step.output.shape[-1])[np.concatenate(places)]


def _gates(walk: Walk, most_bytes: int) -> list[Step]:
    """The first matmul of the kind of block that reads most, in layers spread over the walk."""
    read: Counter[str] = Counter()
    firsts: dict[tuple[str, int], Step] = {}
    for step in walk.steps:
        read[step.stage.block] += step.stage.weight_bytes
        firsts.setdefault((step.stage.block, step.stage.layer), step)
    steps = [step for (block, _), step in firsts.items() if block == read.most_common(1)[0][0]]
    count = max(1, min(len(steps), _MOST_LAYERS, most_bytes // max(map(_float_bytes, steps))))
    return [steps[(2 * index + 1) * len(steps) // (2 * count)] for index in range(count)]


def _float_bytes(step: Step) -> int:
    return 4 * math.prod(step.stage.shape[-2:]) * (step.stage.experts_read or 1)


def _checked(dense: Dense, layers: Sequence[_Layer]) -> tuple[list[Callable[[], Array]], float | None]:
    """With the largest error, or None if a result is not finite."""
    calls = [dense.linear(layer.inputs, layer.parts) for layer in layers]
    errors = [relative_error(call(), layer.expected) for call, layer in zip(calls, layers, strict=True)]
    return calls, max(errors) if all(map(math.isfinite, errors)) else None


def _in_turn(calls: Sequence[Work]) -> None:
    for call in calls:
        call()


@contextlib.contextmanager
def _cold(evict: Work, threads: int) -> Iterator[None]:
    """The library that is about to be timed does the evicting, which also wakes its threads."""
    let_threads_sleep(threads)
    evict()
    yield
