"""Works out how a table is laid out on a narrow screen or a sheet."""

from kprof.report.parts import Swatch, Table

# The style sheet has a rule for each: the widths, in pixels, below which a table's rows are stacked.
STACK_WIDTHS = (480, 640, 800, 960, 1140)
_LONG_CHARACTERS = 26  # A longer cell wraps, and is given this much room.
_CHARACTER_PX, _CELL_PADDING_PX, _PAGE_PADDING_PX = 8, 20, 80


def is_long(cell: str | Swatch) -> bool:
    return len(_text(cell)) > _LONG_CHARACTERS


def stack_class(table: Table) -> str:
    """Figures can be scrolled to, but a sentence that runs off the screen cannot be read."""
    if not table.columns or not any(is_long(cell) for row in table.rows for cell in row):
        return ""
    width_px = _PAGE_PADDING_PX
    for heading, *cells in zip(table.columns, *table.rows, strict=False):
        longest = max(map(len, [*heading.replace("_", " ").split(), *map(_text, cells)]))
        width_px += min(longest, _LONG_CHARACTERS) * _CHARACTER_PX + _CELL_PADDING_PX
    return next((f"stack-{limit}" for limit in STACK_WIDTHS if width_px <= limit), "stack-always")


def _text(cell: str | Swatch) -> str:
    return cell.text if isinstance(cell, Swatch) else cell
