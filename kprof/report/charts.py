"""General charts. Each takes plain numbers, labels and colours, and returns inline SVG."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, PercentFormatter

from kprof.records.stats import Estimate
from kprof.report.canvas import BACKGROUND, FOREGROUND, GRID, HEIGHT_IN, new_figure, to_svg
from kprof.report.colours import ACCENT, SERIES
from kprof.report.formatting import shortened

MARKER_SIGNS = "●▲■"  # The first of `_MARKERS`, as text for a caption.
LABEL_CHARACTERS = 24
_MARKERS = "o^sDv<>p"
_LOG_BEYOND = 12  # The ratio of the largest value to the smallest.
_MOST_WHISKER = 1.5  # Of the longest bar. An interval of three samples can be many times as long.
_CHARACTER_WIDTH = 0.019  # Of all panels together.
_MOST_DOTS, _MOST_STRIP_DOTS, _MOST_LABELLED_CELLS, _MOST_LOG_TICKS = 300, 80, 100, 9


@dataclass(frozen=True)
class Bar:
    label: str  # Bars with the same label are drawn as a group.
    value: float
    text: str
    colour: str = ACCENT
    low: float | None = None
    high: float | None = None
    marker: float | None = None  # A second value, drawn as a diamond.


def bars(
    panels: Mapping[str, Sequence[Bar]], unit: str = "", limit: float | None = None, compact: bool = False
) -> Markup:
    """A panel for each title. "%" is the `unit` of shares; with none, panels have no axis and scale apart."""
    rows: Counter[str] = Counter()
    for panel in panels.values():
        rows |= Counter(bar.label for bar in panel)
    gap = 0.7 if max(rows.values(), default=1) > 1 else 0
    *starts, total = accumulate((size + gap for size in rows.values()), initial=0.0)
    tops = dict(zip(rows, starts, strict=True))
    figure = new_figure(max(_rows_height_in(total), 0 if compact else HEIGHT_IN))
    grid = figure.subplots(1, len(panels), sharey=True, sharex=bool(unit), squeeze=False)[0]
    left = min([0, *(bar.value for panel in panels.values() for bar in panel)])
    right = (limit or 0) * 1.15
    for axes, (title, panel) in zip(grid, panels.items(), strict=True):
        right, next_row = right if unit else 0, dict(tops)
        longest = max((max(bar.value, bar.marker or 0) for bar in panel), default=0)
        for bar in panel:
            end = _draw_bar(axes, bar, next_row[bar.label], _MOST_WHISKER * longest)
            next_row[bar.label] += 1
            room = max(0.3, 0.96 - _CHARACTER_WIDTH * len(panels) * len(bar.text))
            right = max(right, left + (end - left) / room)
        _scale(axes, "x", left, right or 1, "" if unit == "%" else unit, limit=limit)
        axes.set_title(title, loc="left", fontsize=9, fontweight="bold")
        axes.tick_params(left=False, bottom=bool(unit), labelbottom=bool(unit))
        axes.spines["bottom"].set_visible(bool(unit))
        if unit == "%":
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.locator_params("x", nbins=4)
    _label_rows(grid[0], {label: tops[label] + (size - 1) / 2 for label, size in rows.items()}, total - gap)
    return to_svg(figure)


def _draw_bar(axes: Axes, bar: Bar, row: float, whisker_limit: float) -> float:
    """Returns where its text starts."""
    axes.barh(row, bar.value, color=bar.colour, height=0.7)
    end = min(bar.high or bar.value, whisker_limit)
    if bar.low is not None:
        axes.hlines(row, bar.low, end, color=FOREGROUND, linewidth=1.1)
    if bar.marker:
        axes.plot(bar.marker, row, "D", color=bar.colour, markersize=5, markeredgecolor=BACKGROUND)
    end = max(end, bar.marker or 0)
    axes.annotate(bar.text, (end, row), (4, 0), textcoords="offset points", va="center")
    return end


def stacked_bars(series: Sequence[tuple[str, Mapping[int, float]]], x_label: str, y_label: str) -> Markup:
    """Each series is a colour and its height at each x."""
    axes = (figure := new_figure()).add_subplot()
    xs = sorted({x for _, heights in series for x in heights})
    stacked = dict.fromkeys(xs, 0.0)
    for colour, heights in series:
        boxes = []
        for x, height in heights.items():
            at, low, high = xs.index(x), stacked[x], stacked[x] + height
            boxes.append([(at - 0.4, low), (at + 0.4, low), (at + 0.4, high), (at - 0.4, high)])
            stacked[x] = high
        # One artist for all bars: one for each is several times slower to draw.
        axes.add_collection(PolyCollection(boxes, facecolors=colour, linewidths=0))
    _categories(axes, "x", x_label, xs)
    _scale(axes, "y", 0, max(stacked.values()) * 1.05, y_label)
    axes.grid(axis="y")
    return to_svg(figure)


def lines(series: Sequence[Mapping[int, Estimate]], x_label: str, y_label: str, log: bool = False) -> Markup:
    """In the colours of `SERIES`, over powers of two. Values far apart get a log scale even without `log`."""
    axes = (figure := new_figure()).add_subplot()
    for points, colour, marker in zip(series, SERIES, _MARKERS, strict=False):
        xs = sorted(points)
        ys = [points[x] for x in xs]
        axes.plot(xs, [y.median for y in ys], color=colour, marker=marker, markersize=4.5, linewidth=1.4)
        lows, highs = [y.low or y.median for y in ys], [y.high or y.median for y in ys]
        axes.vlines(xs, lows, highs, color=colour, linewidth=1, alpha=0.7)
    medians = [y.median for points in series for y in points.values()] or [1]
    low, high = _limits(medians, log)
    _scale(axes, "y", low, high, f"{y_label}, log scale" if low else y_label)
    axes.set_xscale("log", base=2)
    ticks = _log_spaced(sorted({x for points in series for x in points}))
    axes.set_xticks(ticks, [f"{x // 1024}k" if x % 1024 == 0 else f"{x:,}" for x in ticks])
    axes.xaxis.set(minor_locator=NullLocator(), label_text=x_label)
    axes.grid(axis="y")
    return to_svg(figure)


def roofline(groups: Sequence[Sequence[tuple[float, float, str]]], gb_per_s: float, gflops: float) -> Markup:
    """A point is its FLOPs per byte, its GFLOP/s and its colour. Each group has its own marker."""
    axes = (figure := new_figure()).add_subplot()
    ridge = gflops / gb_per_s
    for marker, points in zip(_MARKERS, groups, strict=False):
        for x, y, colour in points:
            axes.plot(x, y, marker, color=colour, ms=7, markeredgecolor=BACKGROUND, markeredgewidth=0.6)
    xs, ys, _ = zip(*(point for points in groups for point in points), strict=True)
    left, right = min(ridge, *xs) / 4, max(ridge, *xs) * 4
    axes.plot([left, ridge, right], [left * gb_per_s, gflops, gflops], color=FOREGROUND, zorder=1)
    _scale(axes, "x", left, right, "FLOPs per byte")
    _scale(axes, "y", min(left * gb_per_s, *ys) / 2, max(gflops, *ys) * 2, "GFLOP/s")
    axes.grid()
    return to_svg(figure)


def samples(rows: Sequence[tuple[str, Sequence[float], Estimate]], unit: str) -> Markup:
    """For each title: its samples in order, which shows drift, their median, and their histogram."""
    figure = new_figure(max(HEIGHT_IN, len(rows)))
    grid = figure.subplots(len(rows), 2, width_ratios=(5, 1), sharey="row", squeeze=False)
    for (axes, histogram), (title, values, centre) in zip(grid, rows, strict=True):
        stride = math.ceil(len(values) / _MOST_DOTS)
        axes.plot(range(1, len(values) + 1, stride), values[::stride], "o", color=ACCENT, markersize=3)
        axes.axhline(centre.median, color=FOREGROUND, linewidth=0.8)
        if centre.low and centre.high:
            axes.axhspan(centre.low, centre.high, color=ACCENT, alpha=0.15, linewidth=0)
        axes.set_title(title, loc="left", fontsize=8.5, pad=2)
        axes.set(ylabel=unit, ymargin=0.12)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(3))
        low, high, bins = min(values), max(values), min(20, 4 + len(values) // 5)
        spread = (low, high) if low < high else (low * 0.99, low * 1.01)
        histogram.hist(values, bins, range=spread, histtype="stepfilled", orientation="horizontal", fc=ACCENT)
        histogram.axis("off")
    grid[-1][0].set_xlabel("sample")
    return to_svg(figure)


def strips(rows: Sequence[tuple[str, Sequence[float], str]], unit: str, limit: float | None) -> Markup:
    """For each label: its samples as dots of its colour, from top to bottom in order, and their median."""
    axes = (figure := new_figure(_rows_height_in(len(rows)))).add_subplot()
    drawn = [limit] if limit else []
    for row, (_, values, colour) in enumerate(rows):
        dots = values[:: math.ceil(len(values) / _MOST_STRIP_DOTS)]
        heights = [row + 0.5 * ((index + 0.5) / len(dots) - 0.5) for index in range(len(dots))]
        axes.plot(dots, heights, "o", color=colour, markersize=3, markeredgewidth=0)
        axes.vlines(statistics.median(values), row - 0.36, row + 0.36, color=FOREGROUND, linewidth=1.2)
        drawn += dots
    _scale(axes, "x", *_limits(drawn), unit, limit=limit)
    _label_rows(axes, {label: row for row, (label, _, _) in enumerate(rows)}, len(rows))
    axes.grid(axis="x")
    return to_svg(figure)


def heatmap(
    cells: Mapping[tuple[int, int], tuple[float | None, str]],
    across: tuple[str, Sequence[object]],
    down: tuple[str, Sequence[object]],
) -> Markup:
    """Each column and row to a shade, from 0 (dark) to 1 or None (grey), and a text. Axes: name, values."""
    axes = (figure := new_figure()).add_subplot()
    for (x, y), (shade, text) in cells.items():
        colour = GRID if shade is None else colormaps["Blues"](0.85 - 0.7 * min(shade, 1))
        axes.bar(x, 0.94, 0.96, y - 0.47, color=colour, linewidth=0)
        if len(down[1]) * len(across[1]) <= _MOST_LABELLED_CELLS:
            contrast = FOREGROUND if shade is None else "#ffffff" if shade < 0.35 else "#111111"
            axes.text(x, y, text, ha="center", va="center", color=contrast)
    _categories(axes, "x", *across)
    _categories(axes, "y", *down)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return to_svg(figure)


def _limits(values: Sequence[float], log: bool = False) -> tuple[float, float]:
    low, high = min(values), max(values)
    return (low / 1.6, high * 1.6) if low > 0 and (log or high > _LOG_BEYOND * low) else (0, high * 1.15 or 1)


def _scale(
    axes: Axes, name: Literal["x", "y"], low: float, high: float, label: str, limit: float | None = None
) -> None:
    """An axis that starts above 0 is logarithmic. A `limit` on x is drawn as a dashed line."""
    axis = axes.xaxis if name == "x" else axes.yaxis
    axes.update({f"{name}scale": "log" if low > 0 else "linear", f"{name}lim": (low, high)})
    if low > 0:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 400 * low else (1,)))
    else:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axis.set(major_formatter="{x:,.10g}", minor_locator=NullLocator(), label_text=label)
    if limit:
        axes.axvline(limit, color=FOREGROUND, linestyle="--", linewidth=1)


def _categories(axes: Axes, name: Literal["x", "y"], label: str, values: Sequence[object]) -> None:
    places = range(0, len(values) if label else 0, math.ceil(len(values) / 12))
    (axes.xaxis if name == "x" else axes.yaxis).set_ticks(places, [str(values[at])[:14] for at in places])
    axes.update({f"{name}label": label, f"{name}lim": (-0.5, len(values) - 0.5)})


def _label_rows(axes: Axes, centres: Mapping[str, float], rows: float) -> None:
    labels = ["\n".join(shortened(line, LABEL_CHARACTERS) for line in text.split("\n")) for text in centres]
    axes.set_yticks(list(centres.values()), labels)
    axes.set_ylim(rows - 0.4, -0.6)
    axes.tick_params(left=False)


def _rows_height_in(rows: float) -> float:
    return 0.8 + 0.22 * rows


def _log_spaced(values: Sequence[int]) -> list[int]:
    """Those of the sorted values whose labels have room on a log axis."""
    kept = list(values[:1])
    for value in values[1:]:
        if math.log(value / kept[-1]) * _MOST_LOG_TICKS >= math.log(values[-1] / values[0]) - 1e-9:
            kept.append(value)
    return kept
