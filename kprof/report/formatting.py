"""Formats numbers for people: three significant digits, decimal units, and a dash for what is not known."""

import math
from collections.abc import Container, Sequence

from kprof.records.stats import Estimate

UNKNOWN = "\N{EN DASH}"


def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if value == 0:
        return "0"
    decimals = max(0, 2 - math.floor(math.log10(abs(float(f"{value:.3g}")))))
    return f"{value:,.{decimals}f}"


def count(value: int | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    if 0 < abs(share) < 0.0005:
        return "<0.1%" if share > 0 else "-0.0%"
    return f"{share:.1%}" if abs(share) < 0.0995 else f"{share:.0%}"


def duration(ms: float | None) -> str:
    if ms is None:
        return UNKNOWN
    if abs(ms) >= 999.5:
        return f"{number(ms / 1e3)} s"
    return f"{number(ms * 1e3)} µs" if 0 < abs(ms) < 0.1 else f"{number(ms)} ms"


def scaled(value: float | None, unit: str) -> str:
    """`scaled(2.5e9, "B/s")` is "2.50 GB/s"."""
    if value is None:
        return UNKNOWN
    step = min(5, max(0, math.floor(math.log10(abs(float(f"{value:.3g}"))) / 3))) if value else 0
    return f"{number(value / 1000**step)} {' kMGTP'[step].strip()}{unit}"


def size(size_bytes: float | None) -> str:
    return scaled(size_bytes, "B")


def microseconds(us: float | None) -> str:
    return duration(None if us is None else us / 1e3)


def times(ratio: float | None) -> str:
    return UNKNOWN if ratio is None else f"{ratio:.2f}\N{MULTIPLICATION SIGN}"


def plural(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[: characters - 1]}…"


def aligned(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> list[str]:
    """A table for a terminal. The columns in `left` hold text. A short row's last cell may run on."""
    columns = max(map(len, rows), default=0)
    sized = [row if len(row) == columns else row[:-1] for row in rows]
    widths = [max(len(row[n]) for row in sized if n < len(row)) for n in range(columns)]
    padded = (
        [(cell.ljust if n in left else cell.rjust)(widths[n]) for n, cell in enumerate(r)] for r in rows
    )
    return ["  ".join(cells).rstrip() for cells in padded]


def ratio_range(low: float | None, high: float | None) -> str:
    return UNKNOWN if low is None or high is None else f"{low:.2f} to {high:.2f}"


def interval(estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None:
        return UNKNOWN
    return f"{number(estimate.low)} to {number(estimate.high)}"


def change(ratio: Estimate) -> str:
    """A ratio as a signed percentage, with its interval."""
    text = f"{ratio.median - 1:+.1%}"
    if ratio.low is None or ratio.high is None:
        return text
    return f"{text} (95% interval {ratio.low - 1:+.1%} to {ratio.high - 1:+.1%})"
