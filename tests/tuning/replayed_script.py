"""Tunes a script with no GPU: a launch takes as many milliseconds as its BLOCK.

What it writes depends on the config at k=2048, and at k=1024 it writes nothing.
"""

import triton

from kprof.hardware.gpus import TARGETS
from kprof.tuning import script_tuner
from kprof.tuning.fake_gpu import fake_gpu
from kprof.tuning.fake_tensors import GpuTensors


def tune_script(*arguments):
    blocks = []
    fake_gpu(TARGETS["l40s"])

    def run(kernel, a, c, k, BLOCK, **options):
        if BLOCK == 128:
            raise triton.OutOfResources(196608, 101376, "shared memory")
        blocks.append(BLOCK)
        if k != 1024:
            c.fill_(BLOCK if k == 2048 else 3)

    triton.JITFunction.run = run
    triton.testing.do_bench = lambda launch, **options: launch() or [blocks[-1]] * 3
    with GpuTensors():
        return script_tuner.tune_script(*arguments)
