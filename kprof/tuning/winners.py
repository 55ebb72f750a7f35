"""A stored winner: what one `@triton.autotune` was tuning for, and its fastest config.

Servers import this through `use_tuned`, so it needs the standard library alone.
"""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

WINNERS_FILE = "winners.json"


@dataclass(frozen=True)
class TuningKey:
    """Launches with equal keys share one config."""

    kernel: str  # The Triton function's name.
    source: str  # A digest of it, and of the Triton functions and constants that it uses.
    values: dict[str, Any]  # The arguments that the decorator's `key` names.
    dtypes: dict[str, str]  # Of each tensor argument.


@dataclass(frozen=True)
class Winner:
    key: TuningKey
    config: dict[str, Any]  # From `config_values`.


def tuning_key(autotuner: Any, arguments: Mapping[str, Any]) -> TuningKey:
    """`arguments` are the launch's, by name, as they reach `Autotuner.run`."""
    given = {name: arguments[name] for name in autotuner.arg_names if name in arguments}
    source = "\n".join(_sources(autotuner.base_fn, set()))
    return TuningKey(
        autotuner.base_fn.__name__,
        hashlib.sha256(source.encode()).hexdigest()[:16],
        {name: _plain(given[name]) for name in autotuner.keys if name in given},
        {name: str(value.dtype) for name, value in given.items() if hasattr(value, "dtype")},
    )


def config_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """A `triton.Config`'s `all_kwargs()`, as JSON can hold them."""
    return {name: _plain(value) for name, value in values.items()}


def _plain(value: Any) -> Any:
    if type(value).__name__ == "constexpr":
        value = value.value
    if isinstance(value, int | float | str | None):
        return value
    if hasattr(value, "shape"):
        return value.item() if type(value).__module__ == "numpy" and not value.shape else str(value.shape)
    return getattr(_python_function(value), "__name__", None) or str(value)


def _sources(function: Any, seen: set[Any]) -> Iterator[str]:
    """Triton's own hash changes when a kernel moves down a line, and the interpreter has none."""
    seen.add(function)
    tree: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    tree.decorator_list = []
    yield ast.unparse(tree)
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    scope = function.__globals__ | {name: cell.cell_contents for name, cell in cells}
    for node in ast.walk(tree):
        value = _resolve(node, scope)
        if type(value).__name__ == "constexpr":
            yield f"{ast.unparse(node)} = {_plain(value)!r}"
        elif (called := _python_function(value)) and called not in seen:
            yield from _sources(called, seen)


def _resolve(node: ast.AST, scope: Mapping[str, Any]) -> Any:
    """What a name, or an attribute of a module other than Triton's, refers to."""
    if isinstance(node, ast.Attribute) and inspect.ismodule(owner := _resolve(node.value, scope)):
        return None if owner.__name__.partition(".")[0] == "triton" else getattr(owner, node.attr, None)
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def _python_function(value: Any) -> Any:
    """The function under `@triton.jit`, or None."""
    function = getattr(value, "fn", None) if type(value).__module__.startswith("triton.") else None
    return (
        function if inspect.isfunction(function) and not function.__module__.startswith("triton.") else None
    )
