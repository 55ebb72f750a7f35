"""Shows what a slow command is doing: on a terminal in one line that goes away, elsewhere in a few lines."""

import contextlib
import itertools
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from kprof.redaction import one_line

_SHORTEST_STEP_S = 2  # That gets a line in a log.
_MIN_GAP_S, _LONGEST_GAP_S = 5, 300
_SHORTEST_NAME = 30
_GAP_SHARE = 0.2  # Of the time so far, so that a run of hours has dozens of lines.


class Status(NamedTuple):
    step: str
    timing: str = ""
    detail: str = ""

    def __str__(self) -> str:
        timing = f" ({self.timing})" if self.timing else ""
        return one_line(f"{self.step}{timing}{': ' if self.detail else ''}{self.detail}")

    def fitted(self, width: int) -> str:
        """A long job name gives way to the time left, and in part to what the job is doing."""
        room = max(_SHORTEST_NAME, width - len(str(self._replace(step=""))))
        return str(self if len(self.step) <= room else self._replace(step=f"{self.step[: room - 1]}…"))


def rough_time(seconds: float) -> str:
    if seconds < 90:
        return f"{5 * math.ceil(seconds / 5)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextlib.contextmanager
def status_line(status: Callable[[], Status | None], most_lines: int | None = None) -> Iterator[None]:
    """Asks for the status once a second, from another thread. `most_lines` holds where lines stay."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        console = Console(stderr=True)

        def line() -> Text:
            return Text((status() or Status("")).fitted(console.width), no_wrap=True, overflow="ellipsis")

        if console.is_interactive:
            with Live(
                console=console,
                get_renderable=line,
                refresh_per_second=1,
                transient=True,
                redirect_stdout=False,
            ):
                yield
            return
    done, start = threading.Event(), time.monotonic()

    def seconds() -> Iterator[tuple[float, Status | None]]:
        while not done.wait(1):
            yield time.monotonic() - start, status()

    def show() -> None:
        with contextlib.suppress(OSError):  # A closed pipe must not cost the run.
            for line in itertools.islice(worth_logging(seconds()), most_lines):
                print(line, file=sys.stderr, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def worth_logging(seen: Iterable[tuple[float, Status | None]]) -> Iterator[Status]:
    """Of statuses with their times: each step that lasts, unless a line has just been written."""
    step, step_s, logged, logged_s = "", 0.0, "", -math.inf
    for now_s, status in seen:
        if not status:
            continue
        if status.step != step:
            step, step_s = status.step, now_s
        gap_s = max(_MIN_GAP_S, _GAP_SHARE * now_s) if step != logged else math.inf
        lasts = now_s - step_s >= _SHORTEST_STEP_S or now_s - max(logged_s, 0) >= _LONGEST_GAP_S
        if lasts and now_s - logged_s >= min(gap_s, _LONGEST_GAP_S):
            logged, logged_s = step, now_s
            yield status
