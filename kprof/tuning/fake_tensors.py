"""Tensors that are in the host's memory, and tell the code that uses them that they are on `cuda:0`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device as default_device
from torch.utils._pytree import tree_map_only

from kprof.tuning.custom_ops import is_composite, tensor_leaves

GPU, _HOST = torch.device("cuda", 0), torch.device("cpu")
_ANSWERS = {"device": GPU, "is_cuda": True, "is_cpu": False}
_DESCRIBES = {"data_ptr", "dim", "numel", "size", "stride", "untyped_storage"}  # Most of a launch's calls.
_FROM_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor"}  # They read a list of tensors without an op.
# Autocast on the CPU lowers the same matmuls as on CUDA. Only CUDA's also widens these to float32.
_WIDENED = (
    "__pow__ __rdiv__ __rpow__ __rtruediv__ acos asin cosh cosine_similarity cumprod cumsum erfinv exp expm1 "
    "group_norm layer_norm log log10 log1p log2 log_softmax logsumexp norm normalize pow prod reciprocal "
    "renorm rsqrt sinh softmax softmin softplus sum tan"
)


def memory_of(tensor: torch.Tensor) -> dict[str, Any]:
    """Notes on a tensor's storage, which its views share and which last as long as it does."""
    try:
        return vars(tensor.untyped_storage())
    except (RuntimeError, NotImplementedError):  # Sparse tensors and some subclasses have none.
        return {}


def on_gpu(tensor: torch.Tensor) -> bool:
    return bool(memory_of(tensor).get("on_gpu"))


def why_unknown(tensors: list[torch.Tensor]) -> str | None:
    """The end of the sentence "it reads a value that"."""
    return next(filter(None, (memory_of(tensor).get("unknown") for tensor in tensors)), None)


