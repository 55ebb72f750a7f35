"""Replay as a CUDA graph. Its kernels are named and timed by torch's profiler, apart from the timed runs."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from kprof.backends.cuda_capture import capture
from kprof.errors import KprofError
from kprof.kinds.replay.torch_phases import EagerPhase, add_counts
from kprof.measure.sampler import Case
from kprof.records.result import Measurement
from kprof.records.timing import OTHER, Timing
from kprof.traces.measurement import phase_measurement
from kprof.traces.phases import split_phases
from kprof.traces.signpost_names import EAGER_SECTION, TRACE_SECTION
from kprof.traces.summary import REPLAY
from kprof.traces.torch_profiler import eager_section, profile_on_gpu
from kprof.traces.trace import Trace

_PROFILED_REPLAYS = 5


class CudaGraph:
    def __init__(self, step: Case, eager: EagerPhase | None, signposts: bool) -> None:
        run, self.capture_ms = capture(step)
        self.step, self._eager, self._signposts = replace(step, name=REPLAY, run=run), eager, signposts
        self.cases: list[Case] = []
        self.op_count: int | None = None
        self.unlabelled: str | None = None

    def breakdown(self, timings: Mapping[str, Timing]) -> Measurement:
        eager = self._eager
        if eager:
            add_counts(timings[REPLAY], eager.ops)
        try:
            kernels, mismatch = graph_kernels(profile_on_gpu(self._profiled_runs))
        except (KprofError, RuntimeError) as error:
            self.unlabelled = f"torch's profiler gave no kernels ({error})"
            return Measurement()
        self.op_count = len(kernels.ops)
        self.unlabelled = mismatch if eager and self._signposts else None
        if eager and kernels.spans:
            timings[REPLAY].method = "ops"
            eager.with_span_counts(kernels.spans)
        return kernels

    def _profiled_runs(self) -> None:
        if (eager := self._eager) and eager.sites is not None:
            with eager.step.around(), eager_section(eager.sites, eager.labeller):
                eager.step.run()
        for _ in range(_PROFILED_REPLAYS):
            with self.step.around(), torch.profiler.record_function(TRACE_SECTION):
                self.step.run()


def graph_kernels(trace: Trace) -> tuple[Measurement, str | None]:
    """The graph's kernels. If they cannot take the `eager` section's labels: no spans, and the reason."""
    replays = [phase for phase in split_phases(trace, by_step=False) if phase.name.startswith(REPLAY)]
    if not replays or not any(context.launch for context in trace.context):
        raise KprofError("none of them belongs to the graph")
    # The profiler can lose records, and a launch that lacks some looks like that of another graph.
    phase = replace(max(replays, key=lambda phase: len(phase.runs[0])), name=REPLAY)
    kernels, mismatch = phase_measurement(trace, phase, "measured"), phase.mismatch
    kernels.ops = [op for op in kernels.ops if op.role == "device"]
    if not any(context.section == EAGER_SECTION for context in trace.context):
        mismatch = "the profiler recorded no eager kernel"
    if mismatch:
        kernels.spans = []
    else:
        for op in kernels.ops:
            op.stage, op.layer_kind = op.stage or OTHER, op.layer_kind or OTHER
    return kernels, mismatch
