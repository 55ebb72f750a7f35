"""What the tests of `use_tuned` run in a worker, since it changes Triton for the whole process."""

import contextlib
import itertools
import json
import runpy
from dataclasses import asdict
from unittest import mock

import torch
import triton

import kprof
from kprof.tuning import use_tuned
from kprof.tuning.winners import Winner, config_values, tuning_key

SOURCE = """
import triton
import triton.language as tl

FACTOR = tl.constexpr(2)


@triton.jit
def scaled(x):
    return x * FACTOR


@triton.jit
def double(x_ptr, out_ptr, size, NEGATE: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, scaled(tl.load(x_ptr + at, at < size)), at < size)
"""
_numbers = itertools.count()


def launched(folder, winners, size, how):
    benchmarked, hooked = [], []

    def decorated(source):
        (path := folder / f"kernel{next(_numbers)}.py").write_text(source)
        configs = [
            triton.Config({"BLOCK": block}, pre_hook=lambda _, block=block: hooked.append(block))
            for block in (16, 32, 64)
        ]
        return triton.autotune(
            configs,
            key=["size", "NEGATE"],
            prune_configs_by={"early_config_prune": prune},
            do_bench=lambda run, quantiles: benchmarked.append(run) or [len(benchmarked)] * 3,
        )(runpy.run_path(str(path))["double"])

    def prune(configs, arguments, **_):
        return [config for config in configs if config.kwargs["BLOCK"] != how.get("prune")]

    def grid(given):
        if given["BLOCK"] == how.get("too_large"):
            raise triton.OutOfResources(2, 1, "shared memory")
        return (triton.cdiv(size, given["BLOCK"]),)

    x, swept = torch.ones(size), decorated(SOURCE)
    stored = [
        Winner(
            tuning_key(swept, {"x_ptr": x, "out_ptr": x, "size": at, "NEGATE": False}),
            config_values(triton.Config({"BLOCK": block}).all_kwargs()),
        )
        for at, block in winners.items()
    ]
    content = {"gpu": "NVIDIA H100", "architecture": "sm_90", "winners": [*map(asdict, stored)]}
    (folder / "winners.json").write_text(json.dumps(content))
    for found in use_tuned._stored.values():
        found.clear()
    kprof.use_tuned(folder, how.get("max_ratio", 2))
    kernel = swept if how.get("decorated_first") else decorated(SOURCE.replace(*how.get("edit", ("", ""))))
    x = x.to(getattr(torch, how.get("dtype", "float32")))
    with mock.patch("torch.cuda.get_device_name", return_value=how.get("gpu", "NVIDIA H100")):
        for _ in range(2):
            kernel[grid](x, out := torch.zeros_like(x), size, NEGATE=how.get("negate", False))
            assert torch.equal(out, 2 * x)
    block = kernel.best_config.kwargs["BLOCK"]
    assert hooked[-2:] == [block if block <= 64 else 16] * 2
    return "tuned" if benchmarked else block


def taken_by_the_matmul(folder, pretended_gpu):
    from tests.tuning.kernels.ordinary import tuned_product

    kprof.use_tuned(folder)
    device = "cpu" if pretended_gpu else "cuda"
    a, b, c = (torch.ones(sizes, device=device).half() for sizes in ((256, 32), (32, 64), (256, 64)))
    tuned_product.do_bench = None  # Any benchmarking raises.
    named = mock.patch("torch.cuda.get_device_name", return_value=pretended_gpu)
    with named if pretended_gpu else contextlib.nullcontext():
        tuned_product[lambda given: (256 // given["M"], 64 // given["N"])](a, b, c, 256, 64, 32)
    assert bool((c == 32).all())
    return tuned_product.best_config.all_kwargs()
