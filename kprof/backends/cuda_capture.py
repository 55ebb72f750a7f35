"""Captures a step as a CUDA graph, on an NVIDIA or AMD GPU."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch

from kprof.measure.device import Workload
from kprof.measure.sampler import Case

_WARM_RUNS = 3


def capture(
    step: Case, watching: Callable[[], AbstractContextManager[object]] = nullcontext
) -> tuple[Workload, float]:
    """What replays it, and the milliseconds of the capture. `watching` is around that, and no warm run."""
    # Libraries choose kernels and allocate workspaces on first use, which a capture must not see.
    stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(_WARM_RUNS):
            with step.around():
                step.run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with step.around(), watching():
        start = time.perf_counter()
        # When a capture fails, `graph` does not switch the stream back. The outer context does.
        with torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream):
            output = step.run()
        torch.cuda.synchronize()
        capture_ms = (time.perf_counter() - start) * 1e3

    def replay() -> object:
        graph.replay()
        return output

    return replay, capture_ms
