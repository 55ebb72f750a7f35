"""The names of a trace's signposts: kprof's sections, the user's own, and those that are not found."""

import difflib
import math
from collections.abc import Callable, Collection, Iterable

from kprof.errors import KprofError
from kprof.measure.labels import END_SUFFIX, KIND_PREFIX, STAGE_PREFIX
from kprof.traces.trace import printable

SECTIONS = EAGER_SECTION, TRACE_SECTION = "eager", "trace"


def user_signposts(names: Collection[str]) -> list[str]:
    return [name for name in names if not name.startswith((STAGE_PREFIX, KIND_PREFIX))]


def signposted_range(
    annotations: Callable[[], Iterable[tuple[float, float, str]]],
    names: Collection[str],
    start: str | None,
    end: str | None,
) -> list[float]:
    """From where the first annotation named `start` begins to where the next one named `end` ends."""
    bounds = [-math.inf, math.inf]
    for side, written in enumerate((start, end)):
        if written:
            name = printable(written)
            closing = name not in names and name.removesuffix(END_SUFFIX) in names
            wanted = name.removesuffix(END_SUFFIX) if closing else name
            edges = (until if side or closing else since for since, until, n in annotations() if n == wanted)
            edge = next((us for us in edges if us > bounds[0]), None)
            if edge is None:
                raise missing_signpost(wanted, names, start and printable(start))
            bounds[side] = edge
    return bounds


def missing_signpost(name: str, names: Collection[str], after: str | None = None) -> KprofError:
    """The error for a range's end that was not found. `after` is the start that it had to follow."""
    name = printable(name)
    if name in names:
        return KprofError(f"the signpost '{name}' does not come after '{after}'")
    if not names:
        return KprofError(f"there is no signpost '{name}': the trace has no signposts at all")
    lowered = {known.lower(): known for known in names}
    near = [known for known in lowered if name.lower() in known][:4]
    near += difflib.get_close_matches(name.lower(), lowered, n=5, cutoff=0.5)
    shown = [lowered[known] for known in dict.fromkeys(near)] or (user_signposts(names) or list(names))[:10]
    listed = ", ".join(f"'{known}'" for known in shown)
    return KprofError(f"there is no signpost '{name}'. {'Near it' if near else 'The first ones'}: {listed}")
