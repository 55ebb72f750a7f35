"""The chart of what each user gets against what each GPU gives, as the batch grows."""

from collections.abc import Mapping, Sequence

from markupsafe import Markup
from matplotlib.ticker import LogLocator, NullLocator

from kprof.report.canvas import new_figure, to_svg
from kprof.report.charts import MARKERS
from kprof.report.colours import SERIES


def throughput_chart(curves: Sequence[Mapping[int, tuple[float, float]]]) -> Markup:
    """A curve maps each batch to tokens/s for a user and for a GPU. They take the colours of `SERIES`."""
    axes = (figure := new_figure()).add_subplot()
    for points, colour, marker in zip(curves, SERIES, MARKERS, strict=False):
        users, gpus = zip(*(points[batch] for batch in sorted(points)), strict=True)
        axes.plot(users, gpus, color=colour, marker=marker, markersize=4, linewidth=1.4)
    axes.set(xlabel="tokens/s for each user", ylabel="tokens/s for each GPU, log scale", yscale="log")
    axes.margins(0.05, 0.1)
    axes.set_xlim(left=0)
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_locator=NullLocator())
    axes.yaxis.set_major_formatter("{x:,.10g}")
    axes.grid()
    return to_svg(figure)
