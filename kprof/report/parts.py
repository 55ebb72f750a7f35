"""What a kind's section is made of. All but a chart's SVG is plain text, which the template escapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from markupsafe import Markup


@dataclass(frozen=True)
class Finding:
    """A sentence computed from the data. It links to the element whose id is `anchor`."""

    text: str
    anchor: str
    next_step: str | None = None


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Swatch:
    """A name beside its colour: a legend entry, or a table cell."""

    text: str
    colour: str


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Swatch]]
    note: str = ""
    anchor: str = ""
    text_columns: int = 1  # The leading ones. The others hold figures, and are set flush right.
    folded: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    svg: Markup
    note: str = ""
    legend: Sequence[Swatch] = ()
    anchor: str = ""


@dataclass(frozen=True)
class Section:
    """`blocks` are shown in order; charts that follow each other share a row. A string is a paragraph."""

    findings: Sequence[Finding]
    tiles: Sequence[Tile] = ()
    blocks: Sequence[Table | Chart | str] = ()
    template: str | None = None  # Included after the blocks, with `context`.
    context: Mapping[str, object] = field(default_factory=dict)
    phase: str | None = None  # The timing that stands beside the findings, if not the first.
