"""The time of a step, with its parts and its range."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from kprof.estimates import ops
from kprof.estimates.constants import Constants
from kprof.estimates.deployment import Deployment
from kprof.estimates.fitted import FITTED
from kprof.estimates.parts import CORRECTION, GAPS, HOST, KernelCall, Part, kernel_parts
from kprof.estimates.step import Phase, passes, step_calls
from kprof.hardware.sheets import Sheet

# What the constants were fitted on.
_SERVED_ARCHITECTURES = ("sm_90", "sm_100", "sm_103", "gfx942", "gfx950")
_TIMED_ARCHITECTURES = ("sm_80", "sm_89", "sm_120")
_MAX_BATCH, _MAX_CONTEXT, _MIN_MS = 128, 16384, 3


@dataclass(frozen=True)
class Estimate:
    parts: dict[str, Part]
    roofline_ms: float  # What the data sheet's rates would allow.
    spread: float  # Half of the range's width, as a logarithm.
    without_data: tuple[str, ...] = ()  # Why its range is wider.

    @property
    def ms(self) -> float:
        return sum(part.ms for part in self.parts.values())

    @property
    def low_ms(self) -> float:
        return min(self.ms, max(self.roofline_ms, self.ms / math.exp(self.spread)))

    @property
    def high_ms(self) -> float:
        return self.ms * math.exp(self.spread)

    def corrected(self, ratio: float, constants: Constants = FITTED) -> "Estimate":
        """By a measured point of its curve, which took `ratio` times its own estimate."""
        parts = {**self.parts, CORRECTION: Part(self.ms * (ratio - 1), "measured point")}
        spread = _widened(constants.spreads["corrected"], len(self.without_data), constants)
        # A point outside the range is of an engine unlike the fitted ones, whose curve may bend otherwise.
        outside = max(0, abs(math.log(ratio)) - self.spread)
        return replace(self, parts=parts, spread=math.hypot(min(self.spread, spread), outside))


def estimate_step(
    on: Deployment, phase: Phase, context: int, batch: int, constants: Constants = FITTED
) -> Estimate:
    """A prefill is of `batch` prompts of `context` tokens. A decode step is at that depth."""
    engine, sheet = constants.engine, on.sheet
    calls = step_calls(on, phase, context, batch, engine.evenness)
    factor = engine.amd_factor if sheet.amd else 1
    gaps_us = sum(call.times * ops.limits(call.work, sheet).cycle for call in calls) * engine.gap_us
    host_us = max(batch, passes(phase, context, batch)) * engine.sequence_us
    parts = kernel_parts(calls, sheet, constants)
    parts |= {name: Part(factor * us / 1e3, "latency") for name, us in ((GAPS, gaps_us), (HOST, host_us))}
    reasons = (*gpu_without_data(sheet), *_step_without_data(on, calls, phase, context, batch))
    if sum(part.ms for part in parts.values()) < _MIN_MS:
        reasons += (f"steps under {_MIN_MS} ms",)
    spread = _widened(constants.spreads[error_group(on)], len(reasons), constants)
    return Estimate(parts, roofline_ms(calls, sheet), spread, reasons)


def roofline_ms(calls: Iterable[KernelCall], sheet: Sheet) -> float:
    return sum(call.times * ops.roofline_us(call.work, sheet) for call in calls) / 1e3


def error_group(on: Deployment) -> str:
    return f"{'moe' if on.costs.layout.expert_shapes() else 'dense'} on {'AMD' if on.sheet.amd else 'NVIDIA'}"


def gpu_without_data(sheet: Sheet) -> Iterator[str]:
    if sheet.architecture not in _SERVED_ARCHITECTURES:
        yield f"whole steps on {sheet.architecture}"
        if sheet.architecture not in _TIMED_ARCHITECTURES:
            yield f"kernels on {sheet.architecture}"


def _step_without_data(
    on: Deployment, calls: list[KernelCall], phase: Phase, context: int, batch: int
) -> list[str]:
    layout, kernels = on.costs.layout, Counter(call.work.kernel for call in calls)
    cases = {
        "whole prefills": phase == "prefill",
        f"batches above {_MAX_BATCH}": phase == "decode" and batch > _MAX_BATCH,
        f"contexts above {_MAX_CONTEXT:,}": context > _MAX_CONTEXT,
        "recurrent layers": any(layer.state_bytes for layer in layout.layers),
        "sparse attention": any(attention.indexer for attention in layout.attention()),
        "matmuls that unpack their weights": kernels["unpacking gemm"],
        f"{on.weight_type} matmuls": on.weight_type in ("int8", "float32"),
        "whole steps over PCIe or a network": kernels["slow all-reduce"],
    }
    return [name for name, applies in cases.items() if applies]


def _widened(spread: float, reasons: int, constants: Constants) -> float:
    """Each thing without data is taken to add an independent error, as large as an unseen GPU's matmuls'."""
    return math.sqrt(spread**2 + reasons * constants.spreads["gemm"] ** 2)
