"""Checks a launch against the reference, on fresh inputs and with its outputs poisoned."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from kprof.errors import KprofError
from kprof.kernels.kernel import Kernel
from kprof.tuning.custom_ops import CustomOpMode
from kprof.tuning.problem import summary
from kprof.tuning.tolerance import masks, typical

# Rounding in another order, and TF32 in a float32 `tl.dot`, must pass. A tile that is dropped must not.
_TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-2, torch.float16: 1e-2, torch.bfloat16: 4e-2}
_FLOAT8_TOLERANCE = 0.15
_MEAN_SHARE = 0.25  # Of the tolerance. Rounding mostly cancels in a mean, though TF32's truncation does not.
# How far storing a value may move it, in units in the last place, by its bytes. Wide types see fast math.
_ULPS = {1: 1, 2: 4, 4: 64, 8: 64}
# An output this near to an input is an update of it. That may be chance, so it is checked loosely.
_NEAR, _NEAR_TOLERANCE = (1e-5, 0.1), 0.25
_UNINITIALISED = {
    f"aten::{name}"
    for name in ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
}


class PoisonMode(CustomOpMode):  # type: ignore[no-untyped-call]
    """Fills new, uninitialised tensors. The allocator would hand back the last config's right answer."""

    def run(self, op: Any, args: Any, kwargs: Any) -> Any:
        made = op(*args, **kwargs)
        if op.name().partition(".")[0] in _UNINITIALISED and _has_memory(made):
            # All bits set is NaN as a float. As an integer it is -1, a likely answer, so those get another.
            inexact = made.is_floating_point() or made.is_complex()
            _bytes(made).fill_(0xFF if inexact else 1 if made.dtype == torch.bool else 0x5A)
        return made


