"""Times every site inside a running step, by marks that never make the device wait."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kprof.measure.breakdown import typical_ms
from kprof.measure.device import EventDevice
from kprof.measure.labels import Label, Labeller, SiteEvent, announce, listening
from kprof.measure.sampler import Case
from kprof.measure.signposts import CallSite, Signposts
from kprof.records.timeline import Slice
from kprof.records.timing import Span


class _Run(NamedTuple):
    events: tuple[SiteEvent, ...]
    times_ms: list[float]


class Timeline:
    """`case` is the step with signposts on. Sample it interleaved with the step itself.

    While the step runs it only takes marks. Labels are worked out afterwards, outside the timer.
    """

    def __init__(
        self, step: Case, sites: Sequence[CallSite], device: EventDevice, numbered: bool = True
    ) -> None:
        self._step, self._device, self._mark = step, device, device.mark
        self._marks: list[Any] = []
        self._events: list[SiteEvent] = []
        self._runs: list[_Run] = []
        self._labels: dict[tuple[SiteEvent, ...], list[Label]] = {}
        self._labeller = Labeller(sites, numbered)
        self._signposts = Signposts(sites, announce, beside_timing=True)
        self.case = replace(step, name=f"{step.name} with signposts", around=self._around)

    def enter(self, site: CallSite) -> None:
        self._events.append(site)
        self._marks.append(self._mark())

    def leave(self) -> None:
        self._marks.append(self._mark())
        self._events.append(None)

    def section(self, name: str) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def spans(self, samples: int) -> list[tuple[Span, CallSite]]:
        """Self times over the last `samples` runs, in order of first entry."""
        times: dict[tuple[Label, CallSite], list[float]] = defaultdict(lambda: [0.0] * samples)
        for index, run in enumerate(self._runs[-samples:]):
            stack: list[list[float]] = []
            previous_ms = 0.0
            for event, label, time_ms in zip(run.events, self._labelled(run), run.times_ms, strict=True):
                if stack:
                    stack[-1][index] += time_ms - previous_ms
                if event:
                    stack.append(times[label, event])
                else:
                    stack.pop()
                previous_ms = time_ms
        rows = zip(times.items(), typical_ms(list(times.values())), strict=True)
        return [
            (
                Span(
                    phase=self._step.name,
                    stage=label.stage,
                    layer_kind=label.kind,
                    self_ms=self_ms,
                    samples_ms=ms,
                    layer=site.layer,
                    part=site.part,
                ),
                site,
            )
            for ((label, site), ms), self_ms in rows
        ]

    def slices(self, samples: int) -> list[Slice]:
        """The median run, laid out in time."""
        runs = sorted(self._runs[-samples:], key=lambda run: run.times_ms[-1:])
        run, stack, found = runs[len(runs) // 2], [], []
        for event, label, time_ms in zip(run.events, self._labelled(run), run.times_ms, strict=True):
            if event:
                stack.append((label, time_ms))
                continue
            (stage, kind), start_ms = stack.pop()
            start_us, end_us = round(start_ms * 1e3, 3), round(time_ms * 1e3, 3)
            found.append(
                Slice(
                    track=self._step.name,
                    name=stage,
                    layer_kind=kind,
                    start_us=start_us,
                    duration_us=round(end_us - start_us, 3),
                )
            )
        return found

    def _labelled(self, run: _Run) -> list[Label]:
        if run.events not in self._labels:
            self._labels[run.events] = self._labeller.label_run(run.events)
        return self._labels[run.events]

    @contextlib.contextmanager
    def _around(self) -> Iterator[None]:
        self._marks, self._events = [], []
        with self._step.around(), self._signposts.installed(), listening(self):
            yield
        self._runs.append(
            _Run(tuple(self._events), self._device.read_marks(self._marks) if self._marks else [])
        )
