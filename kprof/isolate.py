"""Calls functions in a child process, so that a crash, a hang or a kill costs that call alone."""

import contextlib
import os
import pkgutil
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import ForkingPickler
from pathlib import Path, PosixPath
from typing import IO, Any, Self

from kprof.errors import KprofError
from kprof.redaction import redact, redact_stream

# The child imports this very copy of kprof, and nothing from the working directory (-P).
_BOOT = "import sys; sys.path.insert(0, sys.argv[1]); import kprof.isolate as i; del sys.path[0]; i._serve()"
_EXIT_GRACE_S = 10


class Raised(KprofError):
    """The function raised an unexpected exception. `details` holds its traceback."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details


class Died(KprofError):
    """The child ended in the middle of a call."""


class TimedOut(KprofError):
    """The call outlasted its time limit, and the child was killed."""


class Worker:
    """One child process that serves calls in turn. It never outlives its parent.

    Its output goes to `log`, if given, and to the parent's stderr if `echo`.
    """

    def __init__(
        self,
        env: Mapping[str, str] | None = None,
        log: Path | None = None,
        echo: bool = True,
        python: Sequence[str] = (sys.executable,),
    ) -> None:
        self._connection, theirs = Pipe()
        root = Path(__file__).resolve().parent.parent
        with theirs:
            self._process = subprocess.Popen(
                [*python, "-P", "-u", "-c", _BOOT, str(root), str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **(env or {})},
            )
        self._relay = threading.Thread(target=_relay, args=(self._process.stdout, log, echo), daemon=True)
        self._relay.start()

    def call(self, function: str, *arguments: object, timeout_s: float | None = None) -> Any:
        """Runs `module:name` in the child. Arguments and result must pickle."""
        try:
            self._connection.send((function, arguments))
            if not self._connection.poll(timeout_s):
                self._process.kill()
                self._process.wait()
                raise TimedOut(f"no answer within {timeout_s:g} s")
            returned, value = self._connection.recv()
        except (EOFError, ConnectionError):
            raise Died(_describe_exit(self._process.wait())) from None
        if not returned:
            raise value
        return value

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


def _path(text: str) -> Path:
    return Path(text)


# The child may be another Python, and 3.13 pickles a path under a module that 3.12 lacks.
ForkingPickler.register(PosixPath, lambda path: (_path, (str(path),)))


def _relay(output: IO[bytes], log: Path | None, echo: bool) -> None:
    with output, log.open("ab", buffering=0) if log else contextlib.nullcontext() as file:
        for chunk in redact_stream(iter(lambda: os.read(output.fileno(), 65536), b"")):
            # A full disk or a closed terminal must not leave the child blocked on its pipe.
            with contextlib.suppress(OSError):
                if file:
                    file.write(chunk)
            with contextlib.suppress(OSError):
                if echo:
                    os.write(2, chunk)


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"the process exited with status {status}"
    if -status == signal.SIGKILL:
        return "the process was killed (SIGKILL), which usually means that memory ran out"
    return f"the process ended on signal {-status} ({signal.strsignal(-status)})"


def _exit_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)  # Nothing is ever written: this returns when the parent's end closes.
    os._exit(1)


def _serve() -> None:
    connection = Connection(int(sys.argv[2]))
    os.set_inheritable(connection.fileno(), False)
    threading.Thread(target=_exit_with_parent, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with contextlib.suppress(OSError):
        # When memory runs out, Linux should pick this process and spare the scheduler.
        Path("/proc/self/oom_score_adj").write_text("1000")
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((True, pkgutil.resolve_name(function)(*arguments)))
        except KprofError as error:
            error.args = tuple(redact(part) if isinstance(part, str) else part for part in error.args)
            connection.send((False, error))
        except Exception as error:
            summary = f"{type(error).__name__}: {error}".strip().removesuffix(":")
            connection.send((False, Raised(redact(summary), redact(traceback.format_exc()))))
