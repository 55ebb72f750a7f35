"""What a backend supplies for one device. Everything else in kprof runs without an accelerator."""

from collections.abc import Callable
from typing import Any, Protocol

from kprof.records.machine import DeviceInfo

Workload = Callable[[], object]
STREAM_WIDTH = 4096  # Columns of the matrices that measure bandwidth.


class Device(Protocol):
    info: DeviceInfo
    peak_method: str  # What `peak_bytes` counts, in words.

    def finish(self, output: object = None) -> None:
        """Returns once `output` is computed and the device is idle."""

    def reset_peak(self) -> None: ...

    def peak_bytes(self) -> int | None:
        """The most memory in use since `reset_peak`, if that is known."""

    def free_bytes(self) -> int: ...

    def streams(self, size_bytes: int) -> dict[str, tuple[Workload, int]]:
        """Bandwidth benchmarks on float32 buffers of this size, each with the bytes that it moves."""

    def matmul(self, rows: int, size: int, dtype: str) -> Workload | None:
        """A linear layer: `rows` x `size` times the transpose of `size` x `size`.

        None from a backend that sets no matmul ceiling.
        """


class EventDevice(Device, Protocol):
    """A device that runs work in the order given, and can take the time between two pieces of it."""

    def mark(self) -> Any:
        """The moment at which the work queued so far completes. Does not wait for it."""

    def read_marks(self, marks: list[Any]) -> list[float]:
        """After `finish`: milliseconds from the first mark to each. The marks are used up."""

    def flush_cache(self) -> None:
        """Queues work that evicts the last-level cache."""
