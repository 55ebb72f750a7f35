"""What the operating system says of the host's memory: how much this process may take."""

import re
import sys
from pathlib import Path

import psutil

from kprof.plan.host import cgroup_folders, read_or_empty

_ROOT = Path("/")
# The limit's file and the name of the memory that cannot be reclaimed, in cgroup v2 and in v1.
_CGROUP_NAMES = (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss"))


def cgroup_free_bytes(root: Path = _ROOT) -> tuple[int, int] | None:
    """What is left under the tightest memory limit on this process, and that limit."""
    found = []
    for folder in cgroup_folders("memory", root):
        for limit_file, held_name in _CGROUP_NAMES:
            if (limit := read_or_empty(folder / limit_file)).isdigit():
                held = read_counter(read_or_empty(folder / "memory.stat"), held_name) or 0
                found.append((max(0, int(limit) - held), int(limit)))
    return min(found, default=None)


def free_with_swap_bytes() -> int | None:
    """None on macOS, which makes room by compressing memory and adding swap files."""
    if sys.platform == "darwin":
        return None
    return int(psutil.virtual_memory().available + psutil.swap_memory().free)


def read_counter(text: str, name: str) -> int | None:
    found = re.search(rf"^{name}\s+(\d+)", text, re.MULTILINE)
    return int(found[1]) if found else None


def free_memory_bytes() -> int:
    """Without swap, which would be timed."""
    return min([int(psutil.virtual_memory().available), *(cgroup_free_bytes() or ())])
