"""Times short work on a GPU by events, leaving out the time that the host needs to launch it."""

import math
import time
from collections.abc import Callable, Sequence

from kprof.measure.device import EventDevice
from kprof.measure.sampler import Case, Timer, cold_timer

_MAX_FILLERS = 32


def queued_timer(device: EventDevice, cases: Sequence[Case], filler: Callable[[], None]) -> Timer:
    """Queues `filler` often enough that the host has issued every kernel before the first one starts.

    Otherwise the events would also take in the time that Python needs between two short kernels.
    """
    filler_ms = min(cold_timer(device)(filler) for _ in range(2))
    host_ms = max(min(_host_ms(device, case) for _ in range(2)) for case in cases)
    count = min(_MAX_FILLERS, math.ceil(2 * host_ms / filler_ms)) if filler_ms > 0 else 1

    def fill_queue() -> None:
        for _ in range(max(1, count)):
            filler()

    return cold_timer(device, fill_queue)


def _host_ms(device: EventDevice, case: Case) -> float:
    with case.around():
        device.finish()
        start = time.perf_counter()
        case.run()
        return (time.perf_counter() - start) * 1e3
