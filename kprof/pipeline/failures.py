"""Why a task failed, as the last line of its log says, and whether another attempt could help."""

import re
from pathlib import Path

FAILURE_MARK = "kprof: failed: "
NODE_CHANGED = "is not what its machine's probe found"
DEVICE_FAULT = re.compile(r"busy or unavailable|\bECC\b|does not work")
# What more memory, another node or a later moment may cure.
_TRANSIENT = re.compile(
    rf"{NODE_CHANGED}|SIGKILL|signal (7|15)\b|\bMemoryError|allocate memory|bad_alloc|memory (limit|free)"
    rf"|{DEVICE_FAULT.pattern}|Stale file handle|Input/output error|could not be fetched"
)


def log_text(output: Path) -> str:
    """The log beside an output, as a terminal would have left it: each progress bar in its last state."""
    try:
        text = output.with_suffix(".log").read_bytes().decode(errors="replace")
    except FileNotFoundError:
        return ""
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


def failure(log: str) -> str | None:
    """None if it succeeded, was interrupted or never started."""
    _, mark, reason = log.rpartition(FAILURE_MARK)
    return reason.strip() if mark else None


def worth_retrying(log: str) -> bool:
    """With no reason in the log, the scheduler ended it: for its time or memory, or a lost node."""
    reason = failure(log)
    return reason is None or bool(_TRANSIENT.search(reason))
