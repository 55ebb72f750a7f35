"""Records the nodes of one step as llama.cpp runs them, with the experts and positions that they read."""

import math
import re
from collections.abc import Container
from dataclasses import dataclass, field

import numpy as np

from kprof.backends.libllama import Inspect, LlamaLibrary, Observer, TensorInfo
from kprof.measure.sampler import Case

VIEWS = {"NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"}  # They compute nothing.
_CACHE = re.compile(r"cache_\w*[kvrs]_l\d+")
_EXPERT_INPUT = {"MUL_MAT_ID": 2, "ADD_ID": 2}
_MASK_INPUT = {"FLASH_ATTN_EXT": 3, "SOFT_MAX": 1}
_COMPUTE_FLAG = 16  # GGML_TENSOR_FLAG_COMPUTE, which older builds lack.
_NUMPY_TYPES = {"f32": np.float32, "f16": np.float16, "i32": np.int32}


@dataclass(frozen=True)
class Tensor:
    type: str
    shape: tuple[int, ...]  # In ggml's order: a row's length first.
    size_bytes: int
    weight: str | None = None  # The tensor of the GGUF file that it is, or is a view of.
    cache: str | None = None  # Likewise of the cache.

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Mask:
    """What the queries of one forward pass may attend to, over all sequences."""

    positions: int  # That any query sees.
    pairs: int  # Of a query and a position that it sees.


@dataclass
class Node:
    op: str
    output: Tensor
    flagged: bool
    inputs: list[Tensor] = field(default_factory=list)
    experts: int | None = None  # How many different ones its tokens chose.
    mask: Mask | None = None


def holds_positions(cache: str) -> bool:
    """Whether this tensor of the cache has keys or values, and not a recurrent state."""
    return cache.rpartition("_l")[0][-1] in "kv"


def record(step: Case, observer: Observer, library: LlamaLibrary, weights: Container[str]) -> list[Node]:
    """Runs the step once, under a callback in Python. A long prefill has several forward passes."""
    recorder = _Recorder(library, weights)
    with step.around():
        observer.inspect = Inspect(recorder.inspect)
        try:
            step.run()
        finally:
            observer.inspect = Inspect()
    if recorder.error:
        raise recorder.error
    if not any(node.flagged for node in recorder.nodes):
        return recorder.nodes
    # The graph also holds branches that are not taken, such as the lookup for a batch with images.
    return [node if node.flagged else Node("NONE", node.output, False) for node in recorder.nodes]


class _Recorder:
    def __init__(self, library: LlamaLibrary, weights: Container[str]) -> None:
        self._library, self._weights = library, weights
        self._masks: dict[int, Mask | None] = {}  # Of this forward pass, whose layers share them.
        self.nodes: list[Node] = []
        self.error: Exception | None = None

    def inspect(self, address: int, before: bool) -> bool:
        try:
            return self._before(self._info(address)) if before else self._after(self._info(address))
        except Exception as error:  # ctypes would print it, and carry on.
            self.error = self.error or error
            return not before

    def _before(self, info: TensorInfo) -> bool:
        """Whether it has an input whose values are needed."""
        node = Node(info.op.decode(), self._tensor(info), bool(info.flags & _COMPUTE_FLAG))
        self.nodes.append(node)
        if node.op not in VIEWS:
            node.inputs = [self._tensor(self._info(address)) for address in info.inputs if address]
        if node.op == "GET_ROWS" and node.inputs[0].weight == "token_embd.weight":
            self._masks.clear()
        if node.op in _MASK_INPUT and (mask := info.inputs[_MASK_INPUT[node.op]]):
            node.mask = self._masks.get(mask)
            return mask not in self._masks
        return node.op in _EXPERT_INPUT and bool(node.output.elements)

    def _after(self, info: TensorInfo) -> bool:
        node = self.nodes[-1]
        if node.op in _EXPERT_INPUT:
            node.experts = len(np.unique(self._values(info.inputs[_EXPERT_INPUT[node.op]])))
            return True
        address = info.inputs[_MASK_INPUT[node.op]]
        if self._info(address).type in (b"f16", b"f32"):
            seen = np.isfinite(self._values(address))  # Sequence, head, query, position.
            node.mask = Mask(int(seen.any(axis=(1, 2)).sum()), int(seen[:, 0].sum()))
        self._masks[address] = node.mask
        return True

    def _info(self, address: int) -> TensorInfo:
        info = TensorInfo()
        self._library.kprof_describe(address, info)
        return info

    def _tensor(self, info: TensorInfo) -> Tensor:
        base = info
        while base.op.decode() in (*VIEWS, "CONT") and base.inputs[0]:
            base = self._info(base.inputs[0])
        # A copy on another device is named like `CUDA0#cache_k_l0 (view)#0`.
        name = re.sub(r"^[^#]*#|( \(.*|#\d+)$", "", base.name.decode(errors="replace"))
        weight, cache = name if name in self._weights else None, name if _CACHE.fullmatch(name) else None
        return Tensor(info.type.decode(), tuple(info.shape), info.size_bytes, weight, cache)

    def _values(self, address: int) -> np.ndarray:
        info, data = self._info(address), np.empty(self._library.ggml_nbytes(address), np.uint8)
        self._library.ggml_backend_tensor_get(address, data.ctypes.data, 0, len(data))
        return np.ndarray(info.shape[::-1], _NUMPY_TYPES[info.type.decode()], data, 0, info.strides[::-1])
