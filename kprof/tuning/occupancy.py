"""How many blocks of a kernel one SM holds at a time, and which resource sets that."""

from dataclasses import dataclass

from kprof.hardware.gpus import ARCHITECTURES, Target
from kprof.tuning.attempt import Resources

# The same on every NVIDIA architecture listed. An AMD compute unit has four SIMDs too.
PARTITIONS = 4
REGISTERS_PER_SM = 65536
_REGISTER_GRANULE = 256  # Per warp.


@dataclass(frozen=True)
class Occupancy:
    blocks: int
    share: float  # Of the warps that an SM can hold.
    limits: tuple[str, ...]  # Every resource that allows no more blocks.


def occupancy(target: Target, kernel: Resources) -> Occupancy | None:
    """None unless the kernel was fully compiled, and the target's SM is one that kprof knows."""
    sm = ARCHITECTURES.get(str(target.architecture))
    warps = register_warps(kernel)
    if sm is None or warps is None or target.stand_in:
        return None
    too_wide = kernel.warps * sm.warp_size > target.max_threads
    allowed = {
        "registers": warps // kernel.warps,
        "warps": 0 if too_wide else sm.warps_per_sm // kernel.warps,
        "blocks": sm.blocks_per_sm,
    }
    if shared := _rounded_up(kernel.shared_bytes + sm.reserved, sm.granule):
        allowed["shared memory"] = sm.shared_per_sm // shared
    if kernel.tensor_columns and sm.tensor_columns:
        allowed["tensor memory"] = sm.tensor_columns // kernel.tensor_columns
    blocks = min(allowed.values())
    limits = tuple(name for name, count in allowed.items() if count == blocks)
    return Occupancy(blocks, blocks * kernel.warps / sm.warps_per_sm, limits)


def register_warps(kernel: Resources) -> int | None:
    """How many of the kernel's warps the registers of one SM can hold."""
    if kernel.waves_per_simd is not None:
        return kernel.waves_per_simd * PARTITIONS
    if kernel.registers is None:
        return None
    per_warp = _rounded_up(max(kernel.registers, 1) * 32, _REGISTER_GRANULE)
    return REGISTERS_PER_SM // PARTITIONS // per_warp * PARTITIONS


def _rounded_up(value: int, granule: int) -> int:
    return -(-value // granule) * granule
