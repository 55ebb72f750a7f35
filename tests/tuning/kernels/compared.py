"""Autotuned sums in the interpreter, for `agreement` to compare."""

import torch
import triton
import triton.language as tl

from kprof.tuning.agreement import agreement


@triton.jit
def total(x, out, size, BLOCK: tl.constexpr):
    """Adds to `out`. It drops a last block that is not whole."""
    for block in range(size // BLOCK):
        tl.atomic_add(out, tl.sum(tl.load(x + block * BLOCK + tl.arange(0, BLOCK))))


def compared(size, blocks, options):
    configs = [triton.Config({"BLOCK": block}) for block in blocks]
    tuner = triton.autotune(configs, ["size"], **options)(total)
    x, out = torch.linspace(1, 2, 128), torch.tensor([5.0])
    tuner.nargs = {"x": x}
    found = agreement(tuner, configs, {"out": out, "size": size, "grid": (1,), "warmup": False})
    return found.checked, [config.kwargs["BLOCK"] for config in found.differing], out.item()
