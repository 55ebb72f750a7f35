"""Checks a launch against the reference, on fresh inputs and with its outputs poisoned."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from kprof.errors import KprofError
from kprof.sweep.problem import summary

# Rounding in another order, and TF32 in a float32 `tl.dot`, must pass. A tile that is dropped must not.
_TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-2, torch.float16: 1e-2, torch.bfloat16: 4e-2}
_FLOAT8_TOLERANCE = 0.15
_MASK_SIZE, _MASK_SIZES = 1e9, {torch.float16: 6e4}
_UNINITIALISED = {
    torch.empty,
    torch.empty_like,
    torch.empty_strided,
    torch.Tensor.new_empty,
    torch.Tensor.new_empty_strided,
}


class Poisoned(TorchFunctionMode):
    """Fills new, uninitialised tensors. The allocator would hand back the last config's right answer."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **(kwargs or {}))
        if func in _UNINITIALISED and made.layout == torch.strided:
            # All bits set is NaN as a float. As an integer it is -1, a likely answer, so those get another.
            inexact = made.is_floating_point() or made.is_complex()
            _bytes(made).fill_(0xFF if inexact else 1 if made.dtype == torch.bool else 0x5A)
        return made


class Examiner:
    """Holds one set of arguments, a copy of them as they began, and the reference's answer."""

    def __init__(
        self, make: Callable[[], Sequence[Any]], reference: Callable[..., Any], tolerance: float | None
    ) -> None:
        with _blaming("inputs"), Poisoned():
            self.arguments = make()
        memory = {view.data_ptr(): view for view in map(_bytes, _tensors(self.arguments))}
        self._memory = [(view, view.clone()) for view in memory.values()]
        self._tolerance = tolerance
        with _blaming("reference"):
            self._expected = [tensor.detach().clone() for tensor in _tensors(reference(*self.arguments))]
        if not any(tensor.numel() for tensor in self._expected):
            raise KprofError(
                "`reference` returned no tensor: return the output, and whatever is written in place"
            )
        if any(tensor.numel() and not _real(tensor).isfinite().any() for tensor in self._expected):
            raise KprofError("`reference` returned nothing but NaN or infinity, so no answer can be checked")
        self.restorer()()

    def restorer(self) -> Callable[[], None]:
        """Puts back the inputs that now differ from how they began. Weights are spared the copy."""
        written = [(view, copy) for view, copy in self._memory if not torch.equal(view, copy)]

        def restore() -> None:
            for view, copy in written:
                view.copy_(copy)

        return restore

    def examine(self, run: Callable[[], object]) -> tuple[str | None, Callable[[], None]]:
        """What is wrong with the answer, if anything, and how to undo what a run does to its inputs."""
        self.restorer()()
        with Poisoned():
            outputs = _tensors(run())
        fault = self._fault(outputs)
        restore = self.restorer()
        restore()
        return fault, restore

    def _fault(self, outputs: list[torch.Tensor]) -> str | None:
        if len(outputs) != len(self._expected):
            return f"returned {len(outputs)} tensors, and the reference {len(self._expected)}"
        for number, (actual, expected) in enumerate(zip(outputs, self._expected, strict=True), 1):
            if fault := difference(actual.detach(), expected, self._tolerance):
                return f"output {number} {fault}" if len(outputs) > 1 else f"the output {fault}"
        return None


def difference(actual: torch.Tensor, expected: torch.Tensor, tolerance: float | None) -> str | None:
    """An element may be off by `tolerance` times its own size plus the typical size around it.

    A sum's rounding error follows the size of its terms, so an element near zero is not held to its own.
    """
    if actual.shape != expected.shape:
        return f"has the shape {tuple(actual.shape)}, and the reference {tuple(expected.shape)}"
    if not actual.numel():
        return None
    actual = actual.to(expected.device)
    if tolerance is None:
        tolerance = max(map(_default_tolerance, (actual, expected)))
    if tolerance == 0:
        wrong = (actual != expected) & ~(actual.isnan() & expected.isnan())
    else:
        ours, theirs = _real(actual), _real(expected)
        size = theirs.nan_to_num(0, 0, 0).abs()
        # A mask value, such as the dtype's minimum, would dominate a mean and pass everything beside it.
        mask_size = _MASK_SIZES.get(expected.dtype, _MASK_SIZE)
        squares = size.where(theirs > -mask_size, 0).square()
        typical = torch.maximum(squares.mean(-1, keepdim=True), squares.mean()).sqrt()
        same = (ours == theirs) | (ours.isnan() & theirs.isnan())
        wrong = ~(same | ((ours - theirs).abs() <= tolerance * (size + typical)))
    if not (count := int(wrong.sum())):
        return None
    first = tuple(int(index) for index in torch.unravel_index(wrong.flatten().byte().argmax(), wrong.shape))
    return (
        f"differs from the reference in {count:,} of {wrong.numel():,} elements (tolerance {tolerance:g}), "
        f"first at {list(first)}: {actual[first].item():.6g} for {expected[first].item():.6g}"
    )


def _default_tolerance(tensor: torch.Tensor) -> float:
    return _TOLERANCES.get(tensor.dtype, _FLOAT8_TOLERANCE) if tensor.is_floating_point() else 0


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _tensors(tree: object) -> list[torch.Tensor]:
    found = (leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor))
    return [torch.view_as_real(tensor) if tensor.is_complex() else tensor for tensor in found]


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    """All of the memory behind a tensor, so that views of one buffer stay views of it."""
    return torch.zeros(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


@contextlib.contextmanager
def _blaming(function: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise KprofError(f"the kernel's `{function}` raised {summary(error)}") from error
