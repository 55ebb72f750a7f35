"""Lists the ops that a torch function dispatches, with their labels, bytes and FLOPs."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from kprof.measure.device import Workload
from kprof.measure.labels import Label, Labeller, SiteEvent, announce, listening
from kprof.measure.signposts import CallSite, Signposts
from kprof.records.dtypes import dtype_name

# Bookkeeping that tracing adds or drops, and that does no work.
_NO_OPS = {"detach", "alias", "lift_fresh", "lift_fresh_copy"}
_LOOKUPS = {"embedding", "index_select", "index", "gather"}
# Their schemas declare no view, but they touch no element.
_NO_TRAFFIC = {"_unsafe_view", "empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
# They overwrite their first tensor, or take only its shape or type.
_FIRST_UNREAD = re.compile(r"copy_|fill_|zero_|\w+_like|new_(zeros|ones|full)")
_ROW_WRITES = {"index_put_", "index_copy_", "index_add_", "scatter_", "scatter_add_"}
_MATRIX_OPERAND = {"mv": 0, "addmv": 1, "dot": 0, "vdot": 0}
_UNCOUNTED = re.compile("rnn|lstm|gru|transformer|attention|trilinear|mm$|mm_|matmul|conv(?!ert)|fft|linalg")
_OP = CallSite(None, "", "")


@dataclass(frozen=True)
class DispatchedOp:
    name: str
    shapes: str
    dtype: str | None
    bytes: int
    flops: int | None  # None for a fused or foreign op that may hold matmuls.

    @property
    def identity(self) -> str:
        return f"{self.name}({self.shapes})"


class _DispatchMode(TorchDispatchMode):
    def __init__(self, handle: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._handle = handle

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.overloadpacket.__name__ in _NO_OPS or op.namespace in ("profiler", "prim"):
            return op(*args, **(kwargs or {}))
        if torch.is_inference_mode_enabled():  # It hands over `linear` whole, where autograd gives its parts.
            with self:
                if (output := op.decompose(*args, **(kwargs or {}))) is not NotImplemented:
                    return output
        return self._handle(op, args, kwargs or {})


class _Recorder:
    def __init__(self) -> None:
        self.events: list[SiteEvent] = []

    def enter(self, site: CallSite) -> None:
        self.events.append(site)

    def leave(self) -> None:
        self.events.append(None)

    def section(self, name: str) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()


def list_ops(
    work: Workload, sites: Sequence[CallSite], labeller: Labeller
) -> tuple[list[DispatchedOp], list[Label]]:
    """Runs the work once."""
    ops, recorder = [], _Recorder()

    def handle(op: Any, args: Any, kwargs: Any) -> Any:
        output = op(*args, **kwargs)
        recorder.events += [_OP, None]
        ops.append(_describe(op, args, kwargs, output))
        return output

    # Code that torch.compile meets under a dispatch mode would stay uncompiled, and be timed so.
    uncompiled = torch.compiler.set_stance("force_eager")
    with uncompiled, Signposts(sites, announce).installed(), listening(recorder), _DispatchMode(handle):
        work()
    labels = labeller.label_run(recorder.events)
    return ops, [label for event, label in zip(recorder.events, labels, strict=True) if event is _OP]


@contextlib.contextmanager
def ops_as_sites(sites: Sequence[CallSite]) -> Iterator[None]:
    """Announces each op that is dispatched as the next of these sites."""
    remaining = iter(sites)
    with _DispatchMode(lambda op, args, kwargs: announce(next(remaining), op, args, kwargs)):
        yield


def _describe(op: Any, args: Any, kwargs: Any, output: Any) -> DispatchedOp:
    name = op.overloadpacket.__name__
    inputs, outputs = (
        [t for t in tree_leaves(tree) if isinstance(t, torch.Tensor)] for tree in ((args, kwargs), output)
    )
    if op.is_view or name in _NO_TRAFFIC or torch.Tag.inplace_view in op.tags:
        moved = 0
    elif name in _ROW_WRITES:
        moved = sum(map(_bytes, [*inputs[1:], inputs[-1]]))
    elif name in _LOOKUPS:
        moved = 2 * sum(map(_bytes, outputs))
    else:
        read = inputs[1:] if _FIRST_UNREAD.fullmatch(name) else inputs
        moved = sum(map(_bytes, [*read, *outputs]))
    floats = [t for t in [*inputs, *outputs] if t.is_floating_point() and t.ndim]
    typed = next(iter([*floats, *outputs]), None)
    return DispatchedOp(
        f"{op.namespace}::{name}",
        ", ".join("x".join(map(str, tensor.shape)) or "scalar" for tensor in inputs),
        None if typed is None else dtype_name(typed),
        moved,
        _flops(op, args, kwargs, output),
    )


def _bytes(tensor: torch.Tensor) -> int:
    """A broadcast axis is read once."""
    if tensor.layout != torch.strided:
        return 0
    sizes = [size for size, step in zip(tensor.shape, tensor.stride(), strict=True) if step or not size]
    return math.prod(sizes) * tensor.itemsize


def _flops(op: Any, args: Any, kwargs: Any, output: Any) -> int | None:
    name = op.overloadpacket.__name__
    # torch counts 0 for these on a CPU.
    if name.startswith("_scaled_dot_product") and "backward" not in name:
        query, key, value = args[:3]
        return 2 * math.prod(query.shape[:-1]) * int(key.shape[-2] * (query.shape[-1] + value.shape[-1]))
    if name in _MATRIX_OPERAND:
        return 2 * int(args[_MATRIX_OPERAND[name]].numel())
    if formula := flop_registry.get(op.overloadpacket):
        return int(formula(*args, **kwargs, out_val=output))
    return None if op.namespace != "aten" or _UNCOUNTED.search(name) else 0
