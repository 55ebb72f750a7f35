"""What the kernels' tests run in workers: Triton's interpreter and its compiler each need a process."""

import importlib

from kprof.kernels.registry import KERNELS


def builtin(name):
    return importlib.import_module(KERNELS[name]).KERNEL


def fault(name, shape, config, seed=0, device="cpu", dtype="float32", tolerance=1e-4):
    """Against float64. By default there is no room for a wrong mask to hide in."""
    from dataclasses import replace

    import torch

    from kprof.kinds.kernel.float64 import Float64Checker

    kernel = replace(builtin(name), tolerance=tolerance)
    torch.manual_seed(seed)
    checker = Float64Checker(
        lambda: kernel.inputs(device, **{**kernel.shape, **shape, "dtype": dtype}), kernel
    )
    return (
        checker.inexact
        or checker.check(lambda: kernel.launch(*checker.arguments, **kernel.default_config | config))[0]
    )


def fault_when_strided(name, shape):
    """Every other element of tensors twice as wide."""
    import torch

    from kprof.kinds.kernel.float64 import Float64Checker, converted

    kernel = builtin(name)
    dense = kernel.inputs("cpu", **{**kernel.shape, **shape, "dtype": "float32"})
    strided = converted(dense, lambda tensor: torch.stack([tensor, torch.zeros_like(tensor)], -1)[..., 0])
    return Float64Checker(lambda: dense, kernel).check(
        lambda: kernel.launch(*strided, **kernel.default_config)
    )[0]


def launched(name, *arguments):
    """Lists in, lists out."""
    import torch
    from torch.utils._pytree import tree_map_only

    kernel = builtin(name)
    tensors = [torch.tensor(each) if isinstance(each, list) else each for each in arguments]
    return tree_map_only(torch.Tensor, torch.Tensor.tolist, kernel.launch(*tensors, **kernel.default_config))


def compiled(name, architecture, shape):
    from kprof.hardware.gpus import TARGETS
    from kprof.tuning.compiler import Compiler
    from kprof.tuning.problem import ProblemSpec
    from tests.tuning.sweeps import settings

    compiler = Compiler(ProblemSpec(settings(name, shape=shape)), TARGETS[architecture])
    return compiler.compile(builtin(name).default_config)
