"""Profiles work on this machine's GPU with torch.profiler, and reads the result like any other trace."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from kprof.errors import KprofError
from kprof.measure.labels import Labeller, announce, listening
from kprof.measure.signposts import CallSite, Signposts
from kprof.measure.sinks import listener_for
from kprof.traces.formats import read_trace
from kprof.traces.signpost_names import EAGER_SECTION
from kprof.traces.trace import Trace


def profile_on_gpu(work: Callable[[], object]) -> Trace:
    """Runs it once. Call this after all timing: the profiler's hooks slow every later launch."""
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profiler:
        work()
        torch.cuda.synchronize()
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(f"{folder}/trace.json")
        trace = read_trace(Path(folder, "trace.json"))
    if trace.host_only:
        raise KprofError("the trace holds no GPU kernel")
    return trace


@contextmanager
def eager_section(sites: Sequence[CallSite], labeller: Labeller) -> Iterator[None]:
    """Within a profile: one run of the `eager` phase, whose kernels get these sites' labels."""
    listener = listener_for("torch.profiler", labeller)
    with Signposts(sites, announce).installed(), listening(listener), listener.section(EAGER_SECTION):
        yield
