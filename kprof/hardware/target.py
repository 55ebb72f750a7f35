"""The GPU that a kernel is compiled for, as a result stores it."""

from kprof.records.store import Record


class Target(Record):
    """A GPU, or for a launch with no Triton in it, any device."""

    name: str
    architecture: str | None = None  # What Triton compiles for: sm_90, gfx942...
    shared_bytes: int | None = None  # The most that one block may have; likewise threads.
    max_threads: int = 1024
    warp_size: int = 32
    sms: int | None = None
    bandwidth_gb_s: float | None = None  # As its maker states it.
    stand_in: bool = False  # Triton cannot compile for it, and `architecture` is another GPU's.
    present: bool = False  # It is the job's device, so configs are timed.
