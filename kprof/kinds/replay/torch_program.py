"""A function of torch tensors, with inputs that are restored before every run."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch._dynamo.utils import counters

from kprof.backends.torch import TorchDevice
from kprof.errors import KprofError
from kprof.kinds.replay.call_sites import modules_of, sites_of
from kprof.kinds.replay.cuda_graph import CudaGraph
from kprof.kinds.replay.inputs import Args, Kwargs, with_saved
from kprof.kinds.replay.program import Arrays
from kprof.kinds.replay.settings import ReplaySettings
from kprof.kinds.replay.torch_phases import EagerPhase, OpGraph
from kprof.kinds.replay.torch_state import InputState
from kprof.measure.sampler import Case
from kprof.records.dtypes import dtype_name
from kprof.traces.summary import EAGER


def seed(value: int) -> None:
    torch.manual_seed(value)


def program(
    function: Any, args: Args, kwargs: Kwargs, settings: ReplaySettings, device: TorchDevice
) -> "TorchProgram":
    """Of a user's callable. A module goes to the device, and into evaluation mode."""
    dtype = None if settings.dtype == "auto" else getattr(torch, settings.dtype)
    modules = modules_of(function)
    for module in modules.values():
        module.to(device.torch_device, dtype).eval()
    if settings.input:
        forward = getattr(function, "forward", function)
        args, kwargs = with_saved(forward, args, kwargs, settings.input, from_saved)
    return TorchProgram(function, args, kwargs, modules, device, dtype)


def from_saved(array: Any, replaced: object) -> torch.Tensor:
    """Floats take the type of what they replace: numpy saves float64 by default, and has no bfloat16."""
    tensor = torch.from_numpy(array.copy())
    if isinstance(replaced, torch.Tensor) and replaced.is_floating_point() and not tensor.is_complex():
        return tensor.to(replaced.dtype)
    return tensor.float() if tensor.is_floating_point() else tensor


class TorchProgram:
    def __init__(
        self,
        function: Callable[..., Any],
        args: Args,
        kwargs: Kwargs,
        modules: dict[str, Any],
        device: TorchDevice,
        dtype: torch.dtype | None = None,
    ) -> None:
        self._function, self._sites, self._device = function, sites_of(modules), device
        self._state = InputState((args, kwargs), modules.values(), device.torch_device, dtype)
        self._inputs = self._state.inputs
        self._step = Case(EAGER, lambda: self._call(*self._inputs), self._state.restored)
        self._eager: EagerPhase | None = None
        self._on_cuda = device.torch_device.type == "cuda"
        self.method = "CUDA graph" if self._on_cuda else "op graph"
        self.compiled: bool | None = None  # Whether the function enters `torch.compile`, once it has run.
        torch.compiler.reset()  # What was compiled earlier would run unseen.

    @property
    def dtype(self) -> str | None:
        """The type in which most of the work was done, or failing that the inputs'."""
        work: Counter[str] = Counter()
        for op in self._eager.ops if self._eager else []:
            if op.dtype and "float" in op.dtype:
                work[op.dtype] += (op.flops or 0) + op.bytes
        floats = [dtype_name(t) for t in self._inputs if t.is_floating_point()]
        return next(iter([*dict(work.most_common(1)), *floats]), None)

    def running(self) -> AbstractContextManager[object]:
        return torch.no_grad()

    def eager(self, signposts: bool) -> EagerPhase:
        self._eager = EagerPhase(self._step, self._sites if signposts else None, self._device)
        return self._eager

    def capture(self, signposts: bool) -> CudaGraph | OpGraph:
        signposts = not self.compiled and signposts
        if self._on_cuda:
            return CudaGraph(self._step, self._eager, signposts)
        return OpGraph(self._step, self._call, self._inputs, self._eager, signposts, self._device)

    def outputs(self, step: Case) -> Arrays:
        seed(0)
        graphs = counters["stats"]["unique_graphs"]
        with step.around():
            tensors: Any = step.run()
        if self._eager and step is self._eager.step and self.compiled is None:
            self.compiled = counters["stats"]["unique_graphs"] > graphs
            if self.compiled:  # Signposts would break its graph, and time other code.
                self._eager.drop_signposts()
        on_host = [tensor.detach().cpu() for tensor in tensors]
        return [(t.double() if t.is_floating_point() else t).resolve_conj().numpy().copy() for t in on_host]

    def _call(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        args, kwargs = self._state.arguments(tensors)
        if not (found := list(_tensors(self._function(*args, **kwargs)))):
            raise KprofError("the model returned no torch tensor: return what it computes, or set `backend`")
        return found


def _tensors(output: object) -> Iterator[torch.Tensor]:
    if isinstance(output, torch.Tensor):
        yield output
    elif isinstance(output, Mapping | list | tuple):
        for member in output.values() if isinstance(output, Mapping) else output:
            yield from _tensors(member)
    elif dataclasses.is_dataclass(output):
        yield from _tensors([getattr(output, field.name) for field in dataclasses.fields(output)])
