"""Runs a user's script in this process, as `python FILE ARGS` would."""

import ast
import contextlib
import importlib.util
import os
import random
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np
import torch

from kprof.plan.opened import note_opens
from kprof.plan.user_code import UserObject
from kprof.tuning.launches import Gap
from kprof.tuning.problem import summary
from kprof.tuning.script_errors import ScriptErrors, is_broad

_EXCUSED, _CAUGHT = "__kprof_excused__", "__kprof_caught__"


def run_script(
    file: Path, arguments: Sequence[str], seed: int, excused: Callable[[], bool] = lambda: False
) -> list[Gap]:
    """Where it raised errors. While `excused`, the script's own asserts all pass."""
    path, errors = file.resolve(), ScriptErrors(file)
    note_opens(UserObject(file, "__main__").files())
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update({"__file__": str(path), _EXCUSED: excused, _CAUGHT: errors.note_caught})
    sys.argv, sys.dont_write_bytecode = [str(file), *arguments], True
    # The working directory comes last, for a library that is checked from its own repository.
    sys.path[:] = [str(path.parent), *sys.path, str(Path.cwd())]
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)
    # What it prints may hold values that were never computed, and times that were never taken.
    with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere), errors.in_threads():
        try:
            tree = ast.parse(path.read_bytes(), path)
            with errors.in_pytest() if _imports_pytest(tree) else contextlib.nullcontext():
                exec(compile(_instrumented(tree), path, "exec"), vars(main))
        except SystemExit as error:
            if error.code:
                errors.note(error, f"exited with {error.code!r}")
        except Exception as error:
            errors.note(error, f"raised {summary(error)}")
    return errors.gaps


def _imports_pytest(tree: ast.Module) -> bool:
    names = (getattr(node, "module", None) or getattr(node, "name", None) for node in ast.walk(tree))
    return "pytest" in names and importlib.util.find_spec("pytest") is not None


def _instrumented(tree: ast.Module) -> ast.Module:
    """`assert test` becomes `assert test or excused()`, so that launches inside the test still happen.

    A broad `except` first notes what it caught, and a broad `suppress` gets such a handler inside it.
    """
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert):
            node.test = ast.copy_location(ast.BoolOp(ast.Or(), [node.test, _call(_EXCUSED)]), node.test)
        elif isinstance(node, ast.ExceptHandler) and is_broad(node.type):
            node.body.insert(0, ast.Expr(_call(_CAUGHT)))
        elif isinstance(node, ast.With) and any(map(_suppresses_broadly, node.items)):
            handler = ast.ExceptHandler(None, None, [ast.Expr(_call(_CAUGHT)), ast.Raise()])
            node.body = [ast.Try(node.body, [handler], [], [])]
    return ast.fix_missing_locations(tree)


def _suppresses_broadly(item: ast.withitem) -> bool:
    call = item.context_expr
    return isinstance(call, ast.Call) and ast.unparse(call.func).endswith("suppress") and is_broad(call)


def _call(name: str) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), [], [])
