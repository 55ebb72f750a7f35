"""Feed-forward blocks as ggml graphs: one for each stage, and one for all of them."""

import mmap
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kprof.backends.libggml import Array, GgmlRuntime, Tensor, aligned
from kprof.kinds.ffn.blocks import FfnBlock
from kprof.kinds.ffn.facts import ACTIVATION, FfnStage

_GATED = {"silu": "swiglu", "gelu": "geglu", "relu": "reglu"}


class ExpertSelection:
    """The experts of each token. Every pass has one pattern, and so equal bytes, on other experts."""

    def __init__(self, block: FfnBlock, tokens: int, random: np.random.Generator) -> None:
        self._read, different = block.experts_read(tokens), 0
        while different != self._read:
            drawn = random.random((tokens, block.experts)).argsort()[:, : block.top_k]
            chosen, pattern = np.unique(drawn, return_inverse=True)
            different = len(chosen)
        self._pattern, self._queue = pattern.reshape(drawn.shape), random.permutation(block.experts)
        self.ids = aligned(drawn.shape, np.int32)
        self.advance()

    def advance(self) -> None:
        """On to the experts that were read longest ago, and are least likely to be in the cache."""
        self._queue = np.roll(self._queue, -self._read)
        self.ids[:] = self._queue[self._pattern]


@dataclass(frozen=True)
class StageKernel:
    """One stage, ready to run. Layers share their arrays, so an output lasts until the next block runs."""

    stage: FfnStage
    run: Callable[[], int]
    inputs: Sequence[Array]
    output: Array
    weights: Array | None = None  # Rows of bytes.
    ids: Array | None = None  # The experts of each token.
    tensor_name: str = ""


class FfnGraph:
    def __init__(
        self,
        runtime: GgmlRuntime,
        blocks: Sequence[FfnBlock],
        tokens: int,
        activation: str,
        repack: bool = False,
        seed: int = 0,
    ) -> None:
        self.runtime, self._tokens, self._repack = runtime, tokens, repack
        self._random = np.random.default_rng(seed)
        self._arrays: dict[tuple[str, tuple[int, ...]], Array] = {}
        self._selections: dict[tuple[int, int | None], ExpertSelection] = {}
        self._nodes: list[Tensor] = []
        self.activation = activation
        self.kernels: list[StageKernel] = []
        for block in blocks:
            self._add(block)
        self.run = runtime.graph(self._nodes)
        self._runs, self._no_op = [kernel.run for kernel in self.kernels], runtime.no_op()

    def advance(self) -> None:
        for selection in self._selections.values():
            selection.advance()

    def run_in_stages(self) -> list[float]:
        """The same work as `run`, a graph for each stage. Returns each one's milliseconds."""
        clock, no_op, times = time.perf_counter, self._no_op, []
        for run in self._runs:
            # The last stage's weights pushed Python out of the cache: these bring it back, off the clock.
            no_op()
            clock()
            start = clock()
            run()
            end = clock()
            times.append((end - start) * 1e3)
        return times

    def _array(self, name: str, *shape: int) -> Array:
        if (name, shape) not in self._arrays:
            self._arrays[name, shape] = aligned(shape)
            if name == "input":  # As a norm leaves it.
                self._arrays[name, shape][:] = self._random.standard_normal(shape)
        return self._arrays[name, shape]

    def _add(self, block: FfnBlock) -> None:
        *projections, activation, down = block.stages(self._tokens)
        hidden, width = down.shape[-2:]
        ids, rows, shared_rows = None, [self._tokens], [self._tokens]
        if block.top_k:
            key = block.experts, block.top_k
            if key not in self._selections:
                self._selections[key] = ExpertSelection(block, self._tokens, self._random)
            ids, rows, shared_rows = self._selections[key].ids, [*rows, block.top_k], [*rows, 1]

        def matmul(stage: FfnStage, source: Array) -> Array:
            matrix, output = block.matrices[stage.part], self._array(stage.part, *rows, stage.shape[-2])
            weights, inputs = matrix.mapped(), (source,) if ids is None else (source, ids)
            weights.reshape(-1)[:: mmap.PAGESIZE].max()  # No sample should be the first to touch a page.
            node, stage.layout = self.runtime.matmul(
                weights, stage.type, output, *inputs, repack=self._repack
            )
            run = self._graph(node)
            self.kernels.append(StageKernel(stage, run, [source], output, weights, ids, matrix.name))
            return output

        inputs = [matmul(stage, self._array("input", *shared_rows, hidden)) for stage in projections]
        activated = self._array(ACTIVATION, *rows, width)
        nodes = self._activation_nodes(block.gated, activated, inputs)
        self.kernels.append(StageKernel(activation, self._graph(*nodes), inputs, activated))
        matmul(down, activated)

    def _activation_nodes(self, gated: bool, output: Array, inputs: Sequence[Array]) -> list[Tensor]:
        operation = self.runtime.operation
        if gated:
            return [operation(_GATED[self.activation] + "_split" * (len(inputs) == 2), output, *inputs)]
        if self.activation == "relu2":
            return [operation("relu", output, *inputs), operation("sqr", output, output)]
        return [operation(self.activation, output, *inputs)]

    def _graph(self, *nodes: Tensor) -> Callable[[], int]:
        self._nodes += nodes
        return self.runtime.graph(nodes)
