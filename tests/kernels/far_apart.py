"""Attention over tokens so far apart that a 32-bit offset cannot reach the last. For the interpreter."""

import mmap

import torch
import triton
import triton.language as tl

from kprof.kernels.online_softmax import attention, score_scale

TOKENS, WIDTH, STRIDE = 33, 16, 2**26


@triton.jit
def kernel(x_ptr, tokens, scale, STRIDE: tl.constexpr, W: tl.constexpr):
    """Each token's row has its query, key, value and output."""
    pointers = x_ptr, x_ptr + W, x_ptr + 2 * W, x_ptr + 3 * W
    attention(*pointers, tokens, tokens, scale, STRIDE // W, 1, W, W, False, False, W, W, False)


def largest_error():
    memory = mmap.mmap(-1, 2 * TOKENS * STRIDE, flags=mmap.MAP_PRIVATE)  # Only a page a token is touched.
    rows = torch.frombuffer(memory, dtype=torch.float16).view(TOKENS, STRIDE)[:, : 4 * WIDTH].normal_()
    # The interpreter copies all the memory behind a tensor, so it is given one that has very little.
    start = torch.frombuffer(memory, dtype=torch.float16, count=1)
    kernel[(triton.cdiv(TOKENS, WIDTH),)](start, TOKENS, score_scale(WIDTH), STRIDE, WIDTH)
    q, k, v, out = rows.float().chunk(4, 1)
    return float((out - torch.nn.functional.scaled_dot_product_attention(q, k, v)).abs().max())
