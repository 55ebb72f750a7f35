"""Finds out where a child hangs. faulthandler answers even while native code holds the GIL."""

import faulthandler
import re
import signal
import sysconfig
from pathlib import Path

Stack = list[tuple[str, str, str]]  # Files, lines and functions, innermost first.

DUMP_SIGNAL = signal.SIGUSR1
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_NOT_THE_USERS = (sysconfig.get_path("stdlib"), str(Path(__file__).resolve().parent.parent), "<")


def dump_stacks_on_signal() -> None:
    faulthandler.register(DUMP_SIGNAL)


def serving_stacks(output: str) -> list[Stack]:
    """Of each dumped thread that serves calls."""
    stacks = (_FRAME.findall(thread) for thread in output.split("(most recent call first):")[1:])
    # A deep stack is cut off before its outermost frames. kprof's other threads are shallow.
    return [frames for frames in stacks if len(frames) >= 100 or any(f[2] == "_serve" for f in frames)]


def describe(frames: Stack) -> str:
    """The innermost frame, after the innermost one of the user's code."""
    own = (f for f in frames if not f[0].startswith(_NOT_THE_USERS) and "-packages/" not in f[0])
    shown = dict.fromkeys([next(own, frames[0]), frames[0]])
    return ", and below that ".join(f"in {function} ({file}, line {line})" for file, line, function in shown)
