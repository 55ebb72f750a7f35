"""What a variant of `kind: ffn` is compared by: the timed layers as one graph, and each block's output."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

from kprof.kinds.ffn.correctness import TOLERANCE
from kprof.kinds.ffn.facts import GRAPH
from kprof.kinds.ffn.run import checked_graph, time_graph
from kprof.kinds.ffn.settings import FfnSettings
from kprof.measure.sampler import Case, after_calling, wall_timer
from kprof.measure.steps import ArrayOutputs, Step, Steps
from kprof.plan.task import Task


@contextlib.contextmanager
def steps(task: Task[FfnSettings], phases: Sequence[str]) -> Iterator[Steps]:
    with checked_graph(task) as (_, graph, device):
        # Before any timing, which moves on to other experts. Layers share their arrays, so each is copied.
        blocks = []
        for kernel in graph.kernels:
            kernel.run()
            blocks += [kernel.output.copy()] if kernel.stage.part == "down" else []
        inputs = task.settings.model_dump(include={"tokens", "layers", "seed"})
        case = Case(GRAPH, graph.run, partial(after_calling, graph.advance))
        step = Step(case, wall_timer(device), lambda budget: time_graph(graph, device, budget)[1])
        yield Steps({GRAPH: step}, lambda: ArrayOutputs({GRAPH: blocks}, inputs, TOLERANCE))
