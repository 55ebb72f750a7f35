"""The ways to split a torch step: by the clock around its blocks, by a GPU's kernels, or by compiled ops."""

import contextlib
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch

from kprof.backends.torch import TorchDevice
from kprof.errors import KprofError
from kprof.kinds.llm.facts import HOST_WAIT
from kprof.kinds.llm.host_time import idle_time
from kprof.kinds.llm.language_model import NoBreakdown
from kprof.kinds.llm.module_tree import Block
from kprof.kinds.llm.torch_ops import HostOp, watching_ops
from kprof.measure.breakdown import TOLERANCE, typical_ms
from kprof.measure.labels import Label, Labeller
from kprof.measure.sampler import Case, wall_timer
from kprof.measure.signposts import CallSite
from kprof.measure.timeline import Timeline
from kprof.records.ops import Op
from kprof.records.timeline import Slice
from kprof.records.timing import Method, Span, Timing
from kprof.traces.intervals import outermost
from kprof.traces.measurement import busy_ms, label_by_op_class, phase_measurement
from kprof.traces.op_classes import op_class
from kprof.traces.phases import section_phase, split_phases
from kprof.traces.signpost_names import EAGER_SECTION, TRACE_SECTION
from kprof.traces.summary import REPLAY
from kprof.traces.torch_profiler import eager_section, profile_on_gpu
from kprof.traces.trace import Trace

Parts = list[tuple[Span, Sequence[CallSite]]]
_PROFILED_STEPS = 7
_SECOND_PROFILE = 4  # Times as many steps, if the kernels of the first took longer than the step.


class SignpostBreakdown:
    """Each block of each layer is timed where it runs."""

    method: Method = "signposts"

    def __init__(self, step: Case, blocks: Sequence[Block], device: TorchDevice) -> None:
        self._phase, self._timeline = step.name, Timeline(step, blocks, device, numbered=False)
        self.cases = [self._timeline.case]

    def parts(self, timings: Mapping[str, Timing]) -> Parts:
        return _with_blocks(self._timeline.spans(len(timings[self._phase].samples_ms)))

    def timeline(self, samples: int) -> list[Slice]:
        return self._timeline.slices(samples)


class KernelBreakdown:
    """On a GPU: each block's kernels in profiled steps, and the time in which the GPU waits for the host.

    Events around a block would measure the host wherever it is the slower. The profile is taken in `parts`.
    For a graph, `uncaptured` is the work that it captured, which lends its kernels their labels and no time.
    Without `blocks`, or if a graph's kernels are not those of that work, the parts are op classes.
    """

    def __init__(
        self, step: Case, blocks: Sequence[Block], device: TorchDevice, uncaptured: Case | None = None
    ) -> None:
        self._step, self._blocks, self._uncaptured = step, blocks, uncaptured
        self._timer, self._labeller = wall_timer(device), _SiteLabeller(blocks)
        self._whole_ms: list[float] = []
        self._slices: list[Slice] = []
        self.method: Method = "kernels"
        self.kernels: list[Op] = []
        self.cases: list[Case] = []

    def parts(self, timings: Mapping[str, Timing]) -> Parts:
        timing = timings[self._step.name]
        try:
            for steps in (_PROFILED_STEPS, _SECOND_PROFILE * _PROFILED_STEPS):
                found = self._split(profile_on_gpu(partial(self._profiled_runs, steps)), timing)
                if sum(span.self_ms for span, _ in found) <= (1 + TOLERANCE) * timing.median_ms:
                    break
        except (KprofError, RuntimeError) as error:
            next_step = "Stop any other profiler, and check that the driver allows profiling."
            raise NoBreakdown(f"torch's profiler gave no kernels ({error})", next_step) from None
        return found

    def timeline(self, samples: int) -> list[Slice]:
        return self._slices

    def _profiled_runs(self, steps: int) -> None:
        self._whole_ms.clear()
        labelled = self._uncaptured or self._step
        for _ in range(1 if self._uncaptured else steps):
            with labelled.around(), eager_section(self._blocks, self._labeller):
                self._whole_ms.append(self._timer(labelled.run))
        if self._uncaptured:
            self._whole_ms.clear()
            for _ in range(steps):
                with self._step.around(), torch.profiler.record_function(TRACE_SECTION):
                    self._whole_ms.append(self._timer(self._step.run))

    def _split(self, trace: Trace, timing: Timing) -> Parts:
        replays = [phase for phase in split_phases(trace) if phase.name.startswith(REPLAY)]
        unlabelled = self._uncaptured and not any(phase.labels_from for phase in replays)
        self.method = "op_classes" if unlabelled or not self._blocks else "kernels"
        if self.method == "op_classes":
            label_by_op_class(trace)
        phase = section_phase(trace, TRACE_SECTION if self._uncaptured else EAGER_SECTION, timing.phase)
        kernels = phase_measurement(trace, phase, "measured")
        self._slices, self.kernels = kernels.timeline, kernels.ops
        rows = [
            (span, self._labeller.sites.get(Label(span.stage, span.layer_kind))) for span in kernels.spans
        ]
        for span, site in rows:
            span.layer, span.part = (site.layer, site.part) if site else (None, None)
        whole_ms = statistics.median(self._whole_ms)
        if idle := idle_time(timing, [(ms, whole_ms) for ms in busy_ms(trace, phase)]):
            wait = Span(phase=timing.phase, stage="(host wait)", layer_kind=HOST_WAIT, self_ms=idle.host_ms)
            rows.append((wait, None))
        return _with_blocks(rows)


