"""Notes the processes that a script starts. The stand-in does not reach into them."""

import contextlib
import multiprocessing.process
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from kprof.tuning.host_code import is_users

_UNSEEN = "another process starts here, and its launches are not seen"
# Audit events, and the place of the command among their arguments.
_COMMANDS = {"subprocess.Popen": 1, "os.system": 0, "os.exec": 1, "os.posix_spawn": 1}
_PYTHON = re.compile(r"(^|[\s/;&|])(?<!include/)(python[\d.]*|torchrun|pytest)(\s|$)")
# Programs that only tell about the machine, or build something. Any other may run a kernel.
_HARMLESS = re.compile(
    r"(/bin/sh -c )?(\S*/)?(nvidia-smi|rocm-smi|amd-smi|xpu-smi|npu-smi|rocminfo|hipconfig|nvcc|hipcc|ptxas|"
    r"cuobjdump|nvdisasm|gcc|g\+\+|cc|c\+\+|clang|git|ldconfig|lscpu|uname|which)(\s[^;&]*)?"
)


@contextlib.contextmanager
def noting_processes(note: Callable[[str], None]) -> Iterator[None]:
    """What torch, Triton and the standard library start for themselves counts only if it is Python."""
    start = multiprocessing.process.BaseProcess.start

    def started(child: Any) -> None:
        if not sys._getframe(1).f_code.co_filename.endswith("dataloader.py"):
            note(_UNSEEN)
        start(child)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.fork" and _by_the_user():
            note(_UNSEEN)
        elif event in _COMMANDS:
            given = arguments[_COMMANDS[event]]
            command = " ".join(map(os.fsdecode, given if isinstance(given, list | tuple) else [given]))
            if _PYTHON.search(command) or (_by_the_user() and not _HARMLESS.fullmatch(command)):
                note(_UNSEEN)

    sys.addaudithook(audit)
    with mock.patch.object(multiprocessing.process.BaseProcess, "start", started):
        yield


def _by_the_user() -> bool:
    frame = sys._getframe(2)
    while frame.f_back and re.match(r"(subprocess|os|asyncio)\b", frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    return is_users(frame.f_code.co_filename)
