"""A kernel with recorded times, in which the parameter `fault` plants one way of going wrong."""

import ctypes
import dataclasses
import os
import time
from pathlib import Path

import torch
import triton
import triton.language as tl

import kprof
from tests.tuning import stand_in

RECORDED_MS = {16: 4.0, 32: 2.0, 64: 1.0, 128: 1.002, 256: 1.5, 512: 3.0, 1024: 5.0}
_ran = set()


@triton.jit
def accumulate(x_ptr, out_ptr, size, BLOCK: tl.constexpr, UNUSED: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, at < size)
    tl.store(x_ptr + at, x + 1, at < size)
    tl.store(out_ptr + at, x * 2, at < size)


def launch(x, BLOCK, fault="none", UNUSED=0):
    dry = x.is_meta or os.environ["TRITON_INTERPRET"] == "0"
    if log := os.environ.get("PLANTED_LOG"):
        with Path(log).open("a") as file:
            file.write(f"{'dry' if dry else 'run'} {BLOCK} {fault} {UNUSED}\n")
    if not dry and x[0] != 0:
        raise AssertionError("the input was not restored")
    if not dry and os.environ.get("PLANTED_STALL") == str(BLOCK) and stand_in.sampling():
        Path(f"{log}.stalled").write_text(str(os.getpid()))
        time.sleep(600)
    if not dry and os.environ.get("PLANTED_WRONG") == str(BLOCK) and 1024 in _ran:
        fault = "wrong"  # Only in a worker that has run the last config: in the final.
    if not dry:
        _ran.add(BLOCK)
    if dry and BLOCK == 32 and (full := os.environ.get("PLANTED_FULL_DISK")) and Path(full).exists():
        raise OSError(28, os.strerror(28))
    if fault == ("compile_hang" if dry else "hang"):
        time.sleep(600)
    if fault == ("compile_crash" if dry else "segfault"):
        ctypes.string_at(0)
    if fault == "needs_a_gpu" and dry:
        raise RuntimeError("no kernel image")
    if fault == "refused" and not dry:
        raise triton.OutOfResources(2048, 1024, "threads")
    if fault == "illegal_access":
        stand_in.fault("CUDA error: an illegal memory access was encountered")
    out = torch.empty_like(x)
    size = len(x) - (fault == "skips_the_last")
    accumulate[(triton.cdiv(size, BLOCK),)](x, out, size, BLOCK=BLOCK, UNUSED=UNUSED)
    stand_in.replay(RECORDED_MS[BLOCK])
    return (out + 100 if fault == "wrong" else out), x


def reference(x):
    stand_in.replay(10.0)
    return x * 2, x + 1


kernel = kprof.Kernel(
    # On `meta`, `arange` would import Dynamo, which takes a second.
    inputs=lambda device, size: (torch.arange(size, dtype=torch.float32).to(device),),
    launch=launch,
    reference=reference,
    best=lambda x: (stand_in.replay(8.0) or x + x, x + 1),
    space={"BLOCK": [16, 32, 64]},
    shape={"size": 100},
    check_shape={"size": 37},
    alternatives={"sum": lambda x: (stand_in.replay(6.0) or x + x, x + 1), "broken": lambda x: (x, x)},
)
bad_default = dataclasses.replace(
    kernel,
    launch=lambda x, BLOCK, UNUSED: launch(x, BLOCK, UNUSED=UNUSED),
    space={"BLOCK": [48, 32, 64, 128, 256], "UNUSED": [0]},
)
