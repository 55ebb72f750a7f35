"""Calls functions in a child process, so that a crash, a hang or a kill costs that call alone."""

import contextlib
import gc
import importlib
import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import ForkingPickler
from pathlib import Path, PosixPath
from typing import Any, Self

import psutil

from kprof.errors import KprofError
from kprof.gc_pause import gc_paused
from kprof.isolate import hangs
from kprof.isolate.output import Relay
from kprof.redaction import redact

# The child imports this very copy of kprof, and nothing from the working directory (-P).
_BOOT = "import sys; sys.path.insert(0, sys.argv[1]); import kprof.isolate as i; del sys.path[0]; i._serve()"
_EXIT_GRACE_S = 10
_DUMP_GRACE_S = 2
_LONGEST_POLL_S = 2**31 // 1000  # Some 25 days. A longer limit is none.
_MESSAGE_CHARACTERS, _TRACEBACK_CHARACTERS = 4000, 40_000

_Child = tuple[Connection, subprocess.Popen[bytes]]
_spares: dict[object, _Child] = {}


class Raised(KprofError):
    """The function raised an unexpected exception. `details` holds its traceback."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details


class Died(KprofError):
    """The child ended in the middle of a call. A negative `status` is a signal."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class TimedOut(KprofError):
    """The call outlasted its time limit, and the child was killed."""


class Worker:
    """One child process that serves calls in turn. It never outlives its parent.

    Its output goes to `log`. With `echo` it goes to the parent's stderr, if there is no log or on request.
    """

    def __init__(
        self,
        env: Mapping[str, str] | None = None,
        log: Path | None = None,
        echo: bool = True,
        python: Sequence[str] = (sys.executable,),
    ) -> None:
        key = _spare_key(env, python)
        has_spare = key in _spares and _spares[key][1].poll() is None  # Ctrl-C ends a spare too.
        self._connection, self._process = _spares.pop(key) if has_spare else _start(env, python)
        assert self._process.stdout
        self.process = psutil.Process(self._process.pid)
        self._relay = Relay(self._process.stdout, log, echo)

    def call(self, function: str, *arguments: object, timeout_s: float | None = None) -> Any:
        """Runs `module:name` in the child. Arguments and result must pickle."""
        try:
            self._connection.send((function, arguments))
            if not self._connection.poll(timeout_s if timeout_s and timeout_s < _LONGEST_POLL_S else None):
                where = self._where_it_hangs()
                self.kill()
                self._process.wait()
                raise TimedOut(f"no answer within {timeout_s:g} s{where}")
            returned, value = self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            raise Died(_describe_exit(status), status) from None
        if not returned:
            raise value
        return value

    def kill(self) -> None:
        """The child and all below it, such as a stalled compiler. Any thread may call it."""
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def _where_it_hangs(self) -> str:
        """The end of a sentence. A worker may be waiting for one of its own, so the deepest answer counts."""

        def stacks() -> list[hangs.Stack]:
            return hangs.serving_stacks(self._relay.tail.decode(errors="replace"))

        where = ""
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                if _BOOT in process.cmdline():
                    known, deadline = len(stacks()), time.monotonic() + _DUMP_GRACE_S
                    process.send_signal(hangs.DUMP_SIGNAL)
                    while len(stacks()) == known and time.monotonic() < deadline:
                        time.sleep(0.02)
                    where = f": it was {hangs.describe(stacks()[-1])}" if stacks() else where
        return where

    def close(self, kill: bool = False) -> None:
        self._connection.close()
        if not kill:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_GRACE_S)
        self._process.kill()
        self._process.wait()
        assert self._process.stdin
        self._process.stdin.close()
        self._relay.join(_EXIT_GRACE_S)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(kill=kind is not None and not issubclass(kind, KprofError))


@contextlib.contextmanager
def spare_worker(env: Mapping[str, str], modules: Sequence[str]) -> Iterator[None]:
    """Starts importing these at once, in the process that the first Worker with this `env` will take."""
    key = _spare_key(env, (sys.executable,))
    _spares[key] = _start(env, (sys.executable,), modules)
    try:
        yield
    finally:
        if unused := _spares.pop(key, None):
            with unused[0], unused[1] as process:
                process.kill()


def _spare_key(env: Mapping[str, str] | None, python: Sequence[str]) -> object:
    return frozenset((name, value) for name, value in (env or {}).items() if value), tuple(python)


def _start(env: Mapping[str, str] | None, python: Sequence[str], modules: Sequence[str] = ()) -> _Child:
    ours, theirs = Pipe()
    root = Path(__file__).resolve().parents[2]
    with theirs:
        return ours, subprocess.Popen(
            [*python, "-P", "-u", "-c", _BOOT, str(root), str(theirs.fileno()), *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[theirs.fileno()],
            env={**os.environ, **(env or {})},
        )


def _path(text: str) -> Path:
    return Path(text)


# The child may be another Python, and 3.13 pickles a path under a module that 3.12 lacks.
ForkingPickler.register(PosixPath, lambda path: (_path, (str(path),)))


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"the process exited with status {status}"
    if -status == signal.SIGKILL:
        return "the process was killed (SIGKILL), which usually means that memory ran out"
    if -status == signal.SIGILL:
        return "the process met an illegal instruction (SIGILL): a library was built for a newer processor"
    return f"the process ended on signal {-status} ({signal.strsignal(-status)})"


def _clipped(text: str, limit: int) -> str:
    text = redact(text)
    return text if len(text) <= limit else f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"


def _exit_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)  # Nothing is ever written: this returns when the parent's end closes.
    os._exit(1)


def _import_ahead(modules: Sequence[str]) -> None:
    # The call that needs the module raises it again.
    with gc_paused(freeze=True), contextlib.suppress(Exception):
        for module in modules:
            importlib.import_module(module)


def _serve() -> None:
    connection = Connection(int(sys.argv[2]))
    os.set_inheritable(connection.fileno(), False)
    threading.Thread(target=_exit_with_parent, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    hangs.dump_stacks_on_signal()
    with contextlib.suppress(OSError):
        # When memory runs out, Linux should pick this process and spare the scheduler.
        Path("/proc/self/oom_score_adj").write_text("1000")
    _import_ahead(sys.argv[3:])
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            gc.freeze()  # The parent waits for the exit, where a framework's cycles take most of the time.
            return
        try:
            connection.send((True, pkgutil.resolve_name(function)(*arguments)))
        except KprofError as error:
            error.args = tuple(
                _clipped(part, _MESSAGE_CHARACTERS) if isinstance(part, str) else part for part in error.args
            )
            connection.send((False, error))
        except Exception as error:
            summary = f"{type(error).__name__}: {error}".strip().removesuffix(":")
            details = _clipped(traceback.format_exc(), _TRACEBACK_CHARACTERS)
            connection.send((False, Raised(_clipped(summary, _MESSAGE_CHARACTERS), details)))
