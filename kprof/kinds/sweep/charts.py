"""The charts of a sweep: its funnel, and heatmaps over pairs of parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from markupsafe import Markup
from matplotlib import colormaps

from kprof.report.canvas import ACCENT, GRID, INK, new_axes, to_svg
from kprof.tuning.configs import ConfigRow

_MOST_LABELLED = 100  # Cells. More leave no room for text.

# The rows of one cell, to its shade from 0 (good, and dark) to 1, or None for grey, and its text.
Cell = Callable[[list[ConfigRow]], tuple[float | None, str]]


def funnel(steps: Mapping[str, int]) -> Markup:
    axes = new_axes()
    bars = axes.barh(list(steps), list(steps.values()), color=ACCENT, height=0.62)
    axes.bar_label(bars, [f"{count:,}" for count in steps.values()], padding=4)
    axes.set(xlim=(0, max(steps.values()) * 1.12), xticks=[])
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(left=False)
    axes.invert_yaxis()
    return to_svg(axes)


def heatmap(
    rows: Sequence[ConfigRow], down: tuple[str, list[Any]], across: tuple[str, list[Any]], cell: Cell
) -> Markup:
    """A parameter is its name and its values. One with an empty name stands for no parameter."""
    axes, colours = new_axes(), colormaps["Blues"]
    groups: dict[tuple[int, int], list[ConfigRow]] = {}
    for row in rows:
        y, x = (values.index(row.config.get(name)) for name, values in (down, across))
        groups.setdefault((y, x), []).append(row)
    for (y, x), members in groups.items():
        shade, text = cell(members)
        colour = GRID if shade is None else colours(0.85 - 0.7 * min(shade, 1))
        axes.bar(x, 0.94, 0.96, y - 0.47, color=colour, linewidth=0)
        if len(down[1]) * len(across[1]) <= _MOST_LABELLED:
            ink = INK if shade is None else "#ffffff" if shade < 0.35 else "#111111"
            axes.text(x, y, text, ha="center", va="center", color=ink)
    for axis, (name, values) in ((axes.yaxis, down), (axes.xaxis, across)):
        places = range(0, len(values) if name else 0, -(-len(values) // 12))
        axis.set_ticks(places, [str(values[place])[:14] for place in places])
        axis.set_label_text(name)
    axes.set(xlim=(-0.5, len(across[1]) - 0.5), ylim=(len(down[1]) - 0.5, -0.5))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return to_svg(axes)
