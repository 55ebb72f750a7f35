"""The step that the attention kernels share: one more block of keys joins a running softmax."""

# Triton gives annotations a meaning of its own, so a kernel's other arguments have none.
# mypy: allow-untyped-defs, allow-untyped-decorators

import math

import triton
import triton.language as tl


def score_scale(head_size: int) -> float:
    """1 / sqrt(head size), in base 2: the hardware's exponential is `exp2`."""
    return math.log2(math.e) / math.sqrt(head_size)


def padded(head_size: int) -> int:
    """A block is a power of two wide, and `tl.dot` needs at least 16."""
    return max(16, 1 << (head_size - 1).bit_length())


@triton.jit
def absorb(scores, peak, total, weighted):
    """Returns the block's weights, and the running figures restated against the new peak."""
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights = tl.exp2(scores - new_peak[:, None])
    decay = tl.exp2(peak - new_peak)
    return weights, new_peak, total * decay + tl.sum(weights, 1), weighted * decay[:, None]