class GpuTensors(TorchFunctionMode):
    """With `all_on_gpu`, every tensor says so. Otherwise those do that were made there or moved there."""

    def __init__(self, all_on_gpu: bool = False, says_meta: bool = False) -> None:
        self._on_gpu = (lambda tensor: True) if all_on_gpu else on_gpu
        self._copies, self._answers = not all_on_gpu, _ANSWERS | {"is_meta": says_meta}

    @contextlib.contextmanager
    def everywhere(self) -> Iterator[None]:
        """torch leaves a mode while it handles a call, so the code that it calls back has to enter again."""
        hooks = torch.autograd.graph.saved_tensors_hooks
        engine, set_hooks = vars(torch.autograd)["_engine_run_backward"], hooks.__init__
        wrap: Any = torch.Tensor._make_wrapper_subclass

        def with_hooks(own: Any, pack_hook: Any, unpack_hook: Any) -> None:
            set_hooks(own, self._entering(pack_hook), unpack_hook)  # Checkpointing compares devices in it.

        def wrapper(*args: Any, device: Any = _HOST, **kwargs: Any) -> torch.Tensor:
            place = _device(device or _HOST)
            made: torch.Tensor = wrap(*args, device=_HOST if place == GPU else place, **kwargs)
            memory_of(made)["on_gpu"] = place == GPU
            return made

        with (
            # No mode sees this call, with which a quantised tensor is made.
            mock.patch.object(torch.Tensor, "_make_wrapper_subclass", staticmethod(wrapper)),
            mock.patch.object(torch.autograd, "_engine_run_backward", self._entering(engine)),
            mock.patch.object(hooks, "__init__", with_hooks),
            self,
        ):
            yield

    def _entering(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def inside(*args: Any, **kwargs: Any) -> Any:
            modes = torch.overrides._get_current_function_mode_stack()  # type: ignore[no-untyped-call]
            with contextlib.nullcontext() if self in modes else self:
                return function(*args, **kwargs)

        return inside

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            attribute = getattr(func.__self__, "__name__", "")
            known = attribute in self._answers and self._on_gpu(args[0])
            return self._answers[attribute] if known else func(*args)
        if name in _DESCRIBES:
            return func(*args, **kwargs)
        if torch._C._is_torch_function_enabled() and any(map(_handles_functions, types)):
            return NotImplemented  # The subclass goes first, and what it calls comes back here.
        if name == "tensor_split" and len(args) > 1 and isinstance(args[1], torch.Tensor):
            args = (args[0], args[1].tolist(), *args[2:])  # torch would read it without an op.
        if name in ("pin_memory", "record_stream"):
            return args[0] if name == "pin_memory" else None
        if name == "get_device" and self._on_gpu(args[0]):
            return 0
        if name == "type" and len(args) == 1 and not kwargs and self._on_gpu(args[0]):
            return func(*args).replace("torch.", "torch.cuda.")
        if func is torch.device or name == "_parse_to":  # An index alone means the GPU.
            first = [_device(args[0]) if type(args[0]) is int else args[0]] if args else []
            return func(*first, *args[1:], **kwargs)
        if _is_custom_op(func):
            return self._custom_op(func, args, kwargs)
        func, args, place = self._destination(func, name, args, kwargs)
        tensors = tensor_leaves((args, kwargs))
        from_gpu = any(map(self._on_gpu, tensors))
        with contextlib.ExitStack() as contexts:
            if from_gpu and torch.is_autocast_enabled("cuda"):
                dtype = torch.get_autocast_dtype("cuda")
                contexts.enter_context(torch.autocast("cpu", dtype, cache_enabled=False))
                if name in _WIDENED.split() and "dtype" not in kwargs:
                    args = tree_map_only(torch.Tensor, _widened, args)
            made = func(*args, **kwargs)
        if name in _FROM_LISTS and (why := why_unknown(tensors[name == "new_tensor" :])):
            memory_of(made)["unknown"] = why
        if place is None and not from_gpu:
            return made
        given = [memory_of(tensor) for tensor in tensors]
        moves = place is not None and self._copies and isinstance(made, torch.Tensor)
        if moves and on_gpu(made) != (place == GPU) and any(memory_of(made) is old for old in given):
            made = made.clone()
        for memory in map(memory_of, tensor_leaves(made)):
            if not any(memory is old for old in given):
                memory["on_gpu"] = place in (None, GPU)
        return made

    def _custom_op(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Its body gets the arguments as they are. `GpuBodyMode` enters every body but a composite one."""
        is_packet = isinstance(op, torch._ops.OpOverloadPacket)
        overload, *others = [getattr(op, name) for name in op.overloads()] if is_packet else [op]
        if others or not is_composite(overload):
            return op(*args, **kwargs)
        body = torch.library.get_kernel(overload, torch.DispatchKey.CPU)
        with self:
            return body.call_boxed(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **kwargs)

    def _destination(
        self, func: Any, name: str, args: Any, kwargs: dict[str, Any]
    ) -> tuple[Any, Any, torch.device | None]:
        """The call with the host in place of the GPU, and the device that it named, if it named one."""
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if name in ("cuda", "cpu") and func is getattr(torch.Tensor, name):
            index = kwargs.pop("device", None) or (args[1] if len(args) > 1 else None)
            return torch.Tensor.to, (args[0], _HOST), _HOST if name == "cpu" else _device(index or 0)
        if name in ("to", "type_as") and len(args) > 1:
            if isinstance(other := args[1], torch.Tensor):
                return func, args, GPU if self._on_gpu(other) else other.device
            if isinstance(other, str | int | torch.device):
                place = _device(other)
                return func, (args[0], _HOST if place == GPU else place, *args[2:]), place
        wanted = kwargs.get("device")
        if wanted is None and func in default_device._device_constructors():
            wanted = default_device.CURRENT_DEVICE or (None if tensor_leaves(args) else _HOST)
        if wanted is None:
            return func, args, None
        place = _device(wanted)
        kwargs["device"] = _HOST if place == GPU else place
        return func, args, place


def _device(written: Any) -> torch.device:
    device = torch.device("cuda", written) if isinstance(written, int) else torch.device(written)
    if device.type == "cuda" and device.index:
        raise RuntimeError(f"invalid device ordinal {device.index}: the stand-in is one GPU")
    return GPU if device.type == "cuda" else device


def _handles_functions(kind: Any) -> bool:
    return kind is not torch.Tensor and kind.__torch_function__ is not torch._C._disabled_torch_function_impl


def _is_custom_op(func: Any) -> bool:
    is_op = isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    return is_op and not str(func).startswith(("aten.", "prims."))


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor
