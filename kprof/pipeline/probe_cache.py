"""Keeps this host's probes for each user, and says when a probe has to be taken again."""

import contextlib
import os
import statistics
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import platformdirs
import psutil

from kprof.errors import KprofError
from kprof.plan.host import usable_cpus
from kprof.plan.machines import Site
from kprof.records.machine import Ceiling, Probe
from kprof.records.rates import step_rate
from kprof.records.result import Result

MAX_ATTEMPTS = 3
NODE_PROBE_LIFE = timedelta(days=1)
_BEATEN_SHARE = 1.02
_QUIET_PERCENT = 10
_LARGEST_CACHE_BYTES = 2**28  # Assumed where a device does not state its own.


def cached(path: Path) -> Path:
    """The name holds all that a probe depends on, so machines may share a home folder."""
    return Path(os.environ.get("KPROF_CACHE") or platformdirs.user_cache_path("kprof")) / "probes" / path.name


def keep(path: Path) -> None:
    """A cache that cannot be written costs only a probe in the next folder."""
    found = Probe.read(path)
    if not found.unavailable and not found.missed_a_gpu:
        with contextlib.suppress(KprofError):
            found.write(cached(path))


def restore(path: Path) -> None:
    """Takes the cache's probe if this folder has none, or a disturbed one that is older."""
    with contextlib.suppress(KprofError, OSError):
        own = Probe.read(path) if path.exists() else None
        if not own or own.disturbed:
            theirs = Probe.read(cached(path))
            if not own or theirs.finished_at > own.finished_at:
                theirs.write(path)


def due(probe: Probe, site: Site) -> bool:
    if probe.beaten:
        return True
    # The login node cannot see that the nodes have a new driver or GPU.
    if site.scheduled and datetime.now(UTC) - datetime.fromisoformat(probe.finished_at) > NODE_PROBE_LIFE:
        return True
    doubtful = probe.missed_a_gpu or (probe.disturbed and (site.scheduled or _quiet()))
    return doubtful and probe.attempt < MAX_ATTEMPTS


def beats(result: Result, probe: Probe, ceilings: Mapping[str, Ceiling]) -> bool:
    """Whether a step that was timed after the probe ran faster than the ceilings allow."""
    if not result.device or result.finished_at < probe.finished_at:
        return False
    cache_bytes = result.device.cache_bytes or _LARGEST_CACHE_BYTES
    for timing in (t for t in result.timings if t.samples_ms and t.median_ms > 0):
        rate = step_rate(result, timing, ceilings)
        bandwidth, matmul = rate.bandwidth_share or 0, rate.matmul_share or 0
        if bandwidth > _BEATEN_SHARE and (timing.bytes or 0) > 2 * cache_bytes:
            return True
        # Work in the cache, or in a narrower type, can rightly be faster: one more probe settles that.
        if max(bandwidth, matmul) > _BEATEN_SHARE and (probe.attempt == 1 or probe.disturbed):
            return True
    return False


@cache
def _quiet() -> bool:
    per_cpu, ours = psutil.cpu_percent(interval=0.3, percpu=True), usable_cpus()
    return (
        statistics.mean([per_cpu[cpu] for cpu in ours] if max(ours) < len(per_cpu) else per_cpu)
        < _QUIET_PERCENT
    )
