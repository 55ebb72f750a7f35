"""Feed-forward blocks as ggml graphs: one for each stage, and one that walks them all."""

import mmap
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kprof.backends.libggml import Array, Session, Tensor, aligned
from kprof.kinds.ffn.blocks import Block
from kprof.kinds.ffn.facts import ACTIVATION, FfnStage

_GATED = {"silu": "swiglu", "gelu": "geglu", "relu": "reglu"}


class Routing:
    """The experts of each token. Every pass has one pattern, and so equal bytes, on other experts."""

    def __init__(self, block: Block, tokens: int, random: np.random.Generator) -> None:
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
class Step:
    """One stage, ready to run. Layers share their arrays, so an output lasts until the next block runs."""

    stage: FfnStage
    run: Callable[[], int]
    inputs: Sequence[Array]
    output: Array
    weights: Array | None = None  # Rows of bytes.
    ids: Array | None = None  # The experts of each token.
    tensor_name: str = ""


class Walk:
    def __init__(
        self,
        session: Session,
        blocks: Sequence[Block],
        tokens: int,
        activation: str,
        repack: bool = False,
        seed: int = 0,
    ) -> None:
        self._session, self._tokens, self._repack = session, tokens, repack
        self._random = np.random.default_rng(seed)
        self._arrays: dict[tuple[str, tuple[int, ...]], Array] = {}
        self._routings: dict[tuple[int, int | None], Routing] = {}
        self._nodes: list[Tensor] = []
        self.activation = activation
        self.steps: list[Step] = []
        for block in blocks:
            self._add(block)
        self.run = session.graph(self._nodes)
        self._runs, self._idle = [step.run for step in self.steps], session.idle()

    def advance(self) -> None:
        for routing in self._routings.values():
            routing.advance()

    def run_in_stages(self) -> list[float]:
        """The same work as `run`, a graph for each stage. Returns each one's milliseconds."""
        clock, idle, times = time.perf_counter, self._idle, []
        for run in self._runs:
            # The last stage's weights pushed Python out of the cache: these bring it back, off the clock.
            idle()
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

    def _add(self, block: Block) -> None:
        *firsts, activation, down = block.stages(self._tokens)
        hidden, width = down.shape[-2:]
        ids, rows, shared_rows = None, [self._tokens], [self._tokens]
        if block.top_k:
            key = block.experts, block.top_k
            if key not in self._routings:
                self._routings[key] = Routing(block, self._tokens, self._random)
            ids, rows, shared_rows = self._routings[key].ids, [*rows, block.top_k], [*rows, 1]

        def matmul(stage: FfnStage, source: Array) -> Array:
            matrix, output = block.matrices[stage.part], self._array(stage.part, *rows, stage.shape[-2])
            weights, inputs = matrix.mapped(), (source,) if ids is None else (source, ids)
            weights.reshape(-1)[:: mmap.PAGESIZE].max()  # No sample should be the first to touch a page.
            node, stage.layout = self._session.matmul(
                weights, stage.type, output, *inputs, repack=self._repack
            )
            self.steps.append(Step(stage, self._graph(node), [source], output, weights, ids, matrix.name))
            return output

        inputs = [matmul(stage, self._array("input", *shared_rows, hidden)) for stage in firsts]
        activated = self._array(ACTIVATION, *rows, width)
        nodes = self._activation_nodes(block.gated, activated, inputs)
        self.steps.append(Step(activation, self._graph(*nodes), inputs, activated))
        matmul(down, activated)

    def _activation_nodes(self, gated: bool, output: Array, inputs: Sequence[Array]) -> list[Tensor]:
        operation = self._session.operation
        if gated:
            return [operation(_GATED[self.activation] + "_split" * (len(inputs) == 2), output, *inputs)]
        if self.activation == "relu2":
            return [operation("relu", output, *inputs), operation("sqr", output, output)]
        return [operation(self.activation, output, *inputs)]

    def _graph(self, *nodes: Tensor) -> Callable[[], int]:
        self._nodes += nodes
        return self._session.graph(nodes)
