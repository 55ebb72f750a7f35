"""Measures what a device can do: memory bandwidth, and matmul rate by dtype."""

from kprof.measure.device import Device, Work
from kprof.measure.sampler import Budget, Case, Timer, sample
from kprof.records.machine import Ceiling
from kprof.records.timing import Notice

DTYPES = ("float32", "bfloat16", "float16")
_MIB = 2**20
_CACHES_PER_BUFFER = 8
_LARGEST_MATMUL = 8192
_LONG_ENOUGH_MS = 12.0  # Past this the launch is negligible, and the next size takes eight times as long.


def buffer_bytes(device: Device) -> int:
    """Far beyond the last-level cache; on a GPU, also large enough to hide the launch."""
    floor = 512 * _MIB if device.info.id == "cpu" else 2048 * _MIB
    wanted = max(floor, _CACHES_PER_BUFFER * (device.info.cache_bytes or 0))
    return min(wanted, device.free_bytes() // 4) // _MIB * _MIB


def measure_ceilings(
    device: Device, backend: str, timer: Timer, seconds: float = 0.5
) -> tuple[list[Ceiling], list[Notice]]:
    """Each ceiling is the fastest sample of its method: noise only ever slows a sample down."""
    ceilings, notices = [], []

    def add(work: Work, amount: int, method: str, dtype: str | None = None) -> None:
        timing = sample([Case(method, work)], timer, Budget(max_seconds=seconds))[method]
        ceilings.append(
            Ceiling(
                device=device.info.id,
                resource="matmul" if dtype else "bandwidth",
                dtype=dtype,
                per_second=amount / min(timing.samples_ms) * 1e3,
                backend=backend,
                method=method,
                notices=[notice for notice in timing.notices if notice.code == "busy"],
            )
        )

    def missing(what: str, why: object) -> None:
        notices.append(
            Notice(
                code="no_ceiling",
                message=f"{backend} has no {what} ceiling on {device.info.id}: {why}",
                next_step="If memory was short, free some, delete results/machine and run again.",
            )
        )

    try:
        size = buffer_bytes(device)
        if size < max(64 * _MIB, 4 * (device.info.cache_bytes or 0)):
            raise MemoryError("too little memory is free for a buffer well beyond the cache")
        for name, (work, moved) in device.streams(size).items():
            add(work, moved, f"{name}, {size // _MIB} MiB")
    except (RuntimeError, MemoryError) as error:
        missing("bandwidth", error)

    for dtype in DTYPES:
        try:
            size, work = _square_matmul(device, dtype, timer)
            add(work, 2 * size**3, f"{size} x {size} x {size}", dtype)
            if device.info.id == "cpu":
                # Without 16-bit matmul hardware, the one-row kernel can be the faster one.
                add(device.matmul(1, 2048, dtype), 2 * 2048**2, "1 x 2048 x 2048", dtype)
        except (RuntimeError, TypeError, MemoryError) as error:
            missing(f"{dtype} matmul", error)
    return ceilings, notices


def _square_matmul(device: Device, dtype: str, timer: Timer) -> tuple[int, Work]:
    size = 256
    while True:
        work = device.matmul(size, size, dtype)
        if size == _LARGEST_MATMUL or min(timer(work), timer(work)) >= _LONG_ENOUGH_MS:
            return size, work
        size *= 2
