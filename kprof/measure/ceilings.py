"""Measures what a device can do: memory bandwidth, and matmul rate by dtype."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from kprof.measure.device import Device, Workload
from kprof.measure.sampler import Budget, Case, Timer, sample
from kprof.records.dtypes import FLOAT_TYPES
from kprof.records.machine import Ceiling
from kprof.records.warning import ResultWarning

_MIB = 2**20
_CACHES_PER_BUFFER = 8
_LARGEST_MATMUL = 8192
_LONG_ENOUGH_MS = 12.0  # Past this the launch is negligible, and the next size takes eight times as long.


class _Method(NamedTuple):
    name: str
    work: Workload
    amount: int  # Bytes, or FLOPs if it has a dtype.
    dtype: str | None = None


def buffer_bytes(device: Device) -> int:
    """Far beyond the last-level cache; on a GPU, also large enough to hide the launch."""
    floor = 512 * _MIB if device.info.id == "cpu" else 2048 * _MIB
    wanted = max(floor, _CACHES_PER_BUFFER * (device.info.cache_bytes or 0))
    return min(wanted, device.free_bytes() // 4) // _MIB * _MIB


def measure_ceilings(
    device: Device, backend: str, timer: Timer, seconds: float = 1.5
) -> tuple[list[Ceiling], list[ResultWarning]]:
    """Each ceiling is the fastest sample of its method: noise only ever slows a sample down.

    Methods are interleaved, so that a slow moment of the machine does not fall on one of them alone.
    """
    ceilings: list[Ceiling] = []
    warnings: list[ResultWarning] = []

    @contextlib.contextmanager
    def attempt(what: str) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, TypeError, MemoryError) as error:
            message = f"{backend} has no {what} ceiling on {device.info.id}: {error}"
            next_step = "Use a dtype or a backend that has one, if you need shares of a ceiling."
            if isinstance(error, MemoryError) or "memory" in str(error).lower():
                next_step = "Free some memory, delete results/machine and run again."
            warnings.append(ResultWarning(code="no_ceiling", message=message, next_step=next_step))

    def measure(methods: list[_Method]) -> None:
        cases = [Case(str(index), method.work) for index, method in enumerate(methods)]
        timings = sample(cases, timer, Budget(max_seconds=seconds)).values() if cases else []
        for method, timing in zip(methods, timings, strict=True):
            ceiling = Ceiling(
                device=device.info.id,
                resource="matmul" if method.dtype else "bandwidth",
                dtype=method.dtype,
                per_second=method.amount / min(timing.samples_ms) * 1e3,
                backend=backend,
                method=method.name,
                warnings=[warning for warning in timing.warnings if warning.code == "busy"],
            )
            ceilings.append(ceiling)

    with attempt("bandwidth"):
        measure(_streams(device))
    matmuls = []
    for dtype in getattr(device, "matmul_dtypes", FLOAT_TYPES):
        with attempt(f"{dtype} matmul"):
            matmuls += _matmuls(device, dtype, timer)
    with attempt("matmul"):
        measure(matmuls)
    return ceilings, warnings


def _streams(device: Device) -> list[_Method]:
    size = buffer_bytes(device)
    if size < max(64 * _MIB, 4 * (device.info.cache_bytes or 0)):
        raise MemoryError("too little memory is free for a buffer well beyond the cache")
    return [_Method(f"{name}, {size // _MIB} MiB", *stream) for name, stream in device.streams(size).items()]


def _matmuls(device: Device, dtype: str, timer: Timer) -> list[_Method]:
    def method(rows: int, size: int) -> _Method:
        work = device.matmul(rows, size, dtype)
        assert work
        return _Method(f"{rows} x {size} x {size}", work, 2 * rows * size**2, dtype)

    if not device.matmul(1, 256, dtype):
        return []
    size, squares = 256, [method(256, 256)]
    while size < _LARGEST_MATMUL and min(timer(squares[-1].work) for _ in range(2)) < _LONG_ENOUGH_MS:
        size *= 2
        squares.append(method(size, size))
    # On a CPU without 16-bit matmul hardware, the one-row kernel can be the faster one.
    return squares[-2:] + ([method(1, 2048)] if device.info.id == "cpu" else [])
