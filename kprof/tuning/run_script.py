"""Runs a user's script in this process, as `python FILE ARGS` would."""

import ast
import contextlib
import os
import random
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np
import torch

from kprof.plan.opened import note_opens
from kprof.plan.user_code import UserObject
from kprof.tuning.host_code import is_users, short_path
from kprof.tuning.launches import Gap
from kprof.tuning.problem import summary

_EXCUSED = "__kprof_excused__"


def run_script(
    file: Path, arguments: Sequence[str], seed: int, excused: Callable[[], bool] = lambda: False
) -> Gap | None:
    """Where and why it ended early, if it did. While `excused`, the script's own asserts all pass."""
    path = file.resolve()
    note_opens(UserObject(file, "__main__").files())
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update({"__file__": str(path), _EXCUSED: excused})
    sys.argv, sys.dont_write_bytecode = [str(file), *arguments], True
    # The working directory comes last, for a library that is checked from its own repository.
    sys.path[:] = [str(path.parent), *sys.path, str(Path.cwd())]
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)
    threads = set(threading.enumerate())
    try:
        # What it prints may hold values that were never computed, and times that were never taken.
        with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
            exec(compile(_with_excuses(ast.parse(path.read_bytes(), path)), path, "exec"), vars(main))
    except SystemExit as error:
        return stopped(error, file, f"exited with {error.code!r}") if error.code else None
    except Exception as error:
        return stopped(error, file, f"raised {summary(error)}")
    finally:
        for thread in set(threading.enumerate()) - threads:  # As Python does. A pool's threads never end.
            thread.join(0 if thread.daemon or "Executor" in thread.name else None)
    return None


def stopped(error: BaseException, file: Path, how: str) -> Gap:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
    reason = f"the script {how}, so any later launch was missed"
    if not frames:
        return Gap(file=str(file), line=getattr(error, "lineno", None), reason=reason)
    own = [frame for frame in frames if frame.filename == str(file.resolve())]
    if own and own[-1] is not frames[-1]:
        reason += f" (from {file}:{own[-1].lineno})"
    return Gap(file=short_path(frames[-1].filename), line=frames[-1].lineno, reason=reason)


def _with_excuses(tree: ast.Module) -> ast.Module:
    """`assert test` becomes `assert test or excused()`, so that launches inside the test still happen."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert):
            excuse = ast.Call(ast.Name(_EXCUSED, ast.Load()), [], [])
            node.test = ast.copy_location(ast.BoolOp(ast.Or(), [node.test, excuse]), node.test)
    return ast.fix_missing_locations(tree)
