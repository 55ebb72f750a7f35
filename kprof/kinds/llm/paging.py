"""Counts page faults and swapping while a model is timed."""

import os
import re
import resource
import subprocess
import sys
from pathlib import Path

from kprof.kinds.llm.facts import Paging
from kprof.measure.memory import read_counter
from kprof.plan.host import read_or_empty


def swapped_bytes(counters: str) -> int | None:
    """All that has gone into swap or come out of it, from Linux's /proc/vmstat or macOS's `vm_stat`."""
    stated = re.search(r"page size of (\d+)", counters)
    for names in (("pswpin", "pswpout"), ("Swapins:", "Swapouts:")):
        read, written = (read_counter(counters, name) for name in names)
        if read is not None and written is not None:
            return (read + written) * (int(stated[1]) if stated else os.sysconf("SC_PAGE_SIZE"))
    return None


class PagingCounter:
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
    return read_or_empty(Path("/proc/vmstat"))
