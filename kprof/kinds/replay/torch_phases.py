"""The two phases that any torch device has: eager, and the replay of a captured op graph."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch.fx.experimental.proxy_tensor import make_fx

from kprof.backends.torch import TorchDevice
from kprof.kinds.replay.facts import REPLAY
from kprof.kinds.replay.labelled import spans_by_label
from kprof.kinds.replay.program import Parts
from kprof.kinds.replay.torch_ops import Dispatched, list_ops, ops_as_sites
from kprof.measure.labels import Label, Labeller
from kprof.measure.sampler import Case
from kprof.measure.signposts import CallSite
from kprof.measure.timeline import Timeline
from kprof.records.ops import Op
from kprof.records.timing import Span, Timing
from kprof.records.warning import ResultWarning
from kprof.traces.transfer import first_difference


class Eager:
    def __init__(self, step: Case, sites: Sequence[CallSite] | None, device: TorchDevice) -> None:
        self.step, self.sites, self.labeller = step, sites, Labeller(sites or ())
        with step.around():
            self.ops, self.labels = list_ops(step.run, sites or (), self.labeller)
        self.op_count: int | None = len(self.ops)
        self._timeline = None if sites is None else Timeline(step, sites, device)
        self.cases = [self._timeline.case] if self._timeline else []

    def parts(self, timings: Mapping[str, Timing]) -> Parts:
        timing = counted(timings[self.step.name], self.ops)
        with self.step.around():
            again, _ = list_ops(self.step.run, (), Labeller())
        if [op.identity for op in again] != [op.identity for op in self.ops]:
            message = (
                "the model ran other ops after sampling than before, so its samples differ in their work"
            )
            next_step = "Keep its state in arguments or buffers, which are put back before each run."
            timing.warnings.append(ResultWarning(code="stateful", message=message, next_step=next_step))
        if not self._timeline:
            return Parts()
        timing.method, timing.instrumented_ms = "signposts", timings[self.cases[0].name].samples_ms
        rounds = len(timing.samples_ms)
        spans = [span for span, _ in self._timeline.spans(rounds)]
        return Parts(self.with_counts(spans), timeline=self._timeline.slices(rounds))

    def with_counts(self, spans: list[Span]) -> list[Span]:
        groups: dict[Label, list[Dispatched]] = {}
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
        eager: Eager | None,
        signposts: bool,
        device: TorchDevice,
    ) -> None:
        with step.around():
            start = time.perf_counter()
            graph = make_fx(function)(*inputs)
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

    def parts(self, timings: Mapping[str, Timing]) -> Parts:
        timing = counted(timings[REPLAY], self._ops)
        ops = [
            Op(
                phase=REPLAY,
                position=position,
                op=op.name,
                shapes=op.shapes,
                dtype=op.dtype,
                evidence="measured",
            )
            for position, op in enumerate(self._ops, 1)
        ]
        if not self.cases:
            return Parts(ops=ops)
        rounds = len(timing.samples_ms)
        timing.method, timing.instrumented_ms = "ops", timings[self.cases[0].name].samples_ms
        times, slices = [span for span, _ in self._timeline.spans(rounds)], self._timeline.slices(rounds)
        for op, span in zip(ops, times, strict=True):
            op.time_ms = round(span.self_ms, 5)
        if not self._eager or self._labels is None:
            return Parts(ops=ops, timeline=slices)
        for op, one, label in zip(ops, slices, self._labels, strict=True):
            op.stage, op.layer_kind = label
            one.name, one.layer_kind = f"{one.name} in {label.stage}", label.kind
        spans = spans_by_label(self._labels, [span.samples_ms for span in times])
        return Parts(self._eager.with_counts(spans), ops, slices)


def counted(timing: Timing, ops: Sequence[Dispatched]) -> Timing:
    timing.bytes, timing.flops = _totals(ops)
    if unknown := sorted({op.name for op in ops if op.flops is None}):
        message = f"FLOPs are not known for {', '.join(unknown[:3])}, nor therefore for the whole"
        timing.warnings.append(
            ResultWarning(code="no_flops", message=message, next_step="Times and bytes hold.")
        )
    return timing


def _totals(ops: Sequence[Dispatched]) -> tuple[int, int | None]:
    flops = None if any(op.flops is None for op in ops) else sum(op.flops or 0 for op in ops)
    return sum(op.bytes for op in ops), flops
