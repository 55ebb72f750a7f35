"""Makes matplotlib draw inline SVG that follows the page's colours, light or dark."""

import io
import itertools
import re
import warnings

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

# Narrow enough that its text can be read on a phone, where a chart is as wide as the screen.
WIDTH_IN, HEIGHT_IN = 4.0, 2.5
FONT_PT = 9
# Placeholder colours, which become the page's CSS variables.
FOREGROUND, GRID, BACKGROUND, TEXT, SHADE = "#010101", "#020202", "#030303", "#040404", "#050505"
_VARIABLES = {FOREGROUND: "--muted", GRID: "--line", BACKGROUND: "--panel", TEXT: "--text", SHADE: "--link"}

matplotlib.rcParams.update(
    {
        "svg.fonttype": "none",
        "text.parse_math": False,  # Labels come from users' models.
        "font.size": FONT_PT,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "axes.formatter.useoffset": False,
        "axes.edgecolor": GRID,
        "grid.color": GRID,
        "grid.linewidth": 0.6,
        **dict.fromkeys(("xtick.color", "ytick.color"), GRID),
        **dict.fromkeys(
            ("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), FOREGROUND
        ),
    }
)
_chart_numbers = itertools.count()


def new_figure(height_in: float = HEIGHT_IN) -> Figure:
    """Every chart has one width, so that its text has one size on the page."""
    return Figure(figsize=(WIDTH_IN, height_in), layout="constrained")


def to_svg(figure: Figure, remark: str = "") -> Markup:
    """A `remark` explains a sign that the chart came to need, and stands below it."""
    text = io.StringIO()
    # Ids are hashes, and the salt keeps those of two charts on one page apart.
    with matplotlib.rc_context({"svg.hashsalt": str(next(_chart_numbers))}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, in its own fonts.
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=metadata)
    box = re.search(r'viewBox="[^"]*"', text.getvalue())
    assert box
    # The first <defs> holds a style sheet that would restyle the page.
    body = text.getvalue().partition("</defs>")[2]
    body = re.sub(r'<g id="[^"]*">', "<g>", body)
    body = re.sub(r"<[^>]*>", _restyle, body)
    svg = Markup(f'<svg {box[0]} role="img">' + re.sub(r"\s*\n\s*", " ", body))
    return svg + Markup('<p class="note">{}</p>').format(remark) if remark else svg


def _restyle(tag: re.Match[str]) -> str:
    text = re.sub(r" ?font-family: [^;\"]*;?", "", tag[0])
    text = re.sub(r"(\.\d\d)\d+(?=[\s\"])", r"\1", text)
    for colour, variable in _VARIABLES.items():
        text = text.replace(colour, f"var({variable})")
    return text
