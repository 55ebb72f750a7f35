"""What a kind's section is made of. All but a chart's SVG is plain text, which the template escapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from markupsafe import Markup

from kprof.report.formatting import UNKNOWN


@dataclass(frozen=True)
class Finding:
    """A sentence computed from the data. It links to the element whose id is `anchor`."""

    text: str
    anchor: str
    next_step: str | None = None
    in_view: bool = False  # Neither it nor its job is folded under "more".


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


Cells = dict[str, str | Swatch]  # One row of a table, by column.


@dataclass(frozen=True)
class Table:
    """One without rows is left off the page. One without columns is a list of names and values."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Swatch]]
    note: str = ""
    anchor: str = ""
    text_columns: int = 1  # The leading ones. The others hold figures, and are set flush right.
    folded: bool = False
    # For one that covers several jobs: what holds for all its rows, which is saved in place of the job.
    about: Mapping[str, str] | None = None

    @classmethod
    def of(cls, title: str, rows: Sequence[Mapping[str, str | Swatch]], *args: Any, **options: Any) -> Self:
        """From rows that name their columns. A cell that a row lacks is unknown."""
        columns = list(dict.fromkeys(name for row in rows for name in row))
        return cls(title, columns, [[row.get(c, UNKNOWN) for c in columns] for row in rows], *args, **options)


@dataclass(frozen=True)
class Chart:
    title: str
    svg: Markup
    note: str = ""
    legend: Sequence[Swatch] = ()
    anchor: str = ""


@dataclass(frozen=True)
class CodeBlock:
    """Text to paste, after any warnings about it and the files that it needs, which the page holds."""

    title: str
    code: str
    note: str = ""
    anchor: str = ""
    warnings: Sequence[str] = ()
    files: Mapping[str, str] = field(default_factory=dict)  # Each label to its path from `reports/`.
    folded: bool = True


Part = Table | Chart | CodeBlock | str  # A string is a paragraph.


@dataclass(frozen=True)
class Section:
    """`blocks` are shown in order; charts that follow each other share a row."""

    findings: Sequence[Finding] = ()
    tiles: Sequence[Tile] = ()
    blocks: Sequence[Part] = ()
    phase: str | None = None  # The timing that is summarised beside the findings, if not the first.
