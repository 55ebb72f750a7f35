"""Adds calls of kernels up by op class, and says what bounds each class."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from kprof.estimates import ops
from kprof.estimates.constants import Constants
from kprof.estimates.fitted import FITTED
from kprof.estimates.ops import KernelWork
from kprof.hardware.sheets import Sheet

GAPS, HOST, CORRECTION = "gaps", "host", "correction"  # The parts of a step that are no op class.


class KernelCall(NamedTuple):
    op_class: str
    work: KernelWork
    times: float = 1


@dataclass(frozen=True)
class Part:
    ms: float
    bound: str  # memory, compute, link or latency: whichever accounts for most of its time.


def kernel_parts(calls: Iterable[KernelCall], sheet: Sheet, constants: Constants = FITTED) -> dict[str, Part]:
    """By op class, without the gaps between kernels."""
    factor = constants.engine.amd_factor if sheet.amd else 1
    causes: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for op_class, work, times in (call for call in calls if call.times):
        given, fitted = ops.limits(work, sheet), constants.kernels[work.kernel]
        latency_us, streaming_us = ops.terms_us(given, fitted)
        loading_us = given.bytes_us / fitted.bandwidth
        loads = loading_us >= max(given.flops_us / fitted.compute, streaming_us / 2)
        bound = "link" if work.link_bytes_per_s else "memory" if loads else "compute"
        causes[op_class]["latency"] += factor * times * latency_us / 1e3
        causes[op_class][bound] += factor * times * streaming_us / 1e3
    return {name: Part(sum(ms.values()), max(ms, key=ms.__getitem__)) for name, ms in causes.items()}
