"""Tells how far a sweep has come, in plain lines that read well in a terminal and in a log."""

import sys
import time
from collections import Counter
from collections.abc import Callable

from kprof.tuning.configs import ConfigRow, config_label

_EVERY_SECONDS = 3


class Progress:
    def __init__(
        self, verb: str, total: int, stored: int = 0, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`stored` of the total are known to be in the journal, and take no time."""
        self._verb, self._total, self._stored, self._clock = verb, total, stored, clock
        self._outcomes: Counter[str] = Counter()
        self._best: ConfigRow | None = None
        self._fresh = 0
        self._start_s = self._shown_s = clock()
        self._reused = 0

    def add(self, row: ConfigRow, stored: bool = False) -> None:
        self._outcomes[row.outcome] += 1
        self._reused += stored
        self._fresh += not stored
        if row.median_ms is not None and (self._best is None or row.median_ms < (self._best.median_ms or 0)):
            self._best = row
        now = self._clock()
        if self._outcomes.total() == self._total or now - self._shown_s >= _EVERY_SECONDS:
            self._shown_s = now
            print(self._line(now - self._start_s), file=sys.stderr, flush=True)

    def _line(self, elapsed_s: float) -> str:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(self._outcomes.items()))
        parts = [f"{self._verb} {self._outcomes.total()}/{self._total}: {counts}"]
        if self._reused:
            parts.append(f"{self._reused} from an earlier run")
        if self._best:
            parts.append(f"best so far {self._best.median_ms:.4g} ms ({config_label(self._best.config)})")
        left = self._total - self._fresh - max(self._stored, self._reused)
        if left > 0 and self._fresh:
            left_s = left * elapsed_s / self._fresh
            parts.append(
                f"about {left_s:.0f} s left" if left_s < 120 else f"about {left_s / 60:.0f} min left"
            )
        return "; ".join(parts)
