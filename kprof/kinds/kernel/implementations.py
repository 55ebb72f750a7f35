"""Each implementation of a kernel, behind one interface: bind it to arguments, check it, run it."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from kprof.backends import find_devices, open_device
from kprof.errors import KprofError, Skip
from kprof.kernels.kernel import Kernel
from kprof.kinds.kernel.facts import BASELINE, BEST, COMPILED, FORMS, LAUNCH, MLX, TRITON
from kprof.kinds.kernel.float64 import Judge, converted
from kprof.measure.device import Work
from kprof.plan.environment import install_hint
from kprof.records.machine import DeviceInfo
from kprof.tuning.configs import Config
from kprof.tuning.pinning import Pinned

_NO_TOOLS = {
    "InvalidCxxCompiler": "torch.compile needs a C++ compiler: install one or set `CXX`",
    "Failed to find C compiler": "torch.compile needs a C compiler: install one or set `CC`",
    "TritonMissing": "on this device torch.compile needs Triton: install it",
}


@dataclass(frozen=True)
class Checked:
    """An implementation that has run once on one judge's arguments."""

    run: Work
    fault: str | None
    restore: Callable[[], None]  # Undoes what a run does to its inputs.
    setting: AbstractContextManager[object] = field(default_factory=contextlib.nullcontext)
    remark: str | None = None


Entrant = Callable[[Judge], Checked]  # Raises Skip if it cannot run here.


def forms(kernel: Kernel) -> dict[str, str | None]:
    """The implementations beside the launch, each with a description if it has one."""
    if taken := [name for name in kernel.alternatives if name in (*FORMS, TRITON, LAUNCH)]:
        raise KprofError(f"`alternatives` has '{taken[0]}', which is kprof's name for another: rename it")
    found = {name: _first_line(function) for name, function in _eager(kernel).items()}
    found[COMPILED] = f"`torch.compile` of {BASELINE}, for this shape alone."
    return found | ({MLX: _first_line(kernel.mlx)} if kernel.mlx else {})


def entrant(name: str, kernel: Kernel, config: Config, device: DeviceInfo, threads: int) -> Entrant:
    if name in (TRITON, LAUNCH):
        return partial(_launched, kernel.launch, config)
    if name == COMPILED:
        return partial(_compiled, _eager(kernel)[BASELINE])
    if name == MLX and kernel.mlx:
        return partial(_in_mlx, kernel.mlx, device, threads)
    return partial(_eagerly, _eager(kernel)[name])


def _eager(kernel: Kernel) -> dict[str, Callable[..., Any]]:
    best = {BEST: kernel.best} if kernel.best else {}
    return {BASELINE: kernel.unfused or kernel.reference, **best, **kernel.alternatives}


def _first_line(function: object) -> str | None:
    text = inspect.getdoc(function) if inspect.isfunction(function) else None
    return text.splitlines()[0][:200] if text else None


def _eagerly(function: Callable[..., Any], judge: Judge) -> Checked:
    run = partial(function, *judge.arguments)
    return Checked(run, *judge.examine(run))


def _launched(launch: Callable[..., Any], config: Config, judge: Judge) -> Checked:
    with Pinned(launch, judge.arguments, config) as pinned:
        return Checked(pinned, *judge.examine(pinned), setting=pinned)


def _compiled(function: Callable[..., Any], judge: Judge) -> Checked:
    from torch._dynamo.utils import counters

    torch.compiler.reset()  # Or the other shape's code would be tried first, on every call.
    counters.clear()
    run = partial(torch.compile(function, dynamic=False), *judge.arguments)
    try:
        fault, restore = judge.examine_unwatched(run)
    except Exception as error:
        causes = " ".join(f"{type(cause).__name__} {cause}" for cause in _chain(error))
        for sign, reason in _NO_TOOLS.items():
            if sign in causes:
                raise Skip(f"{reason}, and measure this job again") from error
        raise
    if not counters["stats"]["unique_graphs"]:
        raise Skip("torch.compile compiled nothing, so its time would be eager's")
    remark = "Its graph breaks, so part of it runs eagerly." if counters["graph_break"] else None
    return Checked(run, fault, restore, remark=remark)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _in_mlx(function: Callable[..., Any], wanted: DeviceInfo, threads: int, judge: Judge) -> Checked:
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

    arguments = converted(judge.arguments, to_mlx)
    device.finish(arguments)

    def run() -> object:
        output = function(*arguments)
        device.finish(output)
        return output

    return Checked(run, *judge.examine_unwatched(lambda: tree_map_only(mx.array, to_torch, run())))
