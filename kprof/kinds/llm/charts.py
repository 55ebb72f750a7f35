"""Charts of tokens per second over several language-model jobs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from kprof.records.stats import Estimate
from kprof.report.canvas import INK, PAPER, SERIES, new_axes, new_figure, to_svg
from kprof.report.figures import number

_MARKERS = "os^Dv<>p"
_LOG_BEYOND = 12  # Between the fastest and the slowest point.
_MOST_TICKS = 9
_MOST_WHISKER = 1.5  # Of the longest bar. An interval of three samples can be many times as long.
_GAP = 0.7
_CHARACTER = 0.036  # Of a panel's width.


@dataclass(frozen=True)
class Bar:
    colour: str
    rates: Mapping[str, Estimate | None]  # By phase.
    pipelined: Estimate | None


@dataclass(frozen=True)
class Group:
    label: str
    bars: Sequence[Bar]


def against(lines: Sequence[Mapping[int, Estimate]], axis: str) -> Markup:
    """One line for each series, over an axis that people set in powers of two."""
    axes = new_axes()
    for points, colour, marker in zip(lines, SERIES, _MARKERS, strict=False):
        xs = sorted(points)
        rates = [points[x] for x in xs]
        axes.plot(xs, [r.median for r in rates], color=colour, marker=marker, markersize=4.5, linewidth=1.4)
        lows, highs = [r.low or r.median for r in rates], [r.high or r.median for r in rates]
        axes.vlines(xs, lows, highs, color=colour, linewidth=1, alpha=0.7)
    medians = [rate.median for points in lines for rate in points.values()]
    low, high = min(medians, default=1), max(medians, default=1)
    # On two log axes, a rate that keeps up with the batch is a straight line.
    if high > _LOG_BEYOND * low or axis == "batch":
        axes.set(yscale="log", ylim=(low / 1.6, high * 1.6), ylabel="tokens/s, log scale")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 400 * low else (1,)))
    else:
        axes.set(ylim=(0, high * 1.2), ylabel="tokens/s")
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.set_xscale("log", base=2)
    ticks = _spaced(sorted({x for points in lines for x in points}))
    axes.set_xticks(ticks, [f"{x // 1024}k" if x % 1024 == 0 else f"{x:,}" for x in ticks])
    axes.set_xlabel({"context": "context, in tokens", "batch": "sequences in the batch"}[axis])
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    for one in (axes.xaxis, axes.yaxis):
        one.set_minor_locator(NullLocator())
    axes.grid(axis="y")
    return to_svg(axes)


def bars(groups: Sequence[Group]) -> Markup:
    """A panel for each phase, and in each a group of bars for each workload, to a scale of its own."""
    tops = [0.0, *accumulate(max(2, len(group.bars)) + _GAP for group in groups)]
    figure = new_figure(max(1.1, 0.4 + 0.2 * tops[-1]))
    row = figure.subplots(1, 2, sharey=True, width_ratios=(6, 5))
    for axes, phase in zip(row, ("decode", "prefill"), strict=True):
        right = max(_draw_group(axes, group, phase, top) for group, top in zip(groups, tops, strict=False))
        axes.set_title(f"{phase}, tokens/s", loc="left", fontsize=9, fontweight="bold")
        axes.set(xlim=(0, right), xticks=[])
        axes.spines["bottom"].set_visible(False)
        axes.tick_params(left=False)
    centres = [top + (len(group.bars) - 1) / 2 for group, top in zip(groups, tops, strict=False)]
    row[0].set_yticks(centres, [group.label for group in groups])
    row[0].set_ylim(tops[-1] - _GAP - 0.3, -0.7)
    return to_svg(figure)


def _draw_group(axes: Axes, group: Group, phase: str, top: float) -> float:
    """Returns the width that it needs, where its longest bar has 1."""
    shown = [
        (top + index, bar.colour, rate, bar.pipelined if phase == "decode" else None)
        for index, bar in enumerate(group.bars)
        if (rate := bar.rates[phase])
    ]
    longest = max((max(rate.median, (piped or rate).median) for _, _, rate, piped in shown), default=1)
    right = 1.0
    for y, colour, rate, piped in shown:
        axes.barh(y, rate.median / longest, color=colour, height=0.8)
        end, text = min((rate.high or rate.median) / longest, _MOST_WHISKER), number(rate.median)
        axes.hlines(y, (rate.low or rate.median) / longest, end, color=INK, linewidth=1)
        if piped:
            axes.plot(piped.median / longest, y, "D", color=colour, markersize=5, markeredgecolor=PAPER)
            end, text = max(end, piped.median / longest), f"{text} ({number(piped.median)})"
        axes.annotate(text, (end, y), (5, 0), textcoords="offset points", va="center")
        right = max(right, end / max(0.3, 0.96 - _CHARACTER * len(text)))
    return right


def _spaced(values: Sequence[int]) -> list[int]:
    """Those of the sorted values whose labels have room on a log axis."""
    kept = list(values[:1])
    for value in values[1:]:
        if math.log(value / kept[-1]) * _MOST_TICKS >= math.log(values[-1] / values[0]) - 1e-9:
            kept.append(value)
    return kept
