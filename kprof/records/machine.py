"""What is stored about a machine: its identity, its devices and their measured ceilings."""

from collections.abc import Iterable
from typing import Literal

from kprof.records.store import Record, Stored, Warnings
from kprof.records.warning import ResultWarning

GPU_UNREACHABLE = "gpu_unreachable"


class Host(Record):
    name: str
    chip: str
    os: str
    cpus: int
    threads: int  # Those this process may use: affinity and cgroup quota considered.
    memory_bytes: int
    cache_bytes: int | None  # All last-level caches together.


class DeviceInfo(Record):
    id: str  # cpu, cuda:N (ROCm too) or metal: the same hardware has the same id in every backend.
    name: str
    architecture: str | None = None  # sm_90, gfx942...
    memory_bytes: int | None = None
    cache_bytes: int | None = None


class Ceiling(Record):
    """The highest rate that one method reached: bytes per second, or matmul FLOPs per second."""

    device: str
    resource: Literal["bandwidth", "matmul"]
    dtype: str | None = None
    per_second: float
    backend: str
    method: str
    threads: int | None = None  # On a CPU. Without a count, it holds for every job on the device.
    warnings: Warnings = []


class Inventory(Record):
    """What is installed in one Python. Distributions go by their canonical names."""

    python: str
    versions: dict[str, str]
    providers: dict[str, list[str]]  # A top-level module to its distributions.
    requires: dict[str, list[str]]
    editables: dict[str, list[str]]  # A distribution to the paths of its packages.


class Probe(Stored):
    """What one backend finds on one machine."""

    backend: str
    host: Host
    versions: dict[str, str]
    unavailable: str | None = None
    devices: list[DeviceInfo] = []  # The preferred one first.
    ceilings: list[Ceiling] = []
    warnings: Warnings = []
    unused_gpu: ResultWarning | None = None  # Why a job that would take a GPU of this machine cannot.
    faults: dict[str, str] = {}  # A GPU that is there and did not work, to the reason.
    attempt: int = 1  # How many probes in a row led to this one, each because the one before was in doubt.
    beaten: bool = False  # A step has since run faster than one of its ceilings allows.
    machine: str | None = None  # Its name in the config. Set in `reports/` only, so that renaming is free.
    # Of a machine that the planner cannot ask itself.
    hardware: list[str] = []  # What every node of it must have.
    drivers: list[str] = []
    variables: dict[str, str] = {}
    inventory: Inventory | None = None
    finished_at: str

    @property
    def missed_a_gpu(self) -> bool:
        """For a reason that may pass without any change to the driver or the libraries."""
        return bool(self.faults) or (self.unused_gpu is not None and self.unused_gpu.code == GPU_UNREACHABLE)

    @property
    def disturbed(self) -> bool:
        return any(ceiling.warnings for ceiling in self.ceilings)


def best_ceilings(probes: Iterable[Probe], device: str, threads: int | None = None) -> dict[str, Ceiling]:
    """The best that any backend reached on a device, under `bandwidth` and under each dtype's name."""
    found = [
        c for probe in probes for c in probe.ceilings if c.device == device and c.threads in (None, threads)
    ]
    return {c.dtype or c.resource: c for c in sorted(found, key=lambda c: c.per_second)}


class GgmlBuild(Record):
    version: str
    commit: str
    path: str | None  # None for the one that ggml-python built.
    features: list[str]
