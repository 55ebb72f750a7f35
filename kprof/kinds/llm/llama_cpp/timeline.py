"""Times the stages inside a running step. The compiled callback stops llama.cpp only where a stage ends."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from kprof.backends.libllama import Observer
from kprof.errors import KprofError
from kprof.kinds.llm.llama_cpp.stages import Stage
from kprof.measure.breakdown import typical_ms
from kprof.measure.sampler import Case
from kprof.records.timeline import Slice
from kprof.records.timing import Span


class NodeTimeline:
    """`case` is the step with the callback on. Sample it interleaved with a step that has none."""

    def __init__(self, step: Case, observer: Observer, stages: Sequence[Stage]) -> None:
        self._step, self._observer = step, observer
        self._stops = np.array([a != b for a, b in itertools.pairwise([*stages, None])])
        self.segments = list(itertools.compress(stages, self._stops))
        self._runs: list[np.ndarray] = []  # The start and end of each segment, in nanoseconds.
        self.case = replace(step, name=f"{step.name} with the callback", around=self._around)

    def spans(self, samples: int) -> dict[Stage, Span]:
        """Over the last `samples` runs. A stage may have several segments: one in each forward pass."""
        lengths_ms = np.diff(self._runs[-samples:])[..., 0].T / 1e6
        times = {stage: np.zeros(samples) for stage in self.segments}
        for stage, length_ms in zip(self.segments, lengths_ms, strict=True):
            times[stage] += length_ms
        samples_ms = [ms.tolist() for ms in times.values()]
        return {
            stage: Span(
                phase=self._step.name,
                stage=stage.name,
                layer_kind=stage.kind,
                self_ms=self_ms,
                samples_ms=ms,
                layer=stage.layer,
                part=stage.part,
            )
            for stage, ms, self_ms in zip(times, samples_ms, typical_ms(samples_ms), strict=True)
        }

    def slices(self, samples: int) -> list[Slice]:
        """The median run, laid out in time."""
        run = sorted(self._runs[-samples:], key=lambda run: int(run[-1, 1] - run[0, 0]))[samples // 2]
        return [
            Slice(
                track=self._step.name,
                name=stage.name,
                layer_kind=stage.kind,
                start_us=start_ns / 1e3,
                duration_us=(end_ns - start_ns) / 1e3,
            )
            for stage, (start_ns, end_ns) in zip(self.segments, (run - run[0, 0]).tolist(), strict=True)
        ]

    @contextlib.contextmanager
    def _around(self) -> Iterator[None]:
        observer, times_ns = self._observer, np.full((len(self.segments), 2), 0, np.int64)
        with self._step.around():
            observer.stops, observer.times_ns = self._stops.ctypes.data, times_ns.ctypes.data
            observer.nodes, observer.seen, observer.timed = len(self._stops), 0, 0
            try:
                yield
            finally:
                observer.nodes = 0
        if observer.seen != len(self._stops):
            raise KprofError(
                f"llama.cpp ran {observer.seen:,} nodes in a {self._step.name} step that had "
                f"{len(self._stops):,} before, so they cannot be labelled: set `breakdown: []`"
            )
        self._runs.append(times_ns)
