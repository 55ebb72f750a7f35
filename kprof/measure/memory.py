"""What the operating system says of the host's memory: how much this process may take, and its paging."""

import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import psutil

from kprof.plan.host import cgroup_folders, read_or_empty
from kprof.records.llm import Paging

_ROOT = Path("/")
# The limit's file and the name of the memory that cannot be reclaimed, in cgroup v2 and in v1.
_CGROUP_NAMES = (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss"))


def cgroup_room(root: Path = _ROOT) -> tuple[int, int] | None:
    """What is left under the tightest memory limit on this process, and that limit."""
    found = []
    for folder in cgroup_folders("memory", root):
        for limit_file, held_name in _CGROUP_NAMES:
            if (limit := read_or_empty(folder / limit_file)).isdigit():
                held = _counter(read_or_empty(folder / "memory.stat"), held_name) or 0
                found.append((max(0, int(limit) - held), int(limit)))
    return min(found, default=None)


def free_with_swap_bytes() -> int | None:
    """None on macOS, which makes room by compressing memory and adding swap files."""
    if sys.platform == "darwin":
        return None
    return int(psutil.virtual_memory().available + psutil.swap_memory().free)


def swapped_bytes(counters: str) -> int | None:
    """All that has gone into swap or come out of it, from Linux's /proc/vmstat or macOS's `vm_stat`."""
    stated = re.search(r"page size of (\d+)", counters)
    for names in (("pswpin", "pswpout"), ("Swapins:", "Swapouts:")):
        read, written = (_counter(counters, name) for name in names)
        if read is not None and written is not None:
            return (read + written) * (int(stated[1]) if stated else os.sysconf("SC_PAGE_SIZE"))
    return None


class PagingWatch:
    """Counts from now on. Faults also catch mapped weights that were dropped and read again, without swap."""

    def __init__(self) -> None:
        self._swapped, self._faults = swapped_bytes(_paging_counters()), _major_faults()

    def read(self) -> Paging:
        faults, swapped = _major_faults() - self._faults, swapped_bytes(_paging_counters())
        moved = None if swapped is None or self._swapped is None else swapped - self._swapped
        return Paging(major_faults=faults, swapped_bytes=moved)


def _major_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_majflt


def _paging_counters() -> str:
    if sys.platform == "darwin":  # psutil counts every read of a mapped file as swap there.
        return subprocess.run(["/usr/bin/vm_stat"], capture_output=True, text=True).stdout
    return read_or_empty(_ROOT / "proc/vmstat")


def _counter(text: str, name: str) -> int | None:
    found = re.search(rf"^{name}\s+(\d+)", text, re.MULTILINE)
    return int(found[1]) if found else None
