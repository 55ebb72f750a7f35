"""The charts that any result with timings and spans gets."""

import statistics
from collections.abc import Mapping, Sequence

from markupsafe import Markup
from matplotlib.collections import PolyCollection
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from kprof.records.rates import Rate
from kprof.records.timing import Timing
from kprof.report import figures
from kprof.report.canvas import ACCENT, INK, PAPER, kind_colour, new_axes, new_figure, to_svg

MARKERS = (("o", "●"), ("^", "▲"), ("s", "■"))
_MOST_DOTS = 300


def shares(phases: Mapping[str, Mapping[str, Rate]], kinds: Sequence[str], coloured: bool = True) -> Markup:
    """For each layer kind, its share of each phase. A negative remainder points left.

    Colours stand for layer kinds, so bars of anything else are not `coloured`.
    """
    figure = new_figure(max(2.7, 0.7 + 0.22 * len(kinds)))
    row = figure.subplots(1, len(phases), sharey=True, sharex=True, squeeze=False)[0]
    for axes, (phase, rates) in zip(row, phases.items(), strict=True):
        total = sum(rate.ms for rate in rates.values())
        shown = [(index, kind) for index, kind in enumerate(kinds) if kind in rates]
        values = [rates[kind].ms / total for _, kind in shown]
        axes.barh(
            [i for i, _ in shown],
            values,
            color=[kind_colour(kind if coloured else "whole step") for _, kind in shown],
            height=0.7,
        )
        for (index, _), value in zip(shown, values, strict=True):
            axes.annotate(
                figures.percent(value),
                (max(value, 0), index),
                (3, 0),
                textcoords="offset points",
                va="center",
            )
        axes.set_title(f"{phase}, {figures.duration(total)}", loc="left", fontsize=9, fontweight="bold")
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.tick_params(left=False)
    row[0].set_yticks(range(len(kinds)), [kind if len(kind) <= 24 else f"{kind[:23]}…" for kind in kinds])
    row[0].invert_yaxis()
    widths = [
        rate.ms / sum(r.ms for r in rates.values()) for rates in phases.values() for rate in rates.values()
    ]
    row[0].set_xlim(min(0, *widths), max(widths) * 1.25)
    return to_svg(figure)


def layers(times: Mapping[tuple[int, str], Rate]) -> Markup:
    axes = new_axes()
    indices = sorted({layer for layer, _ in times})
    bottom = [0.0] * len(indices)
    for kind in dict.fromkeys(kind for _, kind in times):
        heights = [times[layer, kind].ms if (layer, kind) in times else 0 for layer in indices]
        # One artist for all layers: one for each bar is several times slower to draw.
        boxes = [
            [(x - 0.4, y), (x + 0.4, y), (x + 0.4, y + height), (x - 0.4, y + height)]
            for x, y, height in zip(indices, bottom, heights, strict=True)
            if height
        ]
        axes.add_collection(PolyCollection(boxes, facecolors=kind_colour(kind), linewidths=0))
        bottom = [below + height for below, height in zip(bottom, heights, strict=True)]
    axes.set(
        xlabel="layer", ylabel="ms", xlim=(indices[0] - 0.7, indices[-1] + 0.7), ylim=(0, max(bottom) * 1.05)
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y")
    return to_svg(axes)


def roofline(phases: Mapping[str, Mapping[str, Rate]], bytes_per_s: float, flops_per_s: float) -> Markup:
    axes = new_axes()
    ridge = flops_per_s / bytes_per_s
    intensities, speeds = [ridge], [flops_per_s]
    for (marker, _), rates in zip(MARKERS, phases.values(), strict=False):
        for kind, rate in rates.items():
            if not (rate.flops and rate.bytes and rate.flops_per_s):
                continue
            intensities.append(rate.flops / rate.bytes)
            speeds.append(rate.flops_per_s)
            axes.plot(
                intensities[-1],
                speeds[-1] / 1e9,
                marker,
                color=kind_colour(kind),
                markersize=7,
                markeredgecolor=PAPER,
                markeredgewidth=0.6,
            )
    left, right = min(intensities) / 4, max(intensities) * 4
    axes.plot(
        [left, ridge, right],
        [left * bytes_per_s / 1e9, flops_per_s / 1e9, flops_per_s / 1e9],
        color=INK,
        zorder=1,
    )
    low, high = min(*speeds, left * bytes_per_s) / 2e9, max(speeds) * 2 / 1e9
    axes.set(
        xscale="log",
        yscale="log",
        xlim=(left, right),
        ylim=(low, high),
        xlabel="FLOPs per byte",
        ylabel="GFLOP/s",
    )
    for axis, span in ((axes.xaxis, right / left), (axes.yaxis, high / low)):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if span < 400 else (1,)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axis.set_minor_locator(NullLocator())
    axes.grid()
    return to_svg(axes)


def samples(timings: Sequence[Timing]) -> Markup:
    """For each timing: its samples in order, which shows drift, and their histogram, which shows shape."""
    figure = new_figure(max(2.7, 1.0 * len(timings)))
    grid = figure.subplots(len(timings), 2, width_ratios=(5, 1), sharey="row", squeeze=False)
    for (series, histogram), timing in zip(grid, timings, strict=True):
        times, centre = timing.samples_ms, timing.summary()
        stride = -(-len(times) // _MOST_DOTS)
        series.plot(range(1, len(times) + 1, stride), times[::stride], "o", color=ACCENT, markersize=3)
        series.axhline(statistics.median(times), color=INK, linewidth=0.8)
        if centre.low and centre.high:
            series.axhspan(centre.low, centre.high, color=ACCENT, alpha=0.15, linewidth=0)
        series.set_title(timing.phase, loc="left", fontsize=8.5, pad=2)
        series.set_ylabel("ms")
        series.margins(y=0.12)
        series.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        series.yaxis.set_major_locator(MaxNLocator(3))
        spread = (min(times), max(times)) if min(times) < max(times) else (times[0] * 0.99, times[0] * 1.01)
        histogram.hist(
            times,
            min(20, 4 + len(times) // 5),
            range=spread,
            histtype="stepfilled",
            orientation="horizontal",
            color=ACCENT,
        )
        histogram.axis("off")
    grid[-1][0].set_xlabel("sample")
    return to_svg(figure)
