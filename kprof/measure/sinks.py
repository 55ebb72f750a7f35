"""Sends signposts to another profiler as they happen."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from kprof.errors import KprofError, nearest
from kprof.measure.labels import END_SUFFIX, KIND_PREFIX, STAGE_PREFIX, Label, Labeller, Listener
from kprof.measure.signposts import CallSite

Sink = str | Callable[[str], object]
_RANGES = {"nvtx": "torch.cuda.nvtx", "torch.profiler": "torch.profiler"}


def listener_for(sink: Sink, labeller: Labeller) -> Listener:
    if callable(sink):
        return MarkerSink(sink, labeller)
    if sink not in _RANGES:
        raise KprofError(f"'{sink}' is not a sink. {nearest(sink, _RANGES)} Or give a callable.")
    module = importlib.import_module(_RANGES[sink])
    return RangeSink(
        (lambda name: module.range("{}", name)) if sink == "nvtx" else module.record_function, labeller
    )


def _changes(before: Label, after: Label) -> Iterator[str]:
    if after.stage != before.stage:
        yield STAGE_PREFIX + after.stage
    if after.kind != before.kind:
        yield KIND_PREFIX + after.kind


class MarkerSink:
    """For a profiler whose signposts are points in time: a label holds until the next of its level."""

    def __init__(self, send: Callable[[str], object], labeller: Labeller) -> None:
        self._send, self._labeller = send, labeller

    def enter(self, site: CallSite) -> None:
        for text in _changes(self._labeller.label, self._labeller.enter(site)):
            self._send(text)

    def leave(self) -> None:
        for text in _changes(self._labeller.label, self._labeller.leave()):
            self._send(text)

    @contextlib.contextmanager
    def section(self, name: str) -> Iterator[None]:
        self._labeller.restart()
        self._send(name)
        try:
            yield
        finally:
            self._send(name + END_SUFFIX)


class RangeSink:
    """For a profiler whose annotations nest."""

    def __init__(
        self, open_range: Callable[[str], AbstractContextManager[object]], labeller: Labeller
    ) -> None:
        self._range, self._labeller = open_range, labeller
        self._open: list[contextlib.ExitStack] = []

    def enter(self, site: CallSite) -> None:
        self._open.append(contextlib.ExitStack())
        for text in _changes(self._labeller.label, self._labeller.enter(site)):
            self._open[-1].enter_context(self._range(text))

    def leave(self) -> None:
        self._labeller.leave()
        self._open.pop().close()

    def section(self, name: str) -> AbstractContextManager[object]:
        self._labeller.restart()
        return self._range(name)
