"""Autotuners with all that steers them: as a script, and as Kernels."""

import dataclasses

import torch
import triton
import triton.language as tl

import kprof


@triton.jit
def sums(x, y, n, PARTS: tl.constexpr, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(tl.program_id(0) * BLOCK, n, PARTS * BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(x + at) if EVEN else tl.load(x + at, at < n, 0.0)
    if PARTS == 1:
        tl.store(y, tl.sum(total))
    else:
        tl.atomic_add(y, tl.sum(total))


def clear(given):
    given["y"].zero_()


def configs():
    return [
        triton.Config({"PARTS": parts, "BLOCK": block}, num_warps=2, pre_hook=clear if parts > 1 else None)
        for block in (256, 32, 64)
        for parts in (1, 4)
    ]


def small_enough(candidates, named, **_):
    return [config for config in candidates if config.kwargs["BLOCK"] <= named["n"]]


even = triton.heuristics({"EVEN": lambda given: given["n"] % given["BLOCK"] == 0})
aligned = triton.heuristics({"EVEN": lambda given: given["n"] % 256 == 0})
by_model = {"perf_model": lambda BLOCK, PARTS, **_: abs(BLOCK - 64) - PARTS, "top_k": 3}
TUNERS = {
    "early": triton.autotune(configs(), ["n"], {"early_config_prune": small_enough})(even(sums)),
    "model": aligned(triton.autotune(configs(), ["n"], by_model, reset_to_zero=["y"])(sums)),
    "single": triton.autotune(configs()[1:2], ["n"], {"early_config_prune": small_enough})(even(sums)),
}


def launch(x, tuner="early"):
    y = torch.empty(1, device=x.device)
    TUNERS[tuner][lambda given: (given["PARTS"],)](x, y, len(x))
    chosen = TUNERS[tuner] if tuner != "model" else TUNERS[tuner].fn
    return y, torch.tensor(chosen.best_config.kwargs["BLOCK"])


kernel = kprof.Kernel(
    inputs=lambda device, n: torch.randn(n, device=device),
    launch=lambda x: launch(x)[0],
    reference=lambda x: x.sum()[None],
    space={"PARTS": [1, 4], "BLOCK": [64]},
    shape={"n": 96},
    check_shape={"n": 200},
)
options_only = dataclasses.replace(kernel, space={"num_warps": [4]})

if __name__ == "__main__":
    for name in TUNERS:
        launch(torch.ones(96, device="cuda"), name)
