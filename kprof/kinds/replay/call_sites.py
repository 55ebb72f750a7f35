"""Finds the modules behind a user's callable, and the call sites within them."""

import functools
import inspect
from typing import Any

from kprof.measure.layer_kinds import is_module, module_sites, subtree_sites
from kprof.measure.signposts import CallSite


def modules_of(function: Any) -> dict[str, Any]:
    """The modules that a callable is, or holds as a method, a partial, a closure or a plain object does."""
    if is_module(function):
        return {"model": function}
    if isinstance(function, functools.partial):
        return modules_of(function.func) | {
            f"model{i}": a for i, a in enumerate(function.args) if is_module(a)
        }
    if inspect.ismethod(function):
        return modules_of(function.__self__)
    held = dict(getattr(function, "__dict__", {}))
    if inspect.isfunction(function):
        variables = inspect.getclosurevars(function)
        held |= {**variables.globals, **variables.nonlocals}
    return {name: value for name, value in held.items() if is_module(value)}


def sites_of(modules: dict[str, Any]) -> list[CallSite]:
    """Where there are several modules, each one's name starts its stages."""
    if len(modules) == 1:
        return module_sites(*modules.values())
    return [site for name, module in modules.items() for site in subtree_sites(module, name)]
