"""Relays a child's output to its log and to the terminal, within bounds."""

import contextlib
import os
import threading
from pathlib import Path
from typing import IO

from kprof.redaction import redact_stream

END_BYTES = 256 * 1024  # What a log keeps of each end.
ECHO_BYTES = 4 * 2**20
VERBOSE = "KPROF_VERBOSE"  # The variable that brings to the terminal what a log has too.


class Relay(threading.Thread):
    """A full disk or a closed terminal must not leave the child blocked on its pipe, so neither stops it."""

    def __init__(self, output: IO[bytes], log: Path | None, echo: bool) -> None:
        super().__init__(daemon=True)
        self._output, self._log = output, log
        self._echo = echo and (not log or bool(os.environ.get(VERBOSE)))
        self._total = 0
        self._head, self.tail = b"", bytearray()
        self.start()

    def run(self) -> None:
        with self._output:
            for chunk in redact_stream(iter(lambda: os.read(self._output.fileno(), 65536), b"")):
                self._total += len(chunk)
                self._head += chunk[: END_BYTES - len(self._head)]
                self.tail += chunk
                del self.tail[:-END_BYTES]
                with contextlib.suppress(OSError):
                    self._write(chunk)
                with contextlib.suppress(OSError):
                    self._show(chunk)

    def _write(self, chunk: bytes) -> None:
        """Both ends are on disk at all times, since the run may be killed."""
        if not self._log:
            return
        with self._log.open("ab") as file:
            if file.tell() + len(chunk) <= 3 * END_BYTES:
                file.write(chunk)
            else:
                file.truncate(0)
                left_out = f"\n[{self._total - 2 * END_BYTES:,} bytes left out]\n"
                file.write(self._head + left_out.encode() + self.tail)

    def _show(self, chunk: bytes) -> None:
        """Without a log, the parent's own output is on its way to one, which needs the end."""
        if self._echo and self._log and self._total > ECHO_BYTES:
            self._echo = False
            os.write(2, f"\n[No more of this output is shown. Its end is in {self._log}]\n".encode())
        if self._echo:
            os.write(2, chunk)