class CompiledBreakdown:
    """On a CPU: the compiled step's own kernels and library calls, by op class. Fusion hides the layers."""

    method: Method = "op_classes"

    def __init__(self, step: Case) -> None:
        self._step, self._runs = step, list[list[HostOp]]()
        self.cases = [replace(step, name=f"{step.name} under the profiler", around=self._around)]

    def parts(self, timings: Mapping[str, Timing]) -> Parts:
        runs = [_ms_by_name(run) for run in self._runs[-len(timings[self._step.name].samples_ms) :]]
        names = dict.fromkeys(name for run in runs for name in run)
        samples = [[run.get(name, 0.0) for run in runs] for name in names]
        spans = (
            Span(phase=self._step.name, stage=name, layer_kind=op_class(name), self_ms=ms, samples_ms=each)
            for name, ms, each in zip(names, typical_ms(samples), samples, strict=True)
        )
        return [(span, []) for span in spans]

    def timeline(self, samples: int) -> list[Slice]:
        runs = sorted(self._runs[-samples:], key=lambda run: run[-1].end_ms)
        return [
            Slice(
                track=self._step.name,
                name=op.name,
                layer_kind=op_class(op.name),
                start_us=round(op.start_ms * 1e3, 3),
                duration_us=round((op.end_ms - op.start_ms) * 1e3, 3),
            )
            for op in runs[len(runs) // 2]
        ]

    @contextlib.contextmanager
    def _around(self) -> Iterator[None]:
        ops: list[HostOp] = []
        with self._step.around(), watching_ops(ops):
            yield
        self._runs.append(list(outermost(ops)))


class _SiteLabeller(Labeller):
    """Remembers which site each label stands for."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        super().__init__(blocks, numbered=False)
        self.sites: dict[Label, CallSite] = {}

    def enter(self, site: CallSite) -> Label:
        self.sites.setdefault(label := super().enter(site), site)
        return label


def _with_blocks(spans: Sequence[tuple[Span, CallSite | None]]) -> Parts:
    rows: Parts = []
    counted: set[Block] = set()  # A block that runs under two signposts has its bytes in the first row.
    for span, site in spans:
        blocks = [site] if isinstance(site, Block) and site not in counted else []
        counted.update(blocks)
        rows.append((span, blocks))
    return rows


def _ms_by_name(run: Sequence[HostOp]) -> dict[str, float]:
    """Inductor numbers its kernels, so that each layer has its own."""
    times_ms: dict[str, float] = defaultdict(float)
    for op in run:
        times_ms[re.sub(r"_\d+$", "", op.name)] += op.end_ms - op.start_ms
    return times_ms