class OutputChecker:
    """Holds one set of arguments, a copy of them as they began, and the reference's answer."""

    def __init__(self, make: Callable[[], Sequence[Any]], kernel: Kernel) -> None:
        with _naming_errors_of("inputs"), PoisonMode():
            self.arguments = make()
        self._inputs = [tensor for tensor in _tensors(self.arguments) if _has_memory(tensor)]
        memory = {view.data_ptr(): view for view in map(_bytes, self._inputs)}
        self._memory = {address: (view, view.clone()) for address, view in memory.items()}
        self._tolerance, self._norm_tolerance = kernel.tolerance, kernel.norm_tolerance
        with _naming_errors_of("reference"):
            self._expected = [tensor.clone() for tensor in _tensors(kernel.reference(*self.arguments))]
        if not any(tensor.numel() for tensor in self._expected):
            raise KprofError(
                "`reference` returned no tensor: return the output, and whatever is written in place"
            )
        if any(tensor.numel() and not _real(tensor).isfinite().any() for tensor in self._expected):
            raise KprofError("`reference` returned nothing but NaN or infinity, so no answer can be checked")
        self.restorer()()

    def restorer(self) -> Callable[[], None]:
        """Puts back the inputs that now differ from how they began. Weights are not copied again."""
        written = [(view, copy) for view, copy in self._memory.values() if not torch.equal(view, copy)]

        def restore() -> None:
            for view, copy in written:
                view.copy_(copy)

        return restore

    def check(self, run: Callable[[], object]) -> tuple[str | None, Callable[[], None]]:
        """What is wrong with the answer, if anything, and how to undo what a run does to its inputs."""
        self.restorer()()
        with PoisonMode():
            outputs = _tensors(run())
        fault = self._fault(outputs)
        restore = self.restorer()
        restore()
        return fault, restore

    def _fault(self, outputs: list[torch.Tensor]) -> str | None:
        if len(outputs) != len(self._expected):
            return f"returned {len(outputs)} tensors, and the reference {len(self._expected)}"
        for number, (actual, expected) in enumerate(zip(outputs, self._expected, strict=True), 1):
            fault = (
                difference(actual, expected, self._tolerance)
                or self._wrong_update(actual, expected)
                or self._wrong_in_norm(actual, expected)
            )
            if fault:
                return f"output {number} {fault}" if len(outputs) > 1 else f"the output {fault}"
        return None

    def _wrong_in_norm(self, actual: torch.Tensor, expected: torch.Tensor) -> str | None:
        """A few large errors add little to a norm, and a small one in many elements adds much."""
        if self._norm_tolerance is None or not (actual.numel() and expected.is_floating_point()):
            return None
        theirs = _real(expected)
        masked = masks(theirs)
        error = (_real(actual.to(expected.device)) - theirs).masked_fill(masked, 0)
        share = float(error.norm() / theirs.masked_fill(masked, 0).norm())
        if share > self._norm_tolerance:
            allowance = f"norm_tolerance {self._norm_tolerance:g}"
            return f"differs from the reference by {share:.2g} of its norm ({allowance})"
        return None

    def _wrong_update(self, actual: torch.Tensor, expected: torch.Tensor) -> str | None:
        """Beside the value that it is added to, a small update could be anything, or missing."""
        tolerance = _tolerance_for(self._tolerance, actual, expected)
        if not (tolerance and actual.numel() and actual.is_floating_point() and expected.is_floating_point()):
            return None
        if (before := self._original(actual)) is None:
            alike = (t for t in self._inputs if t.shape == expected.shape and t.is_floating_point())
            originals = (self._original(tensor) for tensor in alike)
            before = next((t for t in originals if t is not None and _is_near(t, expected)), None)
            tolerance = max(tolerance, _NEAR_TOLERANCE)
        return None if before is None else _difference(actual, expected, tolerance, before)

    def _original(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """None unless it lies in an input's memory."""
        if not _has_memory(tensor) or not (kept := self._memory.get(tensor.untyped_storage().data_ptr())):
            return None
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        return tensor.new_empty(0).set_(kept[1].untyped_storage(), *layout)


def difference(actual: torch.Tensor, expected: torch.Tensor, tolerance: float | None) -> str | None:
    """An element may be off by `tolerance` times its own size plus the typical size around it.

    A sum's rounding error follows the size of its terms, so an element near zero is not checked by its own.
    A bias is not rounding, so the mean error may be only a share of that.
    """
    if actual.shape != expected.shape:
        return f"has the shape {tuple(actual.shape)}, and the reference {tuple(expected.shape)}"
    return (
        _difference(actual, expected, _tolerance_for(tolerance, actual, expected)) if actual.numel() else None
    )


def _difference(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: float, before: torch.Tensor | None = None
) -> str | None:
    """With `before`, sizes are those of the change from it."""
    actual, bias = actual.to(expected.device), None
    if tolerance == 0:
        wrong = (actual != expected) & ~(actual.isnan() & expected.isnan())
    else:
        ours, theirs = _real(actual), _real(expected)
        same = (ours == theirs) | (ours.isnan() & theirs.isnan())
        error = (ours - theirs).masked_fill(same, 0)
        signal = theirs if before is None else theirs - _real(before.to(expected.device))
        masked = masks(signal)
        allowed = tolerance * (signal.nan_to_num(0, 0, 0).abs() + typical(signal, masked))
        stored = [tensor.dtype for tensor in (actual, expected) if tensor.is_floating_point()]
        allowed += max((torch.finfo(dtype).tiny * torch.finfo(dtype).eps for dtype in stored), default=0)
        if before is not None:
            rounding = max(_ULPS[dtype.itemsize] * torch.finfo(dtype).eps for dtype in stored)
            allowed += rounding * theirs.nan_to_num(0, 0, 0).abs()
            error = error.masked_fill(~signal.isfinite(), 0)  # It began uninitialised.
        wrong = ~(error.abs() <= allowed)
        bias = _bias((error / allowed).nan_to_num(0), signal, same & (masked | (signal == 0)))
    allowance = f"tolerance {tolerance:g}" + ("" if before is None else " of the update")
    if count := int(wrong.sum()):
        first = tuple(int(at) for at in torch.unravel_index(wrong.flatten().byte().argmax(), wrong.shape))
        origin = "" if before is None else f", from {before[first].item():.8g}"
        return (
            f"differs from the reference in {count:,} of {wrong.numel():,} elements ({allowance}), "
            f"first at {list(first)}: {actual[first].item():.8g} for {expected[first].item():.8g}{origin}"
        )
    if bias:
        return (
            f"differs from the reference in one direction: the mean error is {bias * tolerance:.2g} of an "
            f"element's size, and may be {_MEAN_SHARE * tolerance:.2g} ({allowance})"
        )
    return None


def _bias(shares: torch.Tensor, signal: torch.Tensor, idle: torch.Tensor) -> float | None:
    """The errors' mean share of what each may be, if too large: up or down, or to or from zero."""
    count = max(1, idle.numel() - int(idle.sum()))
    mean = max(abs(float(each.sum())) for each in (shares, shares * signal.nan_to_num(0).sign())) / count
    return mean if mean > _MEAN_SHARE + count**-0.5 else None


def _is_near(before: torch.Tensor, expected: torch.Tensor) -> bool:
    theirs = _real(expected)
    change = (theirs - _real(before.to(expected.device))).abs().nansum()
    return _NEAR[0] < float(change / theirs.abs().nansum()) < _NEAR[1]


def _tolerance_for(given: float | None, *tensors: torch.Tensor) -> float:
    floats = (tensor.dtype for tensor in tensors if tensor.is_floating_point())
    default = max((_TOLERANCES.get(dtype, _FLOAT8_TOLERANCE) for dtype in floats), default=0)
    return default if given is None else given


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def tensors_in(tree: object, seen: set[int] | None = None) -> Iterator[torch.Tensor]:
    """Those in containers, and in the attributes of dataclasses, modules and other objects."""
    seen = set() if seen is None else seen
    for leaf in tree_leaves(tree):
        if isinstance(leaf, torch.Tensor):
            yield leaf
        elif id(leaf) not in seen and not (inspect.ismodule(leaf) or inspect.isclass(leaf)):
            names = (
                [field.name for field in dataclasses.fields(leaf)] if dataclasses.is_dataclass(leaf) else []
            )
            attributes = {name: getattr(leaf, name, None) for name in names} | dict(
                getattr(leaf, "__dict__", {})
            )
            seen.add(id(leaf))
            yield from tensors_in(list(attributes.values()), seen)


def to_float32(tree: object, dtypes: Sequence[torch.dtype]) -> bool:
    """Converts the tensors of these dtypes in place, and says whether there were any."""
    narrow = [tensor for tensor in tensors_in(tree) if tensor.dtype in dtypes]
    for tensor in narrow:
        tensor.data = tensor.data.float()
    return bool(narrow)


def _tensors(tree: object) -> list[torch.Tensor]:
    found = (tensor.detach() for tensor in tensors_in(tree))
    return [torch.view_as_real(tensor) if tensor.is_complex() else tensor for tensor in found]


def _has_memory(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_meta


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    """All of the memory behind a tensor, so that views of one buffer stay views of it."""
    return torch.zeros(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


@contextlib.contextmanager
def _naming_errors_of(function: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise KprofError(f"the kernel's `{function}` raised {summary(error)}") from error
