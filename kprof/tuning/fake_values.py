"""The values of a stand-in's tensors. Small ones are computed, and the others are marked as unknown."""

import ast
import contextlib
import functools
import math
import mmap
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_map_only

from kprof.tuning.correctness import tensors_in
from kprof.tuning.custom_ops import GpuBodyMode, is_composite, tensor_leaves
from kprof.tuning.fake_tensors import GpuTensors, memory_of, on_gpu, why_unknown

# The most elements that are computed. Integers get more: they are the lengths and labels that code reads.
_MAX_FLOATS, _MAX_INTEGERS, _MAX_MULTIPLIED = 2**20, 2**24, 2**16
_MULTIPLIES = re.compile(r"mm$|convolution|attention")
_TAKES_NO_VALUES = re.compile(r"_like$|^new_")
_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE: a mapping may be larger than the machine's memory.
_NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_TOO_LARGE = "comes from a tensor too large to compute here"
_META = torch.device("meta")
Guess = Callable[[str, torch.dtype], float]


class FakeValues(GpuBodyMode):  # type: ignore[no-untyped-call]
    """When code reads an unknown value, `guess` is told why it is unknown. It raises, or gives a number."""

    def __init__(self, tensors: GpuTensors, guess: Guess) -> None:
        super().__init__(tensors)
        self._tensors: GpuTensors = tensors
        self._guess = guess
        self.reads = 0  # Of known values too.

    def skipped(self, kernel: Any, arguments: Mapping[str, Any]) -> None:
        """A Triton kernel that was not run."""
        written = [value for name, value in arguments.items() if may_write(kernel.src, name)]
        _mark(list(tensors_in(written)), f"{kernel.__name__} computes")

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        # These read memory without an op. Making text counts as no read.
        reads: dict[str, Any] = {
            name: self._guarded(getattr(torch.Tensor, name)) for name in ("tolist", "numpy")
        }
        reads["__format__"] = _as_a_word(torch.Tensor.__format__)
        with mock.patch.multiple(torch.Tensor, **reads), self._tensors.everywhere(), self:
            yield

    @contextlib.contextmanager
    def in_this_thread(self) -> Iterator[None]:
        """For another thread than the one that is `watching`: torch keeps its modes by thread."""
        with self._tensors, FakeValues(self._tensors, self._guess):
            yield

    def bodies(self, tensors: list[torch.Tensor]) -> list[str]:
        if any(tensor.is_meta for tensor in tensors):
            return []
        on_host = tensors and not any(map(on_gpu, tensors))
        return [key for key in super().bodies(tensors) if not (on_host and key == "CUDA")]

    def run(self, op: Any, args: Any, kwargs: Any) -> Any:
        if not hasattr(op, "_schema"):
            return op(*args, **kwargs)
        # Autograd takes these apart, except in inference mode. Whole, `to` and `reshape` pass for views.
        if is_composite(op):
            with self:
                return op._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if _only_looks(op, tensors := tensor_leaves((args, kwargs)), kwargs):
            return op(*args, **kwargs)
        name, written = op._opname, _written(op, args, kwargs)
        if name == "_amp_foreach_non_finite_check_and_unscale_":
            written = args[0]  # Not GradScaler's flag: an overflow would only skip the optimiser's launches.
        replaces = name in ("zero_", "fill_", "copy_") and _is_whole(tensors[0])
        unknown = why_unknown(tensors[1:] if replaces or _TAKES_NO_VALUES.search(name) else tensors)
        if _NEEDS_VALUES.intersection(op.tags):
            made = self._reading(op, args, kwargs, unknown)
        elif unknown or _is_large(name, tensors, args, kwargs):
            made, unknown = _without_values(op, args, kwargs), unknown or _TOO_LARGE
        else:
            try:
                made = op(*args, **kwargs)
            except RuntimeError as error:
                if not isinstance(error, NotImplementedError) and "not implemented" not in str(error):
                    raise
                made, unknown = _without_values(op, args, kwargs), f"{name} computes, on a GPU only"
        given = [memory_of(tensor) for tensor in tensors]
        new = [t for t in tensor_leaves(made) if not any(memory_of(t) is old for old in given)]
        if unknown or replaces:
            _mark([*new, *written], unknown)
        # `GpuTensors` does not see the ops that autograd calls, such as the zeros of an unused gradient.
        if any(map(on_gpu, tensors)) if tensors else torch._C._current_graph_task_id() >= 0:
            for tensor in new:
                memory_of(tensor)["on_gpu"] = True
        return made

    def _reading(self, op: Any, args: Any, kwargs: Any, unknown: str | None) -> Any:
        """An op whose result is a number on the host, or a tensor whose size may depend on values."""
        self.reads += 1
        if unknown and torch.Tag.data_dependent_output in op.tags:
            dtype = args[0].dtype if op._opname == "_local_scalar_dense" else torch.bool
            kind = bool if dtype == torch.bool else float if dtype.is_floating_point else int
            return kind(self._guess(unknown, dtype))
        if unknown:
            # Only some uses of such an op need values: an index by a mask, but not one by integers.
            with contextlib.suppress(Exception):
                return _from_meta(op, args, kwargs)
            selects = op._opname in ("index", "masked_select")
            if why := why_unknown(tensor_leaves(args[1:])) if selects else unknown:
                self._guess(why, torch.int64)
        return op(*args, **kwargs)

    def _guarded(self, read: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            self.reads += 1
            if why := why_unknown([tensor]):
                self._guess(why, tensor.dtype)
            return read(tensor, *args, **kwargs)

        return guarded


def _as_a_word(text: Callable[..., str]) -> Callable[..., str]:
    """Code that turns the text back into a number then raises, and so is named."""

    def formatted(tensor: torch.Tensor, specification: str) -> str:
        unknown = not tensor.dim() and why_unknown([tensor])
        return "unknown" if unknown else text(tensor, specification)

    return formatted


def _only_looks(op: Any, tensors: list[torch.Tensor], kwargs: Any) -> bool:
    """Whether it makes a view, or is on `meta` by the code's own wish."""
    views = op.is_view or torch.Tag.inplace_view in op.tags or op._opname in ("_unsafe_view", "set_")
    return views or kwargs.get("device") == _META or any(tensor.is_meta for tensor in tensors)


def _is_whole(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()


def _is_large(name: str, tensors: list[torch.Tensor], args: Any, kwargs: Any) -> bool:
    sizes = [(tensor.numel(), tensor.is_floating_point()) for tensor in tensors]
    if not tensors or name.startswith("new_"):
        shape = next((each for each in args if isinstance(each, list | tuple)), ())
        dtype = kwargs.get("dtype") or (tensors[0].dtype if tensors else torch.float32)
        sizes = [(math.prod(shape), dtype.is_floating_point and name != "randint")]
    if _MULTIPLIES.search(name):
        return any(count > _MAX_MULTIPLIED for count, _ in sizes)
    return any(count > (_MAX_FLOATS if floats else _MAX_INTEGERS) for count, floats in sizes)


def _written(op: Any, args: Any, kwargs: Any) -> list[torch.Tensor]:
    parameters = op._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    return tensor_leaves([given.get(p.name) for p in parameters if p.alias_info and p.alias_info.is_write])


def _without_values(op: Any, args: Any, kwargs: Any) -> Any:
    if not op._schema.returns:
        return None
    try:
        return _from_meta(op, args, kwargs)
    except (NotImplementedError, RuntimeError):  # It has no rule for shapes alone, or will raise again.
        return op(*args, **kwargs)


def _from_meta(op: Any, args: Any, kwargs: Any) -> Any:
    """The op's outputs, with the right sizes and strides and nothing in them."""
    originals: dict[int, torch.Tensor] = {}

    def to_meta(tensor: torch.Tensor) -> torch.Tensor:
        made = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META)
        originals[id(made)] = tensor
        return made

    def to_host(made: torch.Tensor) -> torch.Tensor:
        if (original := originals.get(id(made))) is None:
            return _blank(made)
        return original if original.shape == made.shape else original.resize_(made.shape)

    meta_args, meta_kwargs = tree_map_only(torch.Tensor, to_meta, (args, kwargs))
    if any(parameter.name == "device" for parameter in op._schema.arguments):
        meta_kwargs["device"] = _META
    return tree_map_only(torch.Tensor, to_host, op(*meta_args, **meta_kwargs))


def _blank(like: torch.Tensor) -> torch.Tensor:
    """Zeros. The pages of a large one are never touched, so they take no memory."""
    size_bytes = like.untyped_storage().nbytes()
    if size_bytes <= _MAX_FLOATS:
        memory = torch.zeros(size_bytes, dtype=torch.uint8, device="cpu")
    else:
        pages = mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
        memory = torch.frombuffer(pages, dtype=torch.uint8)
    blank = torch.empty(0, dtype=like.dtype, device="cpu")
    return blank.set_(memory.untyped_storage(), like.storage_offset(), like.shape, like.stride())


def _mark(tensors: list[torch.Tensor], why: str | None) -> None:
    for tensor in tensors:
        memory_of(tensor)["unknown"] = why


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
