"""Turns the entering and leaving of sites into two labels: the stage's path, and the layer kind."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from kprof.measure.signposts import CallSite

OUTSIDE = "other"  # Both labels, outside everything. Not imported from the records, which need pydantic.
STAGE_PREFIX, KIND_PREFIX, END_SUFFIX = "m:", "c:", "_end"  # As they are sent, and read from a trace.
COUNTER = "{i}"
SiteEvent = CallSite | None  # A site entered, or None for leaving the innermost.


class Label(NamedTuple):
    stage: str
    kind: str


class Listener(Protocol):
    def enter(self, site: CallSite) -> None: ...

    def leave(self) -> None: ...

    def section(self, name: str) -> contextlib.AbstractContextManager[object]: ...


# Per thread, so calls on other threads pass unobserved and cannot corrupt this one's nesting.
_listener: ContextVar[Listener | None] = ContextVar("kprof_listener", default=None)
current_listener = _listener.get


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def announce(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The observer that reports each call to the current listener."""
    listener = current_listener()
    if listener is None:
        return call(*args, **kwargs)
    listener.enter(site)
    try:
        return call(*args, **kwargs)
    finally:
        listener.leave()


@contextlib.contextmanager
def signpost(name: str, kind: str | None = None) -> Iterator[None]:
    """A named stage within the current one, with a layer kind if given. Does nothing outside a profile.

    `{i}` in the name becomes the count of its earlier runs in the enclosing stage.
    """
    listener = current_listener()
    if listener:
        listener.enter(_named(name, kind or ""))
    try:
        yield
    finally:
        if listener:
            listener.leave()


@contextlib.contextmanager
def section(name: str) -> Iterator[None]:
    """Sends `name` on entering and `name_end` on leaving to the sink of `instrument`. Counts start anew."""
    listener = current_listener()
    with listener.section(name) if listener else contextlib.nullcontext():
        yield


@lru_cache(4096)
def _named(name: str, kind: str) -> CallSite:
    return CallSite(None, str(name), kind)


@dataclass
class _Frame:
    label: Label
    path: str = ""  # In the model's tree.
    counts: Counter[str] = field(default_factory=Counter)


class Labeller:
    """A stage that runs again within the same outer stage gets its count appended: `cell`, `cell1`.

    Those that did so in `label_run` are from then on numbered from the start: `cell0`, `cell1`.
    With `numbered` off, only `{i}` is filled in.
    """

    def __init__(self, sites: Collection[CallSite] = (), numbered: bool = True) -> None:
        self._seen_again: set[CallSite] = set()
        self._repeated: set[CallSite] = set()
        self._numbered = numbered
        self._stack = [_Frame(Label("", OUTSIDE))]
        # Beside a real `conv1`, the second call of `conv` needs another name.
        self._stems = {re.sub(r"\d+$", "", site.stage) for site in sites if site.stage[-1:].isdigit()}

    @property
    def label(self) -> Label:
        stage, kind = self._stack[-1].label
        return Label(stage or OUTSIDE, kind)

    def enter(self, site: CallSite) -> Label:
        outer = self._stack[-1]
        kind = site.kind or outer.label.kind
        if not site.stage:
            self._stack.append(_Frame(Label(outer.label.stage, kind), outer.path, outer.counts))
            return self.label
        name = site.stage
        if site.in_tree and outer.path:
            below = name.startswith(f"{outer.path}.")
            name = name[len(outer.path) + 1 :] if below else name.rpartition(".")[2]
        count = outer.counts[name]
        outer.counts[name] += 1
        if COUNTER in name:
            name = name.replace(COUNTER, str(count))
        elif self._numbered and (count or site in self._repeated):
            self._seen_again.add(site)
            name += f"#{count}" if name[-1].isdigit() or site.stage in self._stems else str(count)
        stage = f"{outer.label.stage}.{name}" if outer.label.stage else name
        self._stack.append(_Frame(Label(stage, kind), site.stage if site.in_tree else outer.path))
        return self.label

    def leave(self) -> Label:
        self._stack.pop()
        return self.label

    def restart(self) -> None:
        self._stack[-1].counts.clear()

    def label_run(self, events: Sequence[SiteEvent]) -> list[Label]:
        """The labels after each event of a whole run. Two passes, so that the first knows what repeats."""
        for _ in range(2):
            self.restart()
            labels = [self.enter(event) if event else self.leave() for event in events]
            self._repeated |= self._seen_again
        self.restart()
        return labels
