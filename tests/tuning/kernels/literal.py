"""Kernels whose launch code asks about its GPU, or leaves the choice of a tile to its autotuner."""

import torch
import triton
import triton.language as tl

import kprof
from tests.tuning.kernels.probes import operands, square, tile


def _kernel(launch, **space):
    return kprof.Kernel(
        inputs=lambda device: operands(), launch=launch, reference=print, space=space, shape={}
    )


def asking(a, c, k):
    query = triton.runtime.driver.active.utils.get_device_properties
    limits = [query(index)["max_shared_mem"] for index in range(torch.cuda.device_count())]
    roomy = a.device.type == "cuda" and limits[a.device.index] >= 166912
    square[(1,)](a, torch.empty_like(c, device="cuda"), k, BLOCK=128 if roomy else 32)


@triton.jit
def four_warps(c):
    tl.static_assert(tl.extra.cuda.num_warps() == 4)


counts_warps = _kernel(lambda a, c, k: four_warps[(1,)](c), num_warps=[4, 8])
tuned = triton.autotune([tile(128), tile(32)], ["k"])(square)
asks = _kernel(asking, num_stages=[4])
as_it_is = _kernel(tuned[(1,)])
stages_only = _kernel(tuned[(1,)], num_stages=[4])
float8 = _kernel(lambda a, c, k: square[(1,)](a.to(torch.float8_e4m3fn), c, k, 64), num_stages=[2])
