"""What passes between the job's process, which never loads the kernel, and the worker that times it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from kprof.records.machine import DeviceInfo
from kprof.tuning.configs import KernelConfig


@dataclass(frozen=True)
class WorkerArgs:
    opener: str
    device: DeviceInfo
    threads: int
    cold: bool
    marker: Path  # A file that begins with the name of the running implementation, in case it crashes.

    @property
    def by_events(self) -> bool:
        """Elsewhere MLX may take part, and only the host's clock sees both frameworks' work."""
        return self.device.id.startswith("cuda")

    def last_to_run(self) -> str:
        return self.marker.read_bytes().partition(b"\0")[0].decode()


@dataclass(frozen=True)
class ProblemInfo:
    """The problem as plain data."""

    shape: dict[str, Any]
    full_shape: dict[str, Any]
    check_shape: dict[str, Any] | None
    dtype: str | None
    flops: int | None
    bytes: int
    bytes_from: Literal["kernel", "tensors"]
    descriptions: dict[str, str | None]  # Of the implementations beside the launch.
    default: KernelConfig
    lacks_triton: bool
    inexact: str | None  # Why the reference did not run in float64.
