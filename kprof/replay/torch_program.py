"""A function of torch tensors, with inputs that are put back before every run."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from kprof.backends.torch import TorchDevice
from kprof.errors import KprofError
from kprof.measure.layer_kinds import module_sites
from kprof.measure.sampler import Case
from kprof.measure.signposts import Site
from kprof.plan.kinds.replay import ReplaySettings
from kprof.records.replay import EAGER
from kprof.replay.cuda_graph import CudaGraph
from kprof.replay.inputs import with_saved
from kprof.replay.program import Arrays
from kprof.replay.torch_phases import Eager, OpGraph


def seed(value: int) -> None:
    torch.manual_seed(value)


def program(
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    settings: ReplaySettings,
    device: TorchDevice,
) -> "TorchProgram":
    """Of a user's callable. A module goes to the device, and into evaluation mode."""
    dtype = None if settings.dtype == "auto" else getattr(torch, settings.dtype)
    module = function if isinstance(function, torch.nn.Module) else getattr(function, "__self__", None)
    if isinstance(module, torch.nn.Module):
        module.to(device.place, dtype).eval()
    if settings.input:
        args, kwargs = with_saved(
            getattr(function, "forward", function), args, kwargs, settings.input, from_saved
        )
    return TorchProgram(function, args, kwargs, module_sites(module), device, dtype)


def from_saved(array: Any, replaced: object) -> torch.Tensor:
    """Floats take the type of what they replace: numpy saves float64 by default, and has no bfloat16."""
    tensor = torch.from_numpy(array.copy())
    if not tensor.is_floating_point():
        return tensor
    like = isinstance(replaced, torch.Tensor) and replaced.is_floating_point()
    return tensor.to(replaced.dtype if like and isinstance(replaced, torch.Tensor) else torch.float32)


class TorchProgram:
    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        sites: Sequence[Site],
        device: TorchDevice,
        dtype: torch.dtype | None = None,
    ) -> None:
        self._function, self._sites, self._device = function, sites, device
        self._leaves, self._structure = tree_flatten((args, kwargs))
        self._originals = [
            leaf.detach().to(device.place, dtype if leaf.is_floating_point() else None)
            for leaf in self._leaves
            if isinstance(leaf, torch.Tensor)
        ]
        self._inputs = [tensor.clone() for tensor in self._originals]
        self._step = Case(EAGER, lambda: self._call(*self._inputs), self._restored)
        self._eager: Eager | None = None
        self._on_cuda = device.place.type == "cuda"
        self.method = "CUDA graph" if self._on_cuda else "op graph"

    @property
    def dtype(self) -> str | None:
        """The type in which most of the work was done, or failing that the inputs'."""
        work: Counter[str] = Counter()
        for op in self._eager.ops if self._eager else []:
            if op.dtype and "float" in op.dtype:
                work[op.dtype] += op.flops + op.bytes
        floats = [str(t.dtype).removeprefix("torch.") for t in self._inputs if t.is_floating_point()]
        return next(iter([*dict(work.most_common(1)), *floats]), None)

    def running(self) -> AbstractContextManager[object]:
        return torch.no_grad()

    def eager(self, signposts: bool) -> Eager:
        self._eager = Eager(self._step, self._sites if signposts else None, self._device)
        return self._eager

    def capture(self, signposts: bool) -> CudaGraph | OpGraph:
        if self._on_cuda:
            return CudaGraph(self._step, self._eager, signposts)
        return OpGraph(
            self._step,
            lambda *tensors: self._call(*tensors),
            self._inputs,
            self._eager,
            signposts,
            self._device,
        )

    def outputs(self, step: Case) -> Arrays:
        seed(0)
        with step.around():
            tensors: Any = step.run()
        on_host = [tensor.detach().cpu() for tensor in tensors]
        return [(t.double() if t.is_floating_point() else t).resolve_conj().numpy().copy() for t in on_host]

    def _call(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves]
        args, kwargs = tree_unflatten(leaves, self._structure)
        if not (found := list(_tensors(self._function(*args, **kwargs)))):
            raise KprofError("the model returned no torch tensor: return what it computes, or set `backend`")
        return found

    @contextlib.contextmanager
    def _restored(self) -> Iterator[None]:
        """In place, because a CUDA graph reads the addresses that it captured."""
        for working, original in zip(self._inputs, self._originals, strict=True):
            working.copy_(original)
        yield


def _tensors(output: object) -> Iterator[torch.Tensor]:
    if isinstance(output, torch.Tensor):
        yield output
    elif isinstance(output, Mapping | list | tuple):
        for member in output.values() if isinstance(output, Mapping) else output:
            yield from _tensors(member)
    elif dataclasses.is_dataclass(output):
        yield from _tensors([getattr(output, field.name) for field in dataclasses.fields(output)])
