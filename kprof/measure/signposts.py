"""Puts an observer around the calls of live objects without editing them, and takes it away again."""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

_ABSENT = object()
Undo = Callable[[], object]


@dataclass(frozen=True, eq=False)
class CallSite:
    """Something that gets called, with the two labels that its time goes under. An empty one is inherited.

    `method` is a method of the owner, a method of all its instances if it is a class, or a function that it
    holds: as an attribute, or with `entry` under that key or index.
    """

    owner: Any
    stage: str = ""
    kind: str = ""
    method: Any = "__call__"
    entry: bool = False
    in_tree: bool = False  # `stage` is a path from the model's root, not a name within the enclosing stage.
    layer: int | None = None
    part: str | None = None
    parent: "CallSite | None" = None  # The enclosing site, within a MoE block.


# Given the site, the original callable and one call's arguments. It makes the call.
Observer = Callable[[CallSite, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class Signposts:
    """Can be installed again and again. Of two sites for the same call, the first counts.

    Python finds `__call__` on the class, so a method is wrapped there, for the chosen objects alone.
    Changing a class makes the interpreter drop what it has optimised, also for a step that is then timed
    without signposts. So with `beside_timing`, objects are moved to a subclass for the time being instead.
    """

    def __init__(self, sites: Iterable[CallSite], observer: Observer, beside_timing: bool = False) -> None:
        unique: dict[tuple[int, object], CallSite] = {}
        for site in sites:
            unique.setdefault((id(site.owner), site.method), site)
        self._changes = [partial(_replace, site, observer) for site in unique.values() if _is_attribute(site)]
        tables: dict[type, dict[str, dict[int, CallSite]]] = {}
        for site in (site for site in unique.values() if not _is_attribute(site)):
            tables.setdefault(type(site.owner), {}).setdefault(site.method, {})[id(site.owner)] = site
        for base, table in tables.items():
            if beside_timing and type(base) is type and not _has_subclass_hook(base):
                subclass = type(base.__name__, (base,), {"__module__": base.__module__, "__slots__": ()})
                for name, chosen in table.items():
                    _wrap_method(subclass, name, chosen, observer)
                owners = {key: site.owner for chosen in table.values() for key, site in chosen.items()}
                self._changes += [partial(_swap_class, owner, subclass) for owner in owners.values()]
            else:
                self._changes += [partial(_wrap_method, base, *item, observer) for item in table.items()]

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for change in self._changes:
                undo.callback(change())
            yield


def _is_attribute(site: CallSite) -> bool:
    return (
        site.entry
        or isinstance(site.owner, type | types.ModuleType)
        or site.method in getattr(site.owner, "__dict__", ())
        or not inspect.isfunction(inspect.getattr_static(type(site.owner), site.method, None))
    )


def _has_subclass_hook(base: type) -> bool:
    return any("__init_subclass__" in vars(parent) for parent in base.__mro__[:-1])


def _swap_class(owner: object, subclass: type) -> Undo:
    undo = partial(object.__setattr__, owner, "__class__", type(owner))
    object.__setattr__(owner, "__class__", subclass)
    return undo


def _wrap_method(cls: type, name: str, sites: dict[int, CallSite], observer: Observer) -> Undo:
    own = vars(cls).get(name)

    @functools.wraps(getattr(cls, name))  # Callers may inspect its signature.
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        original = own.__get__(self) if own else getattr(super(cls, self), name)
        site = sites.get(id(self))
        return observer(site, original, args, kwargs) if site else original(*args, **kwargs)

    return _set_on_class(cls, name, method)


def _set_on_class(cls: type, name: str, value: object) -> Undo:
    own = vars(cls).get(name, _ABSENT)
    setattr(cls, name, value)
    return partial(delattr, cls, name) if own is _ABSENT else partial(setattr, cls, name, own)


def _replace(site: CallSite, observer: Observer) -> Undo:
    """Puts a wrapper in a function's place. What the model itself puts there meanwhile is left alone."""
    owner, name = site.owner, site.method

    def wrap(original: Any) -> Callable[..., Any]:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return observer(site, original, args, kwargs)

        return wrapper

    if isinstance(owner, type):
        found = inspect.getattr_static(owner, name)
        if isinstance(found, staticmethod | classmethod):
            return _set_on_class(owner, name, type(found)(wrap(found.__func__)))
        wrapper = wrap(getattr(owner, name))
        return _set_on_class(owner, name, wrapper if hasattr(found, "__get__") else staticmethod(wrapper))
    # Not by `setattr`, which a frozen dataclass refuses and a framework's module intercepts.
    holder: Any = owner if site.entry else getattr(owner, "__dict__", {})
    if site.entry or name in holder:
        original = holder[name]
        holder[name] = wrapper = wrap(original)

        def undo() -> None:
            with contextlib.suppress(LookupError):
                if holder[name] is wrapper:
                    holder[name] = original

        return undo
    original = getattr(owner, name)
    object.__setattr__(owner, name, wrapper := wrap(original))
    back = partial(holder.pop, name) if name in holder else partial(object.__setattr__, owner, name, original)
    return lambda: getattr(owner, name, None) is wrapper and back()
