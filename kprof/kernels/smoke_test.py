"""The smallest Triton launch, to show that the compiler, its C launcher and the driver work together."""

import torch
import triton
import triton.language as tl

from kprof.errors import KprofError


@triton.jit
def _double(x, y, SIZE: tl.constexpr):
    offsets = tl.arange(0, SIZE)
    tl.store(y + offsets, 2 * tl.load(x + offsets))


def launch(device: str) -> None:
    if device != "cpu":  # The interpreter's.
        torch.cuda.set_device(device)
    x = torch.arange(128, dtype=torch.float32, device=device)
    y = torch.zeros_like(x)
    _double[(1,)](x, y, SIZE=len(x))
    if not torch.equal(y, 2 * x):
        raise KprofError("it gave a wrong answer")
