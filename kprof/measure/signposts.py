"""Puts an observer around methods of live objects without editing them, and takes it away again."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Site:
    """A method of one object, with the two labels that its time goes under."""

    owner: object
    stage: str
    kind: str
    method: str = "__call__"


# Given the site, its original bound method and that call's arguments. It makes the call.
Observer = Callable[[Site, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class Signposts:
    """Can be installed again and again, at the cost of one assignment per object.

    Python finds `__call__` on the class, so each object is moved to a subclass of its own class for the
    time being. Other instances, and the class itself, never change: a step timed without signposts runs
    exactly the code that it would run without kprof.
    """

    def __init__(self, sites: Iterable[Site], observer: Observer) -> None:
        tables: dict[type, dict[str, dict[int, Site]]] = {}
        owners = {}
        for site in sites:
            tables.setdefault(type(site.owner), {}).setdefault(site.method, {}).setdefault(
                id(site.owner), site
            )
            owners[id(site.owner)] = site.owner
        observed = {base: _subclass(base, methods, observer) for base, methods in tables.items()}
        self._moves = [(owner, type(owner), observed[type(owner)]) for owner in owners.values()]

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        try:
            for owner, _, observed in self._moves:
                object.__setattr__(owner, "__class__", observed)
            yield
        finally:
            for owner, base, _ in self._moves:
                object.__setattr__(owner, "__class__", base)


def _subclass(base: type, methods: dict[str, dict[int, Site]], observer: Observer) -> type:
    def observed(original: Any, sites: dict[int, Site]) -> Callable[..., Any]:
        def method(self: object, /, *args: Any, **kwargs: Any) -> Any:
            site = sites.get(id(self))
            if site is None:
                return original(self, *args, **kwargs)
            return observer(site, original.__get__(self), args, kwargs)

        return method

    members = {name: observed(getattr(base, name), sites) for name, sites in methods.items()}
    return type(base.__name__, (base,), {**members, "__module__": base.__module__, "__slots__": ()})
