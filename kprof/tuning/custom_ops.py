"""Follows launch code into backward passes and the bodies of custom ops, which a plain mode does not see."""

import functools
import sys
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_ANY_DEVICE = "CompositeExplicitAutograd"


class CustomOpMode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Passes every op to `run`, except a custom op written in Python: there, the ops of its body."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def run(self, op: Any, args: Any, kwargs: Any) -> Any:
        return op(*args, **kwargs)

    def run_body(self, op: Any, key: str, args: Any, kwargs: Any) -> Any:
        with self:
            return op._op_dk(getattr(torch.DispatchKey, key), *args, **kwargs)

    def run_subclass(self, op: Any, subclasses: Any, args: Any, kwargs: Any) -> Any:
        return self.run(op, args, kwargs)

    def bodies(self, tensors: list[torch.Tensor]) -> list[str]:
        """The dispatch keys under which to look for a body, in order."""
        devices = {tensor.device.type for tensor in tensors}
        return [next(iter(devices - {"cpu"}), "cpu").upper(), _ANY_DEVICE] if devices else []

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Otherwise code under `torch.compile` would run uncompiled.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch would import Dynamo to do so, which adds seconds to every worker's start.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        follow = self._follow
        if "torch._dynamo" in sys.modules:
            follow = torch.compiler.disable(follow)  # type: ignore[no-untyped-call]
        return follow(func, types, args, kwargs or {})

    def _follow(self, op: Any, subclasses: Any, args: Any, kwargs: Any) -> Any:
        if subclasses:
            return self.run_subclass(op, subclasses, args, kwargs)
        if op.namespace not in ("aten", "prims", "higher_order"):
            for key in self.bodies(tensor_leaves((args, kwargs))):
                if f"{op.name().replace('::', '/')}/{key}" in torch.library._impls:
                    return self.run_body(op, key, args, kwargs)
        return self.run(op, args, kwargs)


class GpuBodyMode(CustomOpMode):  # type: ignore[no-untyped-call]
    """Runs the body that a GPU would, wherever the tensors are, in place of a fake or a CPU fallback."""

    def __init__(self, tensors: TorchFunctionMode) -> None:
        super().__init__()
        self._tensors = tensors

    def run_body(self, op: Any, key: str, args: Any, kwargs: Any) -> Any:
        """torch leaves `tensors` to handle an op. Back inside it, `_op_dk` would call the op again."""
        device = torch.DispatchKey.CPU if key == "CPU" else torch.DispatchKey.CUDA
        body = torch.library.get_kernel(op, device)
        with self, torch._C._EnableTorchFunction(), self._tensors:
            return body.call_boxed(torch.DispatchKeySet(device), *args, **kwargs)

    def run_subclass(self, op: Any, subclasses: Any, args: Any, kwargs: Any) -> Any:
        """A quantised tensor's own `__torch_dispatch__` may choose its kernel by the device."""
        with self, torch._C._EnableTorchFunction(), self._tensors:
            results = (each.__torch_dispatch__(op, subclasses, args, kwargs) for each in subclasses)
            return next((result for result in results if result is not NotImplemented), NotImplemented)

    def bodies(self, tensors: list[torch.Tensor]) -> list[str]:
        # Some libraries register their GPU code under whichever device they find.
        return ["CUDA", _ANY_DEVICE, "CPU"]


def is_composite(op: Any) -> bool:
    """Whether its only body is made of other ops."""
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    keys = ("CPU", "CUDA", _ANY_DEVICE)
    known = torch._C._dispatch_has_kernel(op.name())
    return known and has("CompositeImplicitAutograd") and not any(map(has, keys))


def tensor_leaves(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
