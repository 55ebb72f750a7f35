"""General charts. Each takes plain numbers, labels and colours, and returns inline SVG."""

import math
import statistics
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import Affine2D

from kprof.records.stats import Estimate
from kprof.report.canvas import BACKGROUND, FOREGROUND, GRID, HEIGHT_IN, SHADE, TEXT, new_figure, to_svg
from kprof.report.colours import ACCENT, SERIES
from kprof.report.crowding import spread
from kprof.report.formatting import shortened

MARKER_SIGNS = "●▲■"  # The first of `MARKERS`, as text for a caption.
LABEL_CHARACTERS = 24
MARKERS = "o^sDv<>p"
_LOG_BEYOND = 12  # The ratio of the largest value to the smallest.
_MAX_WHISKER = 1.5  # Of the longest bar. An interval of three samples can be many times as long.
_CUT = "An arrowhead marks an interval that goes on beyond it."
_LINE_CHARACTERS, _PLOT_CHARACTERS = 50, 40  # Across a whole chart, and beside an axis of figures.
_MIN_BAR_CHARACTERS = 7  # The length of the longest bar, below which panels go one under another.
_MARKER_PT = 7
_ROOFLINE_PT = 210.0, 135.0  # The least that its labels leave of a chart.
_FAINTEST, _STRONGEST = 0.08, 0.52  # Opacities on which text can be read, on the light page and the dark one.
_MAX_DOTS, _MAX_STRIP_DOTS, _MAX_LABELLED_ROWS = 300, 80, 16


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
    every = [bar for panel in panels.values() for bar in panel]
    line = _beside(rows)
    needed = max(_longest(panels) + 3, _longest(bar.text for bar in every) + _MIN_BAR_CHARACTERS)
    across = len(panels) if needed * len(panels) <= line else 1
    down = len(panels) // across
    least_in = 0 if compact else HEIGHT_IN
    figure = new_figure(max(_rows_height_in(down * total + 1.5 * (down - 1)), least_in))
    grid = figure.subplots(down, across, sharey=True, sharex=bool(unit), squeeze=False).flatten()
    left = min([0, *(bar.value for bar in every)])
    right, cut = (limit or 0) * 1.15, False
    for axes, (title, panel) in zip(grid, panels.items(), strict=True):
        right, next_row = right if unit else 0, dict(tops)
        longest = max((max(bar.value, bar.marker or 0) for bar in panel), default=0)
        for bar in panel:
            row, end = next_row[bar.label], max(bar.value, bar.marker or 0, 0)
            next_row[bar.label] += 1
            axes.barh(row, bar.value, color=bar.colour, height=0.7)
            if bar.low is not None:
                shown = left, _MAX_WHISKER * longest
                high = bar.value if bar.high is None else bar.high
                cut |= _draw_interval(axes, "x", row, (bar.low, high), shown, FOREGROUND)
                end = max(end, min(high, shown[1]))
            if bar.marker:
                axes.plot(bar.marker, row, "D", color=bar.colour, markersize=5, markeredgecolor=BACKGROUND)
            axes.annotate(bar.text, (end, row), (5, 0), textcoords="offset points", va="center")
            room = max(0.3, 1 - across * (len(bar.text) + 2) / line)
            right = max(right, left + (end - left) / room)
        _scale(axes, "x", left, right or 1, "" if unit == "%" else unit, limit=limit)
        axes.set_title(textwrap.fill(title, line - 3), loc="left", fontsize=9, fontweight="bold")
        axes.tick_params(left=False, bottom=bool(unit), labelbottom=bool(unit))
        axes.spines["bottom"].set_visible(bool(unit))
        if unit == "%":
            axes.xaxis.set_major_formatter(lambda share, _: f"{share * 100:g}%")
        _thin_x_ticks(axes, line // across - 3)
    _label_rows(grid[0], {label: tops[label] + (size - 1) / 2 for label, size in rows.items()}, total - gap)
    return to_svg(figure, _CUT * cut)


def _draw_interval(
    axes: Axes,
    along: Literal["x", "y"],
    at: float,
    interval: tuple[float, float],
    shown: tuple[float, float],
    colour: str,
) -> bool:
    """Returns whether it reaches beyond what is shown, where it ends in an arrowhead."""
    ends = max(interval[0], shown[0]), min(interval[1], shown[1])
    (axes.hlines if along == "x" else axes.vlines)(at, *ends, color=colour, linewidth=1.1)
    # Carets, whose tip is on the point: left and right, or down and up.
    for end, true_end, caret in zip(ends, interval, (4, 5) if along == "x" else (7, 6), strict=True):
        if end != true_end:
            place = (end, at) if along == "x" else (at, end)
            axes.plot(*place, marker=caret, color=colour, markersize=6, clip_on=False)
    return ends != interval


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
    estimates = [y for points in series for y in points.values()]
    medians = [y.median for y in estimates] or [1]
    # The axis makes room for intervals, as far as that leaves the medians apart.
    least, most = min(medians) / _MAX_WHISKER, max(medians) * _MAX_WHISKER
    low, high = _limits(medians, log)
    low = min([low, *(y.low / 1.05 for y in estimates if y.low and y.low >= least)])
    high = max([high, *(y.high * 1.05 for y in estimates if y.high and y.high <= most)])
    cut = False
    for points, colour, marker in zip(series, SERIES, MARKERS, strict=False):
        xs = sorted(points)
        axes.plot(xs, [points[x].median for x in xs], color=colour, marker=marker, ms=4.5, linewidth=1.4)
        for x, y in points.items():
            if y.low is not None and y.high is not None:
                cut |= _draw_interval(axes, "y", x, (y.low, y.high), (low, high), colour)
    _scale(axes, "y", low, high, f"{y_label}, log scale" if low else y_label)
    axes.set_xscale("log", base=2)
    axes.set_xticks(sorted({x for points in series for x in points}))
    axes.xaxis.set_major_formatter(lambda x, _: f"{x / 1024:.0f}k" if x % 1024 == 0 else f"{x:,.0f}")
    axes.xaxis.set(minor_locator=NullLocator(), label_text=x_label)
    _thin_x_ticks(axes, _PLOT_CHARACTERS)
    axes.grid(axis="y")
    return to_svg(figure, _CUT * cut)


def roofline(groups: Sequence[Sequence[tuple[float, float, str]]], gb_per_s: float, gflops: float) -> Markup:
    """A point is its FLOPs per byte, its GFLOP/s and its colour. Each group has its own marker."""
    axes = (figure := new_figure()).add_subplot()
    ridge = gflops / gb_per_s
    marked = [(*point, marker) for marker, points in zip(MARKERS, groups, strict=False) for point in points]
    xs, ys, _, _ = zip(*marked, strict=True)
    left, right = min(ridge, *xs) / 4, max(ridge, *xs) * 4
    axes.plot([left, ridge, right], [left * gb_per_s, gflops, gflops], color=FOREGROUND, zorder=1)
    _scale(axes, "x", left, right, "FLOPs per byte")
    _scale(axes, "y", min(left * gb_per_s, *ys) / 2, max(gflops, *ys) * 2, "GFLOP/s")
    _thin_x_ticks(axes, _PLOT_CHARACTERS)
    axes.grid()
    to_points = axes.transScale + axes.transLimits + Affine2D().scale(*_ROOFLINE_PT)
    true_places = [(x, y) for x, y in to_points.transform(list(zip(xs, ys, strict=True)))]
    places = spread(true_places, _MARKER_PT + 1, _ROOFLINE_PT)
    for (x, y, colour, marker), true_place, place in zip(marked, true_places, places, strict=True):
        drawn_x, drawn_y = to_points.inverted().transform(place or true_place)
        if place and place != true_place:
            axes.plot([x, drawn_x], [y, drawn_y], color=colour, linewidth=0.8, zorder=2)
            axes.plot(x, y, "o", color=colour, ms=2.5, mec=BACKGROUND, mew=0.4, zorder=4)
        axes.plot(drawn_x, drawn_y, marker, color=colour, ms=_MARKER_PT, mec=BACKGROUND, mew=0.6, zorder=3)
    remark = "A marker that would cover another is moved, and a line leads to its true place."
    if crowded := places.count(None):
        remark += f" There is no room to move {crowded:,} of the {len(places):,}."
    return to_svg(figure, remark * (places != true_places))


def samples(rows: Sequence[tuple[str, Sequence[float], Estimate]], unit: str) -> Markup:
    """For each title: its samples in order, which shows drift, their median, and their histogram."""
    figure = new_figure(max(HEIGHT_IN, len(rows)))
    grid = figure.subplots(len(rows), 2, width_ratios=(5, 1), sharey="row", squeeze=False)
    for (axes, histogram), (title, values, centre) in zip(grid, rows, strict=True):
        stride = math.ceil(len(values) / _MAX_DOTS)
        axes.plot(range(1, len(values) + 1, stride), values[::stride], "o", color=ACCENT, markersize=3)
        axes.axhline(centre.median, color=FOREGROUND, linewidth=0.8)
        if centre.low and centre.high:
            axes.axhspan(centre.low, centre.high, color=ACCENT, alpha=0.15, linewidth=0)
        axes.set_title(textwrap.fill(title, _PLOT_CHARACTERS - 6), loc="left", fontsize=9, pad=2)
        axes.set(ylabel=unit, ymargin=0.12)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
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
        dots = values[:: math.ceil(len(values) / _MAX_STRIP_DOTS)]
        heights = [row + 0.5 * ((index + 0.5) / len(dots) - 0.5) for index in range(len(dots))]
        axes.plot(dots, heights, "o", color=colour, markersize=3, markeredgewidth=0)
        axes.vlines(statistics.median(values), row - 0.36, row + 0.36, color=FOREGROUND, linewidth=1.2)
        drawn += dots
    _scale(axes, "x", *_limits(drawn), unit, limit=limit)
    centres = {label: row for row, (label, _, _) in enumerate(rows)}
    _label_rows(axes, centres, len(rows))
    _thin_x_ticks(axes, _beside(centres) - 3)
    axes.grid(axis="x")
    return to_svg(figure)


def heatmap(
    cells: Mapping[tuple[int, int], tuple[float | None, str]],
    across: tuple[str, Sequence[object]],
    down: tuple[str, Sequence[object]],
) -> Markup:
    """Each column and row to a shade, from 0 (strongest) to 1 or None (blank), and a text.

    An axis is its name and its values.
    """
    needed = max(_longest(text for _, text in cells.values()), _longest(map(str, across[1]))) + 1
    fits = needed * len(across[1]) <= _beside(shortened(str(value), 14) for value in down[1]) - 4
    if not fits and len(across[1]) > len(down[1]):
        return heatmap({(y, x): cell for (x, y), cell in cells.items()}, down, across)
    labelled = fits and len(down[1]) <= _MAX_LABELLED_ROWS
    height_in = max(HEIGHT_IN, 0.3 + _rows_height_in(min(len(down[1]), _MAX_LABELLED_ROWS)))
    axes, key = (figure := new_figure(height_in)).subplots(2, height_ratios=(8 * height_in, 1))
    for (x, y), (shade, text) in cells.items():
        axes.bar(x, 0.94, 0.96, y - 0.47, **_shaded(shade))
        if labelled:
            axes.text(x, y, text, ha="center", va="center", color=FOREGROUND if shade is None else TEXT)
    _categories(axes, "x", *across)
    _categories(axes, "y", *down)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    _draw_key(key, sorted((shade, text) for shade, text in cells.values() if shade is not None))
    return to_svg(figure)


def _shaded(shade: float | None) -> dict[str, Any]:
    """One colour over the page's own, so that the strongest cell stands out most on a dark page too."""
    if shade is None:
        return {"fill": False, "edgecolor": GRID, "linewidth": 0.6}
    return {"color": SHADE, "alpha": _STRONGEST - (_STRONGEST - _FAINTEST) * min(shade, 1), "linewidth": 0}


def _draw_key(axes: Axes, cells: Sequence[tuple[float, str]]) -> None:
    """The shades from the strongest cell to the faintest, between those two cells' texts."""
    axes.axis("off")
    if cells and cells[0][0] < cells[-1][0]:
        (first, first_text), (last, last_text) = cells[0], cells[-1]
        for step in range(5):
            axes.bar(step, 1, 1, **_shaded(first + (min(last, 1) - first) * step / 4))
        axes.text(-0.8, 0.45, first_text, ha="right", va="center")
        axes.text(4.8, 0.45, last_text, va="center")
        axes.set(xlim=(-6, 10), ylim=(0, 1))


def _longest(texts: Iterable[str]) -> int:
    """The characters of the longest line."""
    return max((len(line) for text in texts for line in text.split("\n")), default=0)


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
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 400 * low else (1,), numticks=9))
    else:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axis.set(major_formatter="{x:,.10g}", minor_locator=NullLocator(), label_text=label)
    if limit:
        axes.axvline(limit, color=FOREGROUND, linestyle="--", linewidth=1)


