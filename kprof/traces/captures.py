"""Gives the kernels of a graph the operators, shapes and labels of the launches that its capture recorded."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kprof.traces.calls import Call
from kprof.traces.op_classes import op_class
from kprof.traces.trace import OpLabel

_MATRIX, _PLAIN = ("gemm", "conv"), ("elementwise", "norm")


class CapturedLaunch(NamedTuple):
    kernel: str | None  # Only ROCm names it.
    call: Call | None
    label: OpLabel


Capture = Sequence[CapturedLaunch]


class Captures:
    """A server captures the same kernels for many batch sizes, and a piece of the model for each layer."""

    def __init__(self, captures: Iterable[Capture]) -> None:
        self._by_length: dict[int, list[Capture]] = defaultdict(list)
        for capture in captures:
            self._by_length[len(capture)].append(capture)
        self._fitting: dict[tuple[tuple[str, ...], int | None], list[Capture]] = {}
        self._uses: Counter[object] = Counter()

    def match(self, kernels: tuple[str, ...], tokens: int | None, step: object) -> Capture | None:
        """A launch for each kernel. None unless all captures that fit have the same shapes."""
        if (kernels, tokens) not in self._fitting:
            aligned = (_aligned(capture, kernels) for capture in self._by_length[len(kernels)])
            self._fitting[kernels, tokens] = _of_one_size([capture for capture in aligned if capture], tokens)
        if not (fitting := self._fitting[kernels, tokens]):
            return None
        turn = self._uses[id(fitting), step]
        self._uses[id(fitting), step] += 1
        capture = fitting[turn % len(fitting)]
        for launch in capture:
            if launch.call:
                (launch.call.owner or launch.call).counted = False
        return capture


def _aligned(capture: Capture, kernels: Sequence[str]) -> Capture | None:
    """By name if there are names, as a graph's branches run in any order. Else by position, if that fits."""
    if not all(launch.kernel for launch in capture):
        return capture if all(map(_plausible, capture, kernels)) else None
    waiting: dict[str | None, deque[CapturedLaunch]] = defaultdict(deque)
    for launch in capture:
        waiting[launch.kernel].append(launch)
    found = [waiting[kernel].popleft() for kernel in kernels if waiting[kernel]]
    return found if len(found) == len(kernels) else None


def _plausible(launch: CapturedLaunch, kernel: str) -> bool:
    if not launch.call:
        return True
    name, caller, own = launch.call.operator.name, launch.call.op_class, op_class(kernel)
    if name.startswith("triton_"):
        return kernel.startswith(name) or kernel == "triton_"
    return not ((caller == "gemm" and own in ("norm", "attention")) or (own in _MATRIX and caller in _PLAIN))


def _of_one_size(captures: list[Capture], tokens: int | None) -> list[Capture]:
    """A step is padded to the smallest batch that was captured."""
    if tokens and len({_shapes(capture) for capture in captures}) > 1:
        rows = min((size for capture in captures if (size := _rows(capture)) >= tokens), default=None)
        captures = [capture for capture in captures if _rows(capture) == rows]
    return captures if len({_shapes(capture) for capture in captures}) == 1 else []


def _shapes(capture: Capture) -> tuple[object, ...]:
    return tuple(launch.call and (launch.call.owner or launch.call).work for launch in capture)


def _rows(capture: Capture) -> int:
    works = (launch.call.work for launch in capture if launch.call)
    return next((work.dims[1] for work in works if work and work.op_class == "gemm"), 0)
