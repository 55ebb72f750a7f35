"""Finds the calls that a user names for `kprof.instrument`: by path, by class, by function or by object."""

import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

from kprof.errors import KprofError, nearest
from kprof.measure.layer_kinds import children, is_module
from kprof.measure.signposts import CallSite

_DEPTH = 12


def find_calls(model: object, target: Any) -> list[CallSite]:
    if isinstance(target, list) or (isinstance(target, tuple) and isinstance(target[0], str)):
        return [call for one in target for call in find_calls(model, one)]
    if isinstance(target, str):
        calls = _by_path(model, target.split(".") if target else [], "the model")
        named = [
            getattr(call.owner, call.method) for call in calls if not call.entry and call.method != "__call__"
        ]
        return calls + [
            call for method in named if inspect.ismethod(method) for call in _references(model, method)
        ]
    if isinstance(target, tuple) and len(target) == 2:
        return _at(target[0], _member(target[0], str(target[1]), type(target[0]).__name__))
    if isinstance(target, type):
        if not any("__call__" in vars(base) for base in target.__mro__):
            raise KprofError(
                f"instances of {target.__name__} are not callable: name ({target.__name__}, 'method')"
            )
        return [CallSite(target)]
    if inspect.ismethod(target):
        return [CallSite(target.__self__, method=target.__name__), *_references(model, target)]
    if _is_instance(target):
        return [CallSite(target)]
    if callable(target):
        if calls := _references(model, target):
            return calls
        raise KprofError(
            f"neither the model nor any imported module holds {target!r}: name (owner, 'attribute')"
        )
    raise KprofError(f"{target!r:.80} is not callable: name a path, a class, a function or (owner, 'method')")


def _is_instance(value: object) -> bool:
    """Callable through a class written in Python. Any other callable is replaced where it is held."""
    return not isinstance(value, type) and inspect.isfunction(
        inspect.getattr_static(type(value), "__call__", None)
    )


def _is_container(value: object) -> bool:
    return isinstance(value, Mapping | list | tuple) and not is_module(value)


def _members(value: Any) -> dict[Any, Any]:
    """What it holds, without running any property."""
    if _is_container(value):
        return dict(value) if isinstance(value, Mapping) else dict(enumerate(value))
    slots = [n for c in type(value).__mro__ for n in vars(c).get("__slots__", ()) if not n.startswith("__")]
    held = {name: getattr(value, name, None) for name in slots} | dict(getattr(value, "__dict__", {}))
    if is_module(value):
        held |= value if isinstance(value, dict) else dict(children(value))
    return held


def _member(owner: Any, name: str, where: str) -> Any:
    """The key, index or attribute that `name` spells."""
    members = _members(owner)
    key = next((key for key in members if str(key) == name), name)
    if key in members or hasattr(owner, name):
        return key
    names = [*members, *([] if _is_container(owner) else dir(owner))]
    public = dict.fromkeys(str(known) for known in names if not str(known).startswith("_"))
    raise KprofError(f"{where} has no '{name}'. {nearest(name, public)}"[:600])


def _is_entry(owner: Any, key: Any) -> bool:
    return key in owner if isinstance(owner, Mapping) else isinstance(key, int)


def _value(owner: Any, key: Any) -> Any:
    return owner[key] if _is_entry(owner, key) else getattr(owner, key)


def _by_path(owner: Any, steps: list[str], where: str) -> list[CallSite]:
    if not steps:
        return find_calls(owner, owner)
    if steps[0] == "*":
        keys = [key for key in _members(owner) if not str(key).startswith("_")]
        keys = [key for key in keys if len(steps) > 1 or callable(_value(owner, key))]
        keys = [key for key in keys if not isinstance(_value(owner, key), type)]
        if is_module(owner):
            keys = [key for key in keys if is_module(_value(owner, key))]
        if not keys:
            raise KprofError(f"'*' matches nothing in {where}")
    else:
        keys = [_member(owner, steps[0], where)]
    if len(steps) == 1:
        return [call for key in keys for call in _at(owner, key)]
    return [call for key in keys for call in _by_path(_value(owner, key), steps[1:], f"'{key}'")]


def _at(owner: Any, key: Any) -> list[CallSite]:
    value = _value(owner, key)
    if not callable(value):
        raise KprofError(
            f"'{key}' is a {type(value).__name__}, which is not callable: name one of its methods"
        )
    if _is_instance(value):
        return [CallSite(value)]
    if isinstance(owner, tuple):
        raise KprofError(f"entry {key} of a tuple cannot be replaced: keep such functions in a list")
    return [CallSite(owner, method=key, entry=_is_entry(owner, key))]


def _references(model: object, function: object) -> list[CallSite]:
    """Every place that it may be called from: modules that imported it, and the model's members."""
    bound = inspect.ismethod(function)
    modules = [] if bound else [m for m in list(sys.modules.values()) if type(m) is types.ModuleType]
    calls = [
        CallSite(m, method=name)
        for m in modules
        for name, value in list(vars(m).items())
        if value is function
    ]
    for owner in _reachable(model, set(), _DEPTH):
        members = {} if isinstance(owner, tuple) else _members(owner)
        keys = [
            k
            for k, v in members.items()
            if v is function or (bound and inspect.ismethod(v) and v == function)
        ]
        calls += [call for key in keys for call in _at(owner, key)]
    if bound:
        return calls
    # A method that is named through its class, as in `Block.forward`.
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    *path, name = getattr(function, "__qualname__", "").split(".")
    classes = [_lookup(module, path), *(c for o in _reachable(model, set(), _DEPTH) for c in type(o).__mro__)]
    return calls + [
        CallSite(c, method=name) for c in set(classes) if isinstance(c, type) and _defines(c, name, function)
    ]


def _defines(owner: type, name: str, function: object) -> bool:
    found = vars(owner).get(name)
    return getattr(found, "__func__", found) is function


def _lookup(owner: object, path: list[str]) -> type | None:
    for name in path:
        owner = getattr(owner, name, None)
    return owner if isinstance(owner, type) else None


def _reachable(value: object, seen: set[int], depth: int) -> Iterator[Any]:
    if (
        id(value) in seen
        or not depth
        or inspect.isroutine(value)
        or isinstance(value, type | types.ModuleType)
    ):
        return
    seen.add(id(value))
    yield value
    for member in _members(value).values():
        yield from _reachable(member, seen, depth - 1)