def _categories(axes: Axes, name: Literal["x", "y"], label: str, values: Sequence[object]) -> None:
    texts = [shortened(str(value), 14) for value in values]
    most = _MAX_LABELLED_ROWS if name == "y" else (_PLOT_CHARACTERS - 6) // (_longest(texts) + 1)
    places = range(0, len(values) if label else 0, math.ceil(len(values) / most))
    (axes.xaxis if name == "x" else axes.yaxis).set_ticks(places, [texts[at] for at in places])
    axes.update({f"{name}label": label, f"{name}lim": (-0.5, len(values) - 0.5)})


def _label_rows(axes: Axes, centres: Mapping[str, float], rows: float) -> None:
    labels = ["\n".join(shortened(line, LABEL_CHARACTERS) for line in text.split("\n")) for text in centres]
    axes.set_yticks(list(centres.values()), labels)
    axes.set_ylim(rows - 0.4, -0.6)
    axes.tick_params(left=False)


def _rows_height_in(rows: float) -> float:
    return 0.75 + 0.2 * rows


def _beside(labels: Iterable[str]) -> int:
    """The characters that are left across a chart whose rows have these labels."""
    return _LINE_CHARACTERS - min(_longest(labels), LABEL_CHARACTERS)


def _thin_x_ticks(axes: Axes, characters: int) -> None:
    """Keeps those whose labels have room on an axis of this length."""
    left, right = axes.get_xlim()
    ticks = [tick for tick in axes.get_xticks() if left <= tick <= right]
    gap = (_longest(axes.xaxis.get_major_formatter().format_ticks(ticks)) + 1) / characters
    scale = math.log if axes.get_xscale() == "log" else float
    kept = ticks[:1]
    for tick in ticks[1:]:
        if scale(tick) - scale(kept[-1]) >= gap * (scale(right) - scale(left)):
            kept.append(tick)
    axes.set_xticks(kept)
