"""The check that lets labels pass from eager ops to replayed ones by position."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TypeVar

Identity = TypeVar("Identity")


def first_difference(
    eager: Sequence[Identity], replayed: Sequence[Identity], describe: Callable[[Identity], str] = str
) -> str | None:
    """None if the two sequences are equal. Otherwise a clause that names the first op at which they part.

    An identity is whatever makes two ops the same one: a name, or a name with shapes or a program hash.
    Ops are counted from 1.
    """
    lengths = f"eager has {len(eager):,} ops and the replay {len(replayed):,}"
    for index, (expected, found) in enumerate(zip_longest(eager, replayed)):
        op = f"op {index + 1:,}"
        if index >= len(replayed):
            return f"the replay ends before {op}, {describe(eager[index])} ({lengths})"
        if index >= len(eager):
            return f"eager ends before {op} of the replay, {describe(replayed[index])} ({lengths})"
        if expected != found:
            both = f"{op} is {describe(eager[index])} in eager and {describe(replayed[index])} in the replay"
            return both if len(eager) == len(replayed) else f"{both} ({lengths})"
    return None
