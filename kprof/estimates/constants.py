"""What is fitted: a few constants for each kind of kernel, four for an engine, and the ranges' widths."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from kprof.estimates.ops import Efficiency


@dataclass(frozen=True)
class Engine:
    """What the times of single kernels cannot show."""

    gap_us: float  # Between two kernels of a captured graph.
    sequence_us: float  # To schedule and sample one sequence.
    evenness: float  # Of the experts' popularity.
    amd_factor: float  # The kernels' times are all from NVIDIA's GPUs.


@dataclass(frozen=True)
class Constants:
    fitted: Mapping[str, Efficiency]
    engine: Engine
    # Half of a range's width, as a logarithm. `gemm` is also what each thing without data adds to it.
    spreads: Mapping[str, float]

    @cached_property
    def kernels(self) -> dict[str, Efficiency]:
        """With those that have no times of their own."""
        gemm = self.fitted["gemm"]
        latency = {"floor_us": gemm.floor_us, "step_us": gemm.step_us}
        return {
            **self.fitted,
            # Its recorded times include a kernel that rounds the activations, which engines fuse.
            "quantised gemm": replace(self.fitted["quantised gemm"], **latency),
            "unpacking gemm": replace(gemm, element_ns=self.fitted["moe"].element_ns),
            "streaming": gemm,
        }
