"""Notes the errors of a script, whether they end it or not: each may hide the launches after it."""

import ast
import concurrent.futures
import contextlib
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import triton

from kprof.tuning.host_code import is_users, short_path
from kprof.tuning.launches import Gap
from kprof.tuning.problem import summary

# A handler for one of these also catches whatever the stand-in cannot do.
_BROAD = {"BaseException", "Exception", "RuntimeError", "AssertionError"}


class ScriptErrors:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._gaps: dict[tuple[str, int | None], Gap] = {}

    @property
    def gaps(self) -> list[Gap]:
        return list(self._gaps.values())

    def note(self, error: BaseException, how: str) -> None:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
        file, line = str(self._file), getattr(error, "lineno", None)
        reason = f"the script {how}, so later launches may have been missed"
        if frames:
            file, line = short_path(frames[-1].filename), frames[-1].lineno
        own = [frame for frame in frames if frame.filename == str(self._file.resolve())]
        if own and own[-1] is not frames[-1]:
            reason += f" (from {self._file}:{own[-1].lineno})"
        self._gaps[file, line] = Gap(file=file, line=line, reason=reason)

    def note_caught(self) -> None:
        """From inside a handler. A launch that does not fit has its own row."""
        error = sys.exception()
        if error and not isinstance(error, triton.OutOfResources | ImportError):
            self.note(error, f"caught {summary(error)}")

    @contextlib.contextmanager
    def in_threads(self) -> Iterator[None]:
        """Ends when the script's threads and their tasks have, as Python does."""
        pool, before = concurrent.futures.ThreadPoolExecutor, set(threading.enumerate())
        submit = pool.submit
        tasks: set[concurrent.futures.Future[Any]] = set()

        def forget(task: concurrent.futures.Future[Any]) -> None:
            if task.cancelled() or not task.exception():  # Its result may be a large tensor.
                tasks.discard(task)

        def submitted(*args: Any, **kwargs: Any) -> Any:
            tasks.add(task := submit(*args, **kwargs))
            task.add_done_callback(forget)
            return task

        def ended(error: BaseException | None) -> None:
            if error:
                self.note(error, f"raised {summary(error)} in a thread")

        with (
            mock.patch.object(pool, "submit", submitted),
            mock.patch.object(threading, "excepthook", lambda failure: ended(failure.exc_value)),
        ):
            yield
            # A pool's threads never end, so its tasks are waited for.
            pooled = set(concurrent.futures.thread._threads_queues)
            for thread in set(threading.enumerate()) - before - pooled:
                thread.join(0 if thread.daemon else None)
            for task in list(tasks):
                ended(None if task.cancelled() else task.exception())

    @contextlib.contextmanager
    def in_pytest(self) -> Iterator[None]:
        """`pytest.main` only returns its status, which many scripts drop."""
        import pytest

        main = pytest.main

        def with_plugin(args: Any = None, plugins: Any = None) -> Any:
            return main(args, [*(plugins or ()), self])

        with mock.patch.object(pytest, "main", with_plugin):
            yield

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        self.note(call.excinfo.value, f"raised {summary(call.excinfo.value)} in {node.name}")


def is_broad(caught: ast.expr | None) -> bool:
    return not caught or any(getattr(node, "id", "") in _BROAD for node in ast.walk(caught))
