"""What the tests of the fp8 and int8 kernels run, in a worker or on a GPU."""

import contextlib
from dataclasses import replace
from unittest import mock

from tests.kernels.interpreted import builtin


def checker_of(name, shape, tolerance, device="cpu"):
    import torch

    from kprof.tuning.correctness import OutputChecker

    kernel = replace(builtin(name), tolerance=tolerance or builtin(name).tolerance)
    sizes = kernel.shape | kernel.check_shape | ({"dtype": "float32"} if device == "cpu" else {}) | shape
    torch.manual_seed(0)
    return kernel, OutputChecker(lambda: kernel.inputs(torch.device(device), **sizes), kernel)


def fault(name, shape, config, architecture=None, tolerance=1e-3, device="cpu"):
    """In float32 no activation is rounded otherwise than in the reference, so the tolerance can be tight."""
    answer = architecture and (int(architecture[3:]) if architecture[0] == "s" else architecture)
    faked = mock.patch("kprof.kernels.eight_bit.triton_architecture", return_value=answer)
    with faked if architecture else contextlib.nullcontext():
        kernel, checker = checker_of(name, shape, tolerance, device)
        return checker.check(lambda: kernel.launch(*checker.arguments, **kernel.default_config | config))[0]


def fault_of_wrong_scales(name, shape, mistake):
    """Of the reference itself, given other scales for the last weights."""
    kernel, checker = checker_of(name, shape, None)
    scales = checker.arguments[2][1] if "moe" in name else checker.arguments[3]

    def run():
        scales.copy_(scales.roll(1) if mistake == "shifted" else scales * 1.1)
        return kernel.reference(*checker.arguments)

    return checker.check(run)[0]
