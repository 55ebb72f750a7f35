"""Reads the Python on the stack: where a call comes from, and what becomes of the value that it returns."""

import ast
import functools
import inspect
import linecache
import os
import sysconfig
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from types import FrameType

import numpy
import torch
import triton

_STANDARD = sysconfig.get_path("stdlib")
_MACHINERY = tuple(f"{Path(str(each.__file__)).parent}{os.sep}" for each in (torch, triton, numpy))
_OURS = f"{Path(__file__).parent}{os.sep}"
# Calls that only pass a value on, and those that only show or check it.
_PURE = {"abs", "all", "any", "bool", "float", "format", "int", "len", "max", "min", "round", "str", "sum"}
_PURE |= {"allclose", "array_equal", "isclose", "isfinite", "isnan", "mean", "repr"}
_SHOWS = {"print", "pprint", "write", "debug", "info", "warn", "warning", "error", "exit"}


def _stack() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def is_users(file: str) -> bool:
    """Whether it is the script or a library under test."""
    standard = file.startswith(_STANDARD) and "-packages" not in file
    return not (standard or file.startswith((*_MACHINERY, _OURS, "<")))


def caller() -> FrameType:
    """The innermost frame of the user's. Their own wrappers of Triton's `run` are passed over."""
    frames = list(_stack())
    users = (frame for frame in frames if is_users(frame.f_code.co_filename))
    return next((frame for frame in users if not _wraps_a_kernel(frame)), frames[-1])


def caller_line() -> str:
    frame = caller()
    return f"{short_path(frame.f_code.co_filename)}:{frame.f_lineno}"


def _wraps_a_kernel(frame: FrameType) -> bool:
    wraps = frame.f_code.co_name == "run" and frame.f_locals.get("self")
    return isinstance(wraps, triton.runtime.KernelInterface)


def short_path(file: str) -> str:
    """From the working directory, or else as a library's module."""
    if "-packages/" in file:
        return file.rpartition("-packages/")[2]
    return os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file


def is_caught(exception: str) -> bool:
    """Whether any frame is inside a `try` with a handler that names this exception."""
    for frame in _stack():
        if exception in "".join(linecache.getlines(frame.f_code.co_filename)):
            for node in (n for n in _parents(frame.f_code.co_filename) if isinstance(n, ast.Try)):
                inside = node.body[0].lineno <= frame.f_lineno <= (node.body[-1].end_lineno or 0)
                if inside and any(h.type and exception in ast.unparse(h.type) for h in node.handlers):
                    return True
    return False


def only_shown(frame: FrameType) -> bool:
    """Whether the value that this frame is waiting for is only printed or checked, and steers nothing."""
    node = _running(frame)
    return node is not None and _only_shown(node, _parents(frame.f_code.co_filename), set())


def passing_truth(frame: FrameType) -> bool:
    """The truth value with which a check in this frame's statement passes."""
    parents, truth = _parents(frame.f_code.co_filename), True
    node = _running(frame)
    if isinstance(node, ast.Assert | ast.If):  # The test for truth has the position of the whole statement.
        node = node.test
        while isinstance(node, ast.UnaryOp):
            node = node.operand
    while node and not isinstance(node, ast.stmt):
        truth ^= isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
        node = parents[node]
    return truth ^ (isinstance(node, ast.If) and any(map(_ends, node.body)))


@functools.cache
def _parents(file: str) -> dict[ast.AST, ast.AST]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return {}
    return {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}


def _running(frame: FrameType) -> ast.AST | None:
    position = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    nodes = (node for node in _parents(frame.f_code.co_filename) if isinstance(node, ast.expr | ast.stmt))
    found = [n for n in nodes if (n.lineno, n.end_lineno, n.col_offset, n.end_col_offset) == position]
    return found[-1] if found else None


def _only_shown(node: ast.AST, parents: dict[ast.AST, ast.AST], followed: set[str]) -> bool:
    while not isinstance(node, ast.stmt):
        child, node = node, parents[node]
        if isinstance(node, ast.Call) and child is not node.func:
            if _called(node) == "append" and isinstance(node.func, ast.Attribute):
                return _name_only_shown(node.func.value, parents, followed)
            if _called(node) not in _PURE and not _shows(node):
                return False
        chooses = isinstance(node, ast.IfExp | ast.BoolOp) and _may_launch(node, child)
        chooses |= isinstance(node, ast.Subscript) and child is node.slice
        if chooses or isinstance(node, ast.comprehension | ast.Lambda | ast.NamedExpr | ast.Yield):
            return False
    match node:
        case ast.Assign(targets=[target]) | ast.AugAssign(target=target) | ast.AnnAssign(target=target):
            return _name_only_shown(target, parents, followed)
        case ast.If():
            return not any(_may_launch(line, None) for line in (*node.body, *node.orelse)) and all(
                isinstance(line, ast.Expr | ast.Raise | ast.Pass) for line in (*node.body, *node.orelse)
            )
    return isinstance(node, ast.Assert | ast.Raise | ast.Expr)


def _name_only_shown(target: ast.AST, parents: dict[ast.AST, ast.AST], followed: set[str]) -> bool:
    """Every use of the name in the function that sets it, or in the file if it may be global."""
    if not isinstance(target, ast.Name):
        return False
    if target.id in followed:
        return True
    scope: ast.AST = target
    while scope in parents and not (isinstance(scope, ast.FunctionDef) and _is_local(target.id, scope)):
        scope = parents[scope]
    uses = (n for n in ast.walk(scope) if isinstance(n, ast.Name) and n.id == target.id)
    return all(_only_shown(n, parents, {*followed, target.id}) for n in uses if isinstance(n.ctx, ast.Load))


def _is_local(name: str, function: ast.FunctionDef) -> bool:
    nodes = list(ast.walk(function))
    shared = any(isinstance(node, ast.Global | ast.Nonlocal) and name in node.names for node in nodes)
    stored = any(isinstance(n, ast.Name) and n.id == name and isinstance(n.ctx, ast.Store) for n in nodes)
    return stored and not shared


def _may_launch(node: ast.AST, except_in: ast.AST | None) -> bool:
    """Whether it calls anything that does more than compute with a value, show it or raise."""
    excepted = set(ast.walk(except_in)) if except_in else set()
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call) and each not in excepted)
    names = (_called(call) for call in calls if not _shows(call))
    return not all(
        name in (*_PURE, "item") or name.endswith(("Error", "Exception", "Exit")) for name in names
    )


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _shows(call: ast.Call) -> bool:
    return _called(call) in _SHOWS or _called(call).startswith("assert")


def _ends(line: ast.stmt) -> bool:
    calls = (node for node in ast.walk(line) if isinstance(node, ast.Call))
    return isinstance(line, ast.Raise) or any(_called(call) == "exit" for call in calls)
