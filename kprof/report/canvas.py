"""Makes matplotlib draw inline SVG that follows the page's colours, light or dark."""

import io
import itertools
import re
import warnings
import zlib

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kprof.report.parts import Swatch

# Stand-ins that become the page's own variables.
INK, GRID, PAPER = "#010101", "#020202", "#030303"
_VARIABLES = {INK: "var(--soft)", GRID: "var(--line)", PAPER: "var(--card)"}
ACCENT = "#0072b2"

# From Okabe and Ito's palette and Paul Tol's, both made to be told apart by the colour-blind.
_KINDS = {
    "embedding": "#7b68c8",
    "attention": "#0072b2",
    "norm": "#009e73",
    "ffn": "#e69f00",
    "router": "#cc79a7",
    "experts": "#d55e00",
    "shared_expert": "#d6c92e",
    "head": "#56b4e9",
    "linear": "#999933",
    "conv": "#aa4499",
    "solver": "#8c564b",
    "other": "#9aa0a6",
    "whole step": "#66707d",
}
# For series that are no layer kinds, so none is a kind's. Each is visible on the light page and the dark one.
SERIES = ("#44aa99", "#cc6677", "#8899cc", "#b8a038", "#3d8a4f", "#b0609a", "#ee8866", "#77aadd")
_SPARE = ("#228888", "#994466", "#117733", "#dd9999", "#4466aa", "#997700")

matplotlib.rcParams.update(
    {
        "svg.fonttype": "none",
        "text.parse_math": False,  # Labels come from users' models.
        "font.size": 8.5,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "axes.formatter.useoffset": False,
        "axes.edgecolor": GRID,
        "grid.color": GRID,
        "grid.linewidth": 0.6,
        **dict.fromkeys(("xtick.color", "ytick.color"), GRID),
        **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    }
)
_drawn = itertools.count()


def kind_colour(kind: str) -> str:
    """The same for a layer kind in every chart and table."""
    return _KINDS.get(kind) or _SPARE[zlib.crc32(kind.encode()) % len(_SPARE)]


def swatch(kind: str, text: str | None = None) -> Swatch:
    return Swatch(text or kind, kind_colour(kind))


def new_axes(height_in: float = 2.7) -> Axes:
    """Every chart has one width, so that its text has one size on the page."""
    return new_figure(height_in).add_subplot()


def new_figure(height_in: float = 2.7) -> Figure:
    return Figure(figsize=(5.2, height_in), layout="constrained")


def to_svg(drawing: Axes | Figure) -> Markup:
    figure = drawing.figure
    assert isinstance(figure, Figure)
    text = io.StringIO()
    # Ids are hashes, and the salt keeps those of two charts on one page apart.
    with matplotlib.rc_context({"svg.hashsalt": str(next(_drawn))}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, in its own fonts.
        figure.savefig(
            text,
            format="svg",
            transparent=True,
            metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")),
        )
    box = re.search(r'viewBox="[^"]*"', text.getvalue())
    assert box
    body = text.getvalue().partition("</defs>")[
        2
    ]  # The first holds a style sheet that would restyle the page.
    body = re.sub(r'<g id="[^"]*">', "<g>", body)
    body = re.sub(r"<[^>]*>", _restyle, body)
    return Markup(f'<svg {box[0]} role="img">' + re.sub(r"\s*\n\s*", " ", body))


def _restyle(tag: re.Match[str]) -> str:
    text = re.sub(r" ?font-family: [^;\"]*;?", "", tag[0])
    text = re.sub(r"(\.\d\d)\d+(?=[\s\"])", r"\1", text)
    for colour, variable in _VARIABLES.items():
        text = text.replace(colour, variable)
    return text
