"""A digest of a user's code that stays the same when only its space grows."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path

from kprof.plan.fingerprint import digest

_PLAIN_CALLS = ("dict", "list", "range", "sorted", "tuple")


def code_digest(*files: Path) -> str:
    """Leaves out comments, a Kernel's `space=`, and the constants that serve nothing but a `space=`."""
    try:
        trees = [ast.parse(file.read_bytes()) for file in files]
    except (SyntaxError, ValueError):
        return digest([file.read_bytes().hex() for file in files])
    dropped: list[ast.AST] = []
    for call in (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if _makes_a_kernel(call):
            dropped += [keyword for keyword in call.keywords if keyword.arg == "space"]
            call.keywords = [keyword for keyword in call.keywords if keyword.arg != "space"]
    while idle := set(_read(dropped)) - set(_read(trees)):
        dropped += (constants := [line for tree in trees for line in tree.body if _constant(line) in idle])
        if not constants:
            break
        for tree in trees:
            tree.body = [line for line in tree.body if line not in constants]
    return digest([ast.dump(tree) for tree in trees])


def _makes_a_kernel(call: ast.Call) -> bool:
    function = ast.unparse(call.func)
    if function in ("replace", "dataclasses.replace") and call.args:
        return ast.unparse(call.args[0]).lower().endswith("kernel")
    return function in ("Kernel", "kprof.Kernel")


def _read(roots: Iterable[ast.AST]) -> Iterator[str]:
    """Every name by which this code may reach a constant of any of the files."""
    for node in (node for root in roots for node in ast.walk(root)):
        match node:
            case ast.Name(name, ast.Load()) | ast.Attribute(attr=name) | ast.alias(name, str()):
                yield name


def _constant(line: ast.stmt) -> str | None:
    """The name that this line gives to a value, if making the value does nothing else."""
    match line:
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            calls = (ast.unparse(node.func) for node in ast.walk(line) if isinstance(node, ast.Call))
            return name if all(call in _PLAIN_CALLS for call in calls) else None
    return None
