"""Moves the markers of a chart apart where they would hide each other."""

import math
from collections.abc import Iterator, Sequence

Point = tuple[float, float]
_MAX_RINGS = 4


def spread(places: Sequence[Point], gap: float, box: Point) -> list[Point | None]:
    """Each marker's own place or the nearest free one in a box from (0, 0), or None if none is near."""
    taken: list[Point | None] = []
    for place in places:
        inside = (at for at in _around(place, gap) if 0 <= at[0] <= box[0] and 0 <= at[1] <= box[1])
        free = (at for at in inside if all(math.dist(at, other) >= gap for other in taken if other))
        taken.append(next(free, None))
    return taken


def _around(place: Point, gap: float) -> Iterator[Point]:
    """Itself, then rings. Each starts straight below it, since above may be over a roof."""
    yield place
    for ring in range(1, _MAX_RINGS + 1):
        radius, count = (ring + 0.5) * gap, 8 * ring
        for step in sorted(range(-count // 2, count // 2), key=abs):
            angle = 2 * math.pi * step / count
            yield place[0] + radius * math.sin(angle), place[1] - radius * math.cos(angle)
