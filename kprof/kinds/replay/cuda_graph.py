"""Replay as a CUDA graph. Its kernels are named and timed by torch's profiler, apart from the timed runs."""

import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch

from kprof.errors import KprofError
from kprof.kinds.replay.facts import REPLAY
from kprof.kinds.replay.labelled import spans_by_label
from kprof.kinds.replay.program import Parts
from kprof.kinds.replay.torch_phases import Eager, counted
from kprof.measure.breakdown import typical_ms
from kprof.measure.labels import OUTSIDE, Label, announce, listening
from kprof.measure.sampler import Case
from kprof.measure.signposts import Signposts
from kprof.measure.sinks import listener_for
from kprof.records.ops import Op
from kprof.records.timeline import Slice
from kprof.records.timing import Timing
from kprof.traces.formats import read_trace
from kprof.traces.trace import EAGER_SECTION, TRACE_SECTION, Trace
from kprof.traces.transfer import first_difference

_PROFILED_REPLAYS = 5
_WARM_RUNS = 3


class CudaGraph:
    def __init__(self, step: Case, eager: Eager | None, signposts: bool) -> None:
        # Libraries choose kernels and allocate workspaces on first use, which a capture must not see.
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_RUNS):
                with step.around():
                    step.run()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with step.around():
            start = time.perf_counter()
            # When a capture fails, `graph` does not switch the stream back. The outer context does.
            with torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream):
                output = step.run()
            torch.cuda.synchronize()
            self.capture_ms = (time.perf_counter() - start) * 1e3

        def run() -> object:
            graph.replay()
            return output

        self.step, self._eager, self._signposts = replace(step, name=REPLAY, run=run), eager, signposts
        self.cases: list[Case] = []
        self.op_count: int | None = None
        self.unlabelled: str | None = None

    def parts(self, timings: Mapping[str, Timing]) -> Parts:
        """Profiles only now: the profiler leaves hooks in the driver that slow every later launch."""
        if self._eager:
            counted(timings[REPLAY], self._eager.ops)
        try:
            parts, self.unlabelled = kernel_parts(
                self._profile(), labelled=bool(self._eager and self._signposts)
            )
        except (KprofError, RuntimeError) as error:
            self.unlabelled = f"torch's profiler gave no kernels ({error})"
            return Parts()
        self.op_count = len(parts.ops)
        if self._eager and parts.spans:
            timings[REPLAY].method = "ops"
            self._eager.with_counts(parts.spans)
        return parts

    def _profile(self) -> Trace:
        activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
        with torch.profiler.profile(activities=activities) as profiler:
            if (eager := self._eager) and eager.sites is not None:
                listener = listener_for("torch.profiler", eager.labeller)
                signposts = Signposts(eager.sites, announce)
                with (
                    eager.step.around(),
                    signposts.installed(),
                    listening(listener),
                    listener.section(EAGER_SECTION),
                ):
                    eager.step.run()
            for _ in range(_PROFILED_REPLAYS):
                with self.step.around(), torch.profiler.record_function(TRACE_SECTION):
                    self.step.run()
            torch.cuda.synchronize()
        with tempfile.TemporaryDirectory() as folder:
            profiler.export_chrome_trace(f"{folder}/trace.json")
            return read_trace(Path(folder, "trace.json"))


def kernel_parts(trace: Trace, labelled: bool) -> tuple[Parts, str | None]:
    """The replays' kernels. The second value says why they have no labels, if they should have."""
    kernels = [op for op, what in enumerate(trace.what) if what.role == "device"]
    eager = [op for op in kernels if trace.place[op].section == EAGER_SECTION and trace.what[op].identity]
    # By launch, not by section: `replay` first sets the random state, with kernels outside the graph.
    launches: dict[str, list[int]] = {}
    for op in kernels:
        if trace.place[op].section == TRACE_SECTION and (launch := trace.place[op].launch):
            launches.setdefault(launch, []).append(op)
    if not launches:
        raise KprofError("none of them belongs to the graph")

    def identities(ops: list[int]) -> list[str]:
        return [trace.what[op].identity for op in ops]

    # The profiler can lose records, and kernels on parallel branches can change places.
    fullest = max(launches.values(), key=len)
    runs = [ops for ops in launches.values() if identities(ops) == identities(fullest)]
    samples_ms = [[trace.duration_us[op] / 1e3 for op in same] for same in zip(*runs, strict=True)]
    comparable = [op for op in fullest if trace.what[op].identity]
    difference = first_difference(identities(eager), identities(comparable)) if labelled else None
    origins = dict(zip(comparable, eager, strict=True)) if labelled and not difference else {}
    parts, labels = Parts(), []
    for position, (op, time_ms) in enumerate(zip(fullest, typical_ms(samples_ms), strict=True), 1):
        origin = origins.get(op, op)
        what = trace.what[origin]
        row = Op(
            phase=REPLAY,
            position=position,
            op=what.op,
            time_ms=time_ms,
            kernel=what.kernel,
            grid=what.grid,
            evidence="measured",
        )
        if origins:
            labels.append(Label(*(text or OUTSIDE for text in trace.label[origin])))
            row.stage, row.layer_kind = labels[-1]
        parts.ops.append(row)
    parts.timeline = _timeline(trace, fullest, parts.ops)
    parts.spans = spans_by_label(labels, samples_ms) if origins else []
    return parts, difference


def _timeline(trace: Trace, run: list[int], rows: list[Op]) -> list[Slice]:
    slices, latest = [], dict[str, Slice]()
    for op, row in zip(run, rows, strict=True):
        one = Slice(
            track=f"{REPLAY}, {trace.streams[op].name}",
            name=f"{row.op} in {row.stage}" if row.stage else row.op,
            layer_kind=row.layer_kind or OUTSIDE,
            start_us=trace.start_us[op] - trace.start_us[run[0]],
            duration_us=trace.duration_us[op],
        )
        # Kernels of one stream can overlap a little, and Perfetto would drop them.
        if before := latest.get(one.track):
            before.duration_us = min(before.duration_us, one.start_us - before.start_us)
        latest[one.track] = one
        slices.append(one)
    return slices
