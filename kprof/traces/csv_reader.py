"""Reads a CSV table by column name, as its program wrote it or as a spreadsheet saved it again."""

import csv
import math
import re
from collections.abc import Iterator
from typing import TextIO

from kprof.errors import KprofError
from kprof.traces.trace import UNKNOWN, printable

_DELIMITERS = ",;\t|"
_MAX_LINE_LENGTH = 1 << 24
_BLANKS = {"", "-", "nan", "na", "n/a", "#n/a", "none", "null"}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*([.,]\d+)?")
_SPACING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3})")


def column_key(name: str) -> str:
    """A column's name without case, spacing or punctuation."""
    return re.sub(r"[^A-Z0-9]", "", name.upper())


def find_header(head: str, column: str) -> tuple[int, str] | None:
    """The number of lines above the first that has this column, and the delimiter."""
    for number, line in enumerate(re.split(r"\r\n|\r|\n", head)):
        if column_key(column) in column_key(line):
            delimiter = max(_DELIMITERS, key=line.count)
            if column_key(column) in map(column_key, line.split(delimiter)):
                return number, delimiter
    return None


class CsvReader:
    """Each row has one cell more than the header. That one is empty, and stands in for an absent column."""

    def __init__(self, text: TextIO, title_lines: int, delimiter: str) -> None:
        self._text, self._title_lines, self._delimiter = text, title_lines, delimiter
        self.ends_in_newline = True
        self.rounded_at: int | None = None  # The first line on which a number has lost digits.
        for _ in range(title_lines):
            text.readline()
        csv.field_size_limit(_MAX_LINE_LENGTH)
        self._reader = csv.reader(self._lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
        self._records = self._checked()
        self.header = next(self._records)
        self._keys = [column_key(name) for name in self.header]

    @property
    def line(self) -> int:
        return self._title_lines + self._reader.line_num

    def has(self, name: str) -> bool:
        return column_key(name) in self._keys

    def index(self, *names: str) -> int:
        """Of the first of these columns that is there."""
        for name in filter(self.has, names):
            if self._keys.count(column_key(name)) > 1:
                raise KprofError(f"it has two columns named {name}. Delete one.")
            return self._keys.index(column_key(name))
        return len(self.header)

    def rows(self) -> Iterator[list[str]]:
        width, short_at, short_width, short_rows = len(self.header), 0, 0, 0
        for row in self._records:
            if not any(row) or row == self.header or (len(row) == 1 and row[0].isspace()):
                continue
            short_at = 0
            if len(row) > width and any(cell.strip() for cell in row[width:]):
                raise KprofError(
                    f"line {self.line} has {len(row)} fields, and the header has {width}. "
                    f"A value that holds '{self._delimiter}' must be in quotes."
                )
            if len(row) < width:
                short_at, short_width, short_rows = self.line, len(row), short_rows + 1
                if not self.ends_in_newline:
                    break
            row[width:] = [""] * max(1, width + 1 - len(row))
            yield row
        # Some programs drop the empty cells that end a row, but then on more rows than the last.
        if short_at and (short_rows == 1 or not self.ends_in_newline):
            raise KprofError(
                f"it is cut off at line {short_at}, which has {short_width} of {width} fields. "
                "Copy the file again, or delete that line."
            )

    def number(self, row: list[str], column: int) -> float:
        """NaN for an empty cell."""
        text = row[column]
        if text.isdecimal() and len(text) < 20:
            return float(text)
        text = _SPACING.sub("", text.strip().lstrip("'")).replace("\N{MINUS SIGN}", "-")
        if text.lower() in _BLANKS:
            return UNKNOWN
        where = f"line {self.line}: {printable(self.header[column])} is '{printable(row[column])}'"
        as_written = self._delimiter == "," and "," not in text and text.count(".") == 1
        if _GROUPED.fullmatch(text) and not as_written:
            raise KprofError(
                f"{where}, which could have a thousands separator or a decimal mark. "
                "Save the file without thousands separators."
            )
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = UNKNOWN
        if not math.fabs(value) < 1e20:
            raise KprofError(f"{where}, which is not a valid number")
        digits, exponent, _ = text.lower().partition("e")
        if exponent and sum(map(str.isdigit, digits)) < len(f"{abs(value):.0f}"):
            self.rounded_at = self.rounded_at or self.line
        return value

    def optional_number(self, row: list[str], column: int) -> float:
        """A number that no total depends on: NaN if it cannot be read, rather than an error."""
        try:
            return self.number(row, column)
        except KprofError:
            return UNKNOWN

    def _lines(self) -> Iterator[str]:
        while line := self._text.readline(_MAX_LINE_LENGTH):
            self.ends_in_newline = line[-1] == "\n"
            if len(line) == _MAX_LINE_LENGTH:
                raise KprofError(f"line {self.line + 1} has over {_MAX_LINE_LENGTH:,} characters: is it CSV?")
            yield line

    def _checked(self) -> Iterator[list[str]]:
        try:
            yield from self._reader
        except csv.Error as error:
            if "end of data" in str(error):
                raise KprofError(
                    f"it is cut off at line {self.line}, inside a quoted value. Copy the file again."
                ) from None
            raise KprofError(f"line {self.line} is not valid CSV: {error}") from None
