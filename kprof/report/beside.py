"""Measured op classes beside their estimates, as a table and as a sentence."""

from collections.abc import Sequence

from kprof.estimates.beside import IDLE, SMALL_KERNELS, Beside
from kprof.report.formatting import duration, times
from kprof.report.parts import Table

_SLOW = 1.5  # Less than this may be the estimate's own error.
_MIN_SHARE = 0.05  # Of the step, that the class would have to lose.
_SUBJECTS = {"gemm": "matmuls take", "moe": "the experts take", SMALL_KERNELS: "small kernels take"}


def beside_table(title: str, classes: Sequence[Beside], note: str, anchor: str = "") -> Table:
    rows = [[c.name, duration(c.measured_ms), duration(c.estimate_ms), times(c.ratio)] for c in classes]
    return Table(title, ("Op class", "Took", "Modelled", "Ratio"), rows, note, anchor)


def slowest_class(classes: Sequence[Beside], whole_ms: float) -> str | None:
    """Of the kernels that lose the most time to good ones, if that is beyond the estimate's own error."""
    losses = [
        (each.measured_ms - each.estimate_ms, each.name, each.measured_ms / each.estimate_ms)
        for each in classes
        if each.name != IDLE and each.measured_ms and each.estimate_ms
    ]
    slow = [(ms, name, ratio) for ms, name, ratio in losses if ratio >= _SLOW and ms >= _MIN_SHARE * whole_ms]
    if not slow:
        return None
    lost_ms, name, ratio = max(slow)
    subject = _SUBJECTS.get(name, f"{name} takes")
    return f"{subject} {ratio:.1f} times what a good kernel would, which is {duration(lost_ms)} more"
