"""The errors whose message is meant for the user, and is shown without a traceback."""

import difflib
from collections.abc import Iterable

from kprof.redaction import printable


class KprofError(Exception):
    """Something the user can put right. The message names the cause and the fix."""

    def __str__(self) -> str:
        return printable(super().__str__())


class ConfigError(KprofError):
    """A config that cannot be run. Raised before any job starts."""


class Skip(KprofError):
    """A job that cannot exist here. It is stored as `skipped`, with this reason."""


def nearest(word: object, valid: Iterable[object]) -> str:
    """The end of a message about a wrong name: the nearest valid one, then all of them."""
    names = [str(name) for name in valid]
    lowered = {name.lower(): name for name in names}
    close = difflib.get_close_matches(str(word).lower(), lowered, n=1, cutoff=0.4)
    guess = f"Did you mean '{lowered[close[0]]}'? " if close else ""
    return f"{guess}Valid: {', '.join(names)}."


def first_line(error: BaseException) -> str:
    """Of a library's message, whose other lines are advice or a traceback."""
    return str(error).strip().partition("\n")[0]


def type_and_message(error: BaseException) -> str:
    """On one line, and short enough to quote in a message."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
