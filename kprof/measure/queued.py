"""Times short work on a GPU by events, leaving out the time that the host needs to launch it."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

from kprof.measure.device import EventDevice
from kprof.measure.sampler import Case, Timer, cold_timer

_MOST_FILLERS = 32


def queued_timer(device: EventDevice, cases: Sequence[Case], filler: Callable[[], None]) -> Timer:
    """Queues `filler` often enough that the host has issued every kernel before the first one starts.

    Otherwise the events would also take in the time that Python needs between two short kernels.
    """
    filler_ms = min(cold_timer(device)(filler) for _ in range(2))
    host_ms = max(min(_host_ms(device, case) for _ in range(2)) for case in cases)
    count = min(_MOST_FILLERS, math.ceil(2 * host_ms / filler_ms)) if filler_ms > 0 else 1
    return cold_timer(cast(EventDevice, _Filling(device, filler, max(1, count))))


def _host_ms(device: EventDevice, case: Case) -> float:
    with case.around():
        device.finish()
        start = time.perf_counter()
        case.run()
        return (time.perf_counter() - start) * 1e3


class _Filling:
    """A device that queues fillers in place of its cache flush."""

    def __init__(self, device: EventDevice, filler: Callable[[], None], count: int) -> None:
        self._device, self._filler, self._count = device, filler, count

    def flush_cache(self) -> None:
        for _ in range(self._count):
            self._filler()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return cast(Callable[..., Any], getattr(self._device, name))
