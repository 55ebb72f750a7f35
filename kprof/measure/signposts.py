"""Puts an observer around the calls of live objects without editing them, and takes it away again."""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

_ABSENT = object()


@dataclass(frozen=True, eq=False)
class Site:
    """Something that gets called, with the two labels that its time goes under. An empty one is inherited.

    `method` is a method of the owner, a method of all its instances if it is a class, or a function that it
    holds: as an attribute, or with `entry` under that key or index.
    """

    owner: Any
    stage: str
    kind: str
    method: Any = "__call__"
    entry: bool = False
    in_tree: bool = False  # `stage` is a path from the model's root, not a name within the enclosing stage.
    layer: int | None = None
    part: str | None = None
    parent: "Site | None" = None  # The enclosing site, within a MoE block.


# Given the site, the original callable and one call's arguments. It makes the call.
Observer = Callable[[Site, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class Signposts:
    """Can be installed again and again. Of two sites for the same call, the first counts.

    Python finds `__call__` on the class, so an object whose method is observed is moved to a subclass of
    its own class for the time being. Other instances, and the class itself, never change: a step timed
    without signposts runs exactly the code that it would run without kprof.
    """

    def __init__(self, sites: Iterable[Site], observer: Observer) -> None:
        unique: dict[tuple[int, object], Site] = {}
        for site in sites:
            unique.setdefault((id(site.owner), site.method), site)
        self._observer = observer
        self._held = [site for site in unique.values() if _is_held(site)]
        methods = [site for site in unique.values() if not _is_held(site)]
        tables: dict[type, dict[str, dict[int, Site]]] = {}
        for site in methods:
            tables.setdefault(type(site.owner), {}).setdefault(site.method, {})[id(site.owner)] = site
        observed = {base: _subclass(base, table, observer) for base, table in tables.items()}
        owners = {id(site.owner): site.owner for site in methods}.values()
        self._moves = [(owner, type(owner), observed[type(owner)]) for owner in owners]

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for owner, base, observed in self._moves:
                object.__setattr__(owner, "__class__", observed)
                undo.callback(object.__setattr__, owner, "__class__", base)
            for site in self._held:
                undo.callback(_replace(site, self._observer))
            yield


def _is_held(site: Site) -> bool:
    return (
        site.entry
        or isinstance(site.owner, type | types.ModuleType)
        or site.method in getattr(site.owner, "__dict__", ())
        or not inspect.isroutine(inspect.getattr_static(type(site.owner), site.method, None))
    )


def _subclass(base: type, methods: dict[str, dict[int, Site]], observer: Observer) -> type:
    def observed(name: str, sites: dict[int, Site]) -> Callable[..., Any]:
        @functools.wraps(getattr(base, name))  # Callers may inspect its signature.
        def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            original, site = getattr(super(subclass, self), name), sites.get(id(self))
            return observer(site, original, args, kwargs) if site else original(*args, **kwargs)

        return method

    members = {name: observed(name, sites) for name, sites in methods.items()}
    subclass: Any = type(base.__name__, (base,), {**members, "__module__": base.__module__, "__slots__": ()})
    return subclass  # type: ignore[no-any-return]


def _replace(site: Site, observer: Observer) -> Callable[[], object]:
    """Puts a wrapper in a function's place. Returns what undoes that."""
    owner, name = site.owner, site.method

    def wrap(original: Any) -> Callable[..., Any]:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return observer(site, original, args, kwargs)

        return wrapper

    if isinstance(owner, type):
        found, own = inspect.getattr_static(owner, name), vars(owner).get(name, _ABSENT)
        bound = isinstance(found, staticmethod | classmethod)
        setattr(owner, name, type(found)(wrap(found.__func__)) if bound else wrap(found))
        return lambda: delattr(owner, name) if own is _ABSENT else setattr(owner, name, own)
    # Not by `setattr`, which a frozen dataclass refuses and a framework's module intercepts.
    holder = owner if site.entry else getattr(owner, "__dict__", None)
    if site.entry or (holder is not None and name in holder):
        assert holder is not None
        original = holder[name]
        holder[name] = wrap(original)
        return lambda: holder.__setitem__(name, original)
    original = getattr(owner, name)
    object.__setattr__(owner, name, wrap(original))
    return lambda: object.__setattr__(owner, name, original) if holder is None else holder.pop(name)
