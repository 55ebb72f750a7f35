"""The two phases that any torch device has: eager, and the replay of a captured op graph."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch.fx.experimental.proxy_tensor import make_fx

from kprof.backends.torch import TorchDevice
from kprof.kinds.replay.torch_ops import DispatchedOp, list_ops, ops_as_sites
from kprof.measure.breakdown import typical_ms
from kprof.measure.labels import Label, Labeller
from kprof.measure.sampler import Case
from kprof.measure.signposts import CallSite
from kprof.measure.timeline import Timeline
from kprof.records.ops import Op
from kprof.records.result import Measurement
from kprof.records.timing import Span, Timing
from kprof.records.warning import ResultWarning
from kprof.traces.sequences import first_difference
from kprof.traces.summary import REPLAY


class EagerPhase:
    def __init__(self, step: Case, sites: Sequence[CallSite] | None, device: TorchDevice) -> None:
        self.step, self.sites, self.labeller = step, sites, Labeller(sites or ())
        with step.around():
            self.ops, self.labels = list_ops(step.run, sites or (), self.labeller)
        self.op_count: int | None = len(self.ops)
        self._timeline = None if sites is None else Timeline(step, sites, device)
        self.cases = [self._timeline.case] if self._timeline else []

    def drop_signposts(self) -> None:
        self.sites, self._timeline, self.cases = None, None, []

    def breakdown(self, timings: Mapping[str, Timing]) -> Measurement:
        timing = add_counts(timings[self.step.name], self.ops)
        with self.step.around():
            again, _ = list_ops(self.step.run, (), Labeller())
        if [op.identity for op in again] != [op.identity for op in self.ops]:
            message = "the model's ops changed during sampling, so the samples did not all do the same work"
            next_step = "Keep its state in arguments or buffers, which are restored before each run."
            timing.warnings.append(ResultWarning("stateful", message, next_step))
        if not self._timeline:
            return Measurement()
        timing.method, timing.instrumented_ms = "signposts", timings[self.cases[0].name].samples_ms
        rounds = len(timing.samples_ms)
        spans = [span for span, _ in self._timeline.spans(rounds)]
        return Measurement(spans=self.with_span_counts(spans), timeline=self._timeline.slices(rounds))

    def with_span_counts(self, spans: list[Span]) -> list[Span]:
        groups: dict[Label, list[DispatchedOp]] = {}
        for op, label in zip(self.ops, self.labels, strict=True):
            groups.setdefault(label, []).append(op)
        for span in spans:
            span.bytes, span.flops = _totals(groups.pop(Label(span.stage, span.layer_kind), []))
        return spans


class OpGraph:
    """The ops that the function dispatched, called again one after another with none of its Python."""

    def __init__(
        self,
        step: Case,
        function: Callable[..., Any],
        inputs: Sequence[Any],
        eager: EagerPhase | None,
        signposts: bool,
        device: TorchDevice,
    ) -> None:
        with step.around():
            start = time.perf_counter()
            graph = make_fx(lambda *tensors: function(*tensors))(*inputs)
            device.finish()
            self.capture_ms = (time.perf_counter() - start) * 1e3
        self.step = replace(step, name=REPLAY, run=lambda: graph.forward(*inputs))
        with step.around():
            self._ops, _ = list_ops(self.step.run, (), Labeller())
        self.op_count: int | None = len(self._ops)
        self._eager, self.unlabelled = eager, None
        if eager and signposts:
            expected, found = ([op.identity for op in ops] for ops in (eager.ops, self._ops))
            self.unlabelled = first_difference(expected, found)
        self._labels = eager.labels if eager and signposts and not self.unlabelled else None
        sites = [CallSite(None, op.name, "") for op in self._ops]

        @contextlib.contextmanager
        def around() -> Iterator[None]:
            with step.around(), ops_as_sites(sites):
                yield

        self._timeline = Timeline(replace(self.step, around=around), (), device, numbered=False)
        self.cases = [self._timeline.case] if signposts else []

    def breakdown(self, timings: Mapping[str, Timing]) -> Measurement:
        timing = add_counts(timings[REPLAY], self._ops)
        ops = [
            Op(phase=REPLAY, position=n, op=op.name, shapes=op.shapes, dtype=op.dtype, evidence="measured")
            for n, op in enumerate(self._ops, 1)
        ]
        if not self.cases:
            return Measurement(ops=ops)
        rounds = len(timing.samples_ms)
        timing.method, timing.instrumented_ms = "ops", timings[self.cases[0].name].samples_ms
        times, slices = [span for span, _ in self._timeline.spans(rounds)], self._timeline.slices(rounds)
        for op, span in zip(ops, times, strict=True):
            op.time_ms = round(span.self_ms, 5)
        if not self._eager or self._labels is None:
            return Measurement(ops=ops, timeline=slices)
        for op, one, label in zip(ops, slices, self._labels, strict=True):
            op.stage, op.layer_kind = label
            one.name, one.layer_kind = f"{one.name} in {label.stage}", label.kind
        spans = self._eager.with_span_counts(_sum_by_label(self._labels, times))
        return Measurement(spans=spans, ops=ops, timeline=slices)


def _sum_by_label(labels: Sequence[Label], ops: Sequence[Span]) -> list[Span]:
    groups: dict[Label, list[list[float]]] = {}
    for label, op in zip(labels, ops, strict=True):
        groups.setdefault(label, []).append(op.samples_ms)
    sums = [[sum(run) for run in zip(*times, strict=True)] for times in groups.values()]
    return [
        Span(phase=REPLAY, stage=label.stage, layer_kind=label.kind, self_ms=self_ms, samples_ms=times)
        for label, times, self_ms in zip(groups, sums, typical_ms(sums), strict=True)
    ]


def add_counts(timing: Timing, ops: Sequence[DispatchedOp]) -> Timing:
    timing.bytes, timing.flops = _totals(ops)
    if unknown := sorted({op.name for op in ops if op.flops is None}):
        message = (
            f"the total FLOPs are not known, because they cannot be counted for {', '.join(unknown[:3])}"
        )
        next_step = "Times and bytes hold. Time such an op as `kind: kernel`, where you can state its FLOPs."
        timing.warnings.append(ResultWarning("no_flops", message, next_step))
    return timing


def _totals(ops: Sequence[DispatchedOp]) -> tuple[int, int | None]:
    flops = None if any(op.flops is None for op in ops) else sum(op.flops or 0 for op in ops)
    return sum(op.bytes for op in ops), flops
