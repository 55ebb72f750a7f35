"""What passes between the job's process, which never loads the kernel, and the worker that times it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from kprof.records.machine import DeviceInfo
from kprof.tuning.configs import Config
from kprof.tuning.problem import Request


@dataclass(frozen=True)
class Bout:
    request: Request
    opener: str
    device: DeviceInfo
    threads: int
    cold: bool
    trail: Path  # Begins with the name of the implementation that is running, so that a crash can be blamed.

    @property
    def by_events(self) -> bool:
        """Elsewhere MLX may take part, and only the host's clock sees both frameworks' work."""
        return self.device.id.startswith("cuda")

    def last_to_run(self) -> str:
        return self.trail.read_bytes().partition(b"\0")[0].decode()


@dataclass(frozen=True)
class Card:
    """The problem as plain data."""

    shape: dict[str, Any]
    full_shape: dict[str, Any]
    check_shape: dict[str, Any] | None
    dtype: str | None
    flops: int | None
    bytes: int
    bytes_from: Literal["kernel", "tensors"]
    forms: dict[str, str | None]  # The implementations beside the launch.
    default: Config
    lacks_triton: bool
    inexact: str | None  # Why the reference did not run in float64.
