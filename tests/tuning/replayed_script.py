"""Tunes a script with no GPU: a launch does nothing, and takes as many milliseconds as its BLOCK."""

import triton

from kprof.hardware.gpus import TARGETS
from kprof.tuning import script_tuner
from kprof.tuning.fake_gpu import fake_gpu
from kprof.tuning.fake_tensors import GpuTensors


def tune_script(*arguments):
    blocks = []
    fake_gpu(TARGETS["l40s"])
    triton.JITFunction.run = lambda kernel, *args, BLOCK, **kwargs: blocks.append(BLOCK)
    triton.testing.do_bench = lambda launch, **options: launch() or [blocks[-1]] * 3
    with GpuTensors():
        return script_tuner.tune_script(*arguments)
