"""The order in which a GEMM's programs take its tiles."""

import triton
import triton.language as tl


@triton.jit
def grouped_tile(row_blocks, column_blocks, GROUP_SIZE_M: tl.constexpr):
    """Neighbouring programs take GROUP_SIZE_M row blocks of one column block, and so share weights in L2."""
    per_group = GROUP_SIZE_M * column_blocks
    group_start = tl.program_id(0) // per_group * GROUP_SIZE_M
    height = tl.minimum(row_blocks - group_start, GROUP_SIZE_M)
    within = tl.program_id(0) % per_group
    return group_start + within % height, within // height
