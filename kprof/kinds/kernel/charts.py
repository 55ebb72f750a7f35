"""The charts of a comparison: each implementation's speed-up, and its samples."""

import itertools
import statistics
from collections.abc import Iterable, Mapping, Sequence

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from kprof.kinds.kernel.facts import BASELINE, BEST, COMPILED, LAUNCH, MLX, TRITON
from kprof.kinds.sweep.findings import times
from kprof.records.stats import Estimate
from kprof.records.timing import Timing
from kprof.report.canvas import INK, new_axes, to_svg

_COLOURS = {
    BASELINE: "#9aa0a6",
    BEST: "#56b4e9",
    COMPILED: "#0072b2",
    MLX: "#009e73",
    TRITON: "#d55e00",
    LAUNCH: "#d55e00",
}
_SPARE = ("#cc79a7", "#e69f00", "#7b68c8", "#999933")
_MOST_DOTS = 80


def colours(names: Iterable[str]) -> dict[str, str]:
    spare = itertools.cycle(_SPARE)
    return {name: _COLOURS.get(name) or next(spare) for name in names}


def speedups(gains: Mapping[str, Estimate], colour: Mapping[str, str]) -> Markup:
    axes, edge = _rows(list(gains)), 1.0
    for row, (name, gain) in enumerate(gains.items()):
        axes.barh(row, gain.median, color=colour[name], height=0.62)
        # An interval from very few samples can be far longer than any bar.
        end = min(gain.high or gain.median, 2 * gain.median)
        if gain.low is not None and name != BASELINE:
            axes.plot([gain.low, end], [row, row], color=INK, linewidth=1.2)
        axes.annotate(times(gain.median), (end, row), (5, 0), textcoords="offset points", va="center")
        edge = max(edge, end)
    axes.set(xlim=(0, edge * 1.18), xlabel="times the baseline's speed")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return to_svg(axes)


def samples(timings: Sequence[Timing], colour: Mapping[str, str], least_ms: float | None) -> Markup:
    """Within a row, the dots run from top to bottom in the order taken."""
    axes, shown = _rows([timing.phase for timing in timings]), [least_ms] if least_ms else []
    for row, timing in enumerate(timings):
        dots = timing.samples_ms[:: -(-len(timing.samples_ms) // _MOST_DOTS)]
        heights = [row + 0.5 * ((index + 0.5) / len(dots) - 0.5) for index in range(len(dots))]
        axes.plot(dots, heights, "o", color=colour[timing.phase], markersize=3, markeredgewidth=0)
        axes.vlines(statistics.median(timing.samples_ms), row - 0.36, row + 0.36, color=INK, linewidth=1.2)
        shown += dots
    if least_ms:
        axes.axvline(least_ms, color=INK, linestyle=(0, (4, 3)), linewidth=0.9)
    if min(shown) > 0 and (span := max(shown) / min(shown)) > 10:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if span < 100 else (1,)))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.set_xlim(0, max(shown) * 1.05 or 1)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.set_xlabel("ms")
    axes.grid(axis="x")
    return to_svg(axes)


def _rows(names: Sequence[str]) -> Axes:
    axes = new_axes(0.6 + 0.3 * len(names))
    axes.set_yticks(range(len(names)), [name if len(name) <= 24 else f"{name[:23]}…" for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(left=False)
    return axes
