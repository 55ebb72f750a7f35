"""Each implementation of a kernel: which there are, and how one is bound to arguments and checked."""

import inspect
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from kprof.backends import find_devices, open_device
from kprof.errors import KprofError, Skip
from kprof.kernels.kernel import Kernel
from kprof.kinds.kernel.facts import BASELINE, COMPILED, LAUNCH, MLX, STANDARD_NAMES, TRITON
from kprof.kinds.kernel.float64 import Float64Checker, converted
from kprof.plan.environment import install_hint
from kprof.records.machine import DeviceInfo
from kprof.tuning.configs import BEST, KernelConfig
from kprof.tuning.timing import CheckedRun, check_call, check_launch

_NO_TOOLS = {
    "InvalidCxxCompiler": "torch.compile needs a C++ compiler: install one or set `CXX`",
    "Failed to find C compiler": "torch.compile needs a C compiler: install one or set `CC`",
    "TritonMissing": "on this device torch.compile needs Triton: install it",
}


def descriptions(kernel: Kernel) -> dict[str, str | None]:
    """The implementations beside the launch, each with a description if it has one."""
    if taken := [name for name in kernel.alternatives if name in (*STANDARD_NAMES, TRITON, LAUNCH)]:
        raise KprofError(f"`alternatives` has '{taken[0]}', which is kprof's name for another: rename it")
    found = {name: _first_line(function) for name, function in _eager(kernel).items()}
    found[COMPILED] = f"`torch.compile` of {BASELINE}, for this shape alone."
    return found | ({MLX: _first_line(kernel.mlx)} if kernel.mlx else {})


def check_implementation(
    name: str, kernel: Kernel, config: KernelConfig, checker: Float64Checker, device: DeviceInfo, threads: int
) -> CheckedRun:
    """Raises Skip if it cannot run here."""
    if name in (TRITON, LAUNCH):
        return check_launch(kernel.launch, config, checker)
    if name == COMPILED:
        return _compiled(_eager(kernel)[BASELINE], checker)
    if name == MLX and kernel.mlx:
        return _in_mlx(kernel.mlx, device, threads, checker)
    return check_call(_eager(kernel)[name], checker)


def _eager(kernel: Kernel) -> dict[str, Callable[..., Any]]:
    best = {BEST: kernel.best} if kernel.best else {}
    return {BASELINE: kernel.unfused or kernel.reference, **best, **kernel.alternatives}


def _first_line(function: object) -> str | None:
    text = inspect.getdoc(function) if inspect.isfunction(function) else None
    return text.splitlines()[0][:200] if text else None


def _compiled(function: Callable[..., Any], checker: Float64Checker) -> CheckedRun:
    from torch._dynamo.utils import counters

    torch.compiler.reset()  # Or the other shape's code would be tried first, on every call.
    counters.clear()
    run = partial(torch.compile(function, dynamic=False), *checker.arguments)
    try:
        fault, restore = checker.check_unpoisoned(run)
    except Exception as error:
        causes = "".join(traceback.format_exception(error, limit=0))
        for sign, reason in _NO_TOOLS.items():
            if sign in causes:
                raise Skip(f"{reason}, and measure this job again") from error
        raise
    if not counters["stats"]["unique_graphs"]:
        raise Skip("torch.compile compiled nothing, so its time would be eager's")
    remark = "Its graph breaks, so part of it runs eagerly." if counters["graph_break"] else None
    return CheckedRun(run, fault, restore, remark=remark)


def _in_mlx(
    function: Callable[..., Any], wanted: DeviceInfo, threads: int, checker: Float64Checker
) -> CheckedRun:
    # Installing it would not help, and torch's events would not see its work.
    if wanted.id.startswith("cuda"):
        raise Skip("MLX is compared on the CPU and on Apple's GPU only")
    try:
        import mlx.core as mx
    except ImportError:
        raise Skip(f"MLX is not installed: {install_hint('mlx')}") from None
    info = next((info for info in find_devices("mlx") if info.id == wanted.id), None)
    if info is None:
        raise Skip(f"MLX does not run on {wanted.id}")
    device = open_device("mlx", info, threads)

    # By way of NumPy, which has no bfloat16.
    def to_mlx(tensor: torch.Tensor) -> Any:
        if tensor.dtype == torch.bfloat16:
            return to_mlx(tensor.float()).astype(mx.bfloat16)
        return mx.array(tensor.detach().cpu().numpy())

    def to_torch(array: Any) -> torch.Tensor:
        import numpy as np

        if array.dtype == mx.bfloat16:
            return to_torch(array.astype(mx.float32)).bfloat16()
        # torch compares few of the unsigned types, which MLX uses for indices.
        return torch.from_numpy(np.array(array.astype(mx.int64) if array.dtype == mx.uint32 else array))

    arguments = converted(checker.arguments, to_mlx)
    device.finish(arguments)

    def run() -> object:
        output = function(*arguments)
        device.finish(output)
        return output

    return CheckedRun(run, *checker.check_unpoisoned(lambda: tree_map_only(mx.array, to_torch, run())))
