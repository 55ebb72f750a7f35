"""In a dry run, notices when launch code reads a value that a skipped kernel should have written."""

import ast
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_map_only

from kprof.tuning.correctness import tensors_in
from kprof.tuning.custom_ops import GpuBodyMode

_NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class UnknownValue(Exception):
    """What the launch would do next cannot be told without a GPU."""


class UnwrittenTracker(GpuBodyMode):  # type: ignore[no-untyped-call]
    """Tracks the memory that skipped kernels may write, and whatever is computed from it."""

    def __init__(self) -> None:
        super().__init__()
        self._writers: dict[torch.UntypedStorage, str] = {}
        self._read: UnknownValue | None = None

    def skipped(self, kernel: Any, arguments: Mapping[str, Any]) -> None:
        written = [value for name, value in arguments.items() if may_write(kernel.src, name)]
        self._mark(written, kernel.__name__)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with self, contextlib.ExitStack() as patches:
            for name in ("tolist", "numpy"):  # These read memory without an op.
                guarded = self._guarded(getattr(torch.Tensor, name))
                patches.enter_context(mock.patch.object(torch.Tensor, name, guarded))
            yield
        if self._read:  # The launch code caught it.
            raise self._read

    def run(self, op: Any, args: Any, kwargs: Any) -> Any:
        writer = self._writer((args, kwargs))
        if writer is None or "_like" in op.name() or "::new_" in op.name():
            return op(*args, **kwargs)
        if _NEEDS_VALUES.intersection(getattr(op, "tags", ())):
            meta_args, meta_kwargs = tree_map_only(torch.Tensor, lambda t: t.to("meta"), (args, kwargs))
            try:  # Only some uses of such an op do: an index by a mask, but not one by integers.
                op(*meta_args, **meta_kwargs)
            except Exception:
                self._refuse(writer)
        made = op(*args, **kwargs)
        changed = args[0] if op.name().partition(".")[0].endswith("_") else kwargs.get("out")
        self._mark((made, changed), writer)
        return made

    def _guarded(self, read: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            if writer := self._writer(tensor):
                self._refuse(writer)
            return read(tensor, *args, **kwargs)

        return guarded

    def _refuse(self, writer: str) -> None:
        self._read = UnknownValue(f"the launch reads a value that {writer} computes, which takes a GPU")
        raise self._read

    def _mark(self, tree: object, writer: str) -> None:
        self._writers.update(dict.fromkeys(_storages(tree), writer))

    def _writer(self, tree: object) -> str | None:
        return next(filter(None, map(self._writers.get, _storages(tree))), None) if self._writers else None


def _storages(tree: object) -> Iterator[torch.UntypedStorage]:
    return (tensor.untyped_storage() for tensor in tensors_in(tree) if tensor.layout == torch.strided)


@functools.cache
def may_write(source: str, parameter: str) -> bool:
    """False only if the parameter, and every pointer computed from it, is handed to no call but `load`."""
    nodes, pointers, count = list(ast.walk(ast.parse(source))), {parameter}, 0
    while count < len(pointers):
        count = len(pointers)
        for node in nodes:
            if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and _uses(node.value, pointers):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                names = (name for target in targets for name in ast.walk(target))
                pointers |= {name.id for name in names if isinstance(name, ast.Name)}
    return any(_uses(node, pointers) for node in nodes if isinstance(node, ast.Call | ast.comprehension))


def _uses(node: ast.AST | None, pointers: set[str]) -> bool:
    match node:
        case None | ast.Attribute(attr="dtype") | ast.Call(func=ast.Attribute(attr="load")):
            return False
        case ast.Name(id=name):
            return name in pointers
    return any(_uses(child, pointers) for child in ast.iter_child_nodes(node))
