"""Times an MLX model's blocks by kind: all layers' blocks of one kind, chained, in one evaluation.

One evaluation costs more than many a block takes on Metal, so blocks cannot be timed one by one. Each
block's real input is recorded once. A chain then runs the blocks in their order, each waiting for the one
before, so that weights come from memory and nothing overlaps, as in the step.

Metal runs kernels at once unless one reads what another writes, and `mx.depends` reads nothing. So a link
makes each block's inputs from the outputs of the block before. The links are also timed alone, and taken off.
"""

import copy
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial, reduce
from itertools import takewhile
from typing import Any, Literal, Protocol

import mlx.core as mx
from mlx.utils import tree_flatten
from rich.filesize import decimal

from kprof.measure.sampler import Case
from kprof.measure.signposts import CallSite, Signposts
from kprof.records.timeline import Slice
from kprof.records.timing import OTHER, Span, Timing

Group = tuple[str, str | None]  # Layer kind and MoE part.


class CachedModel(Protocol):
    @property
    def unevaluated(self) -> frozenset[str]: ...

    def caches_in(self, arguments: Sequence[object]) -> list[Any]: ...

    def cache_arrays(self) -> list[Any]: ...


@dataclass
class _RecordedCall:
    block: CallSite
    call: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    computed: bool  # If not, the step wanted only what the block wrote to the cache.
    caches: list[Any]
    results: int = 0  # How many arrays the next block waits for.

    def inputs(self) -> dict[int, Any]:
        """Its array arguments by their ids, so that one that is passed twice is linked once."""
        values = (*self.args, *self.kwargs.values())
        return {id(value): value for value in values if isinstance(value, mx.array) and value.size}

    def run(self, linked: Mapping[int, Any]) -> list[Any]:
        args = [linked.get(id(value), value) for value in self.args]
        kwargs = {name: linked.get(id(value), value) for name, value in self.kwargs.items()}
        return self.results_of(self.call(*args, **kwargs))

    def results_of(self, output: object) -> list[Any]:
        found = arrays_in(output if self.computed else [vars(cache) for cache in self.caches])
        return [array for array in found if array.size]

    def stand_in(self, linked: Mapping[int, Any]) -> list[Any]:
        """As many results as the block has, with no work."""
        if not linked:
            return []
        first, *others = linked.values()
        return [mx.depends(first, others) if others else first] * self.results


class Chains:
    method: Literal["signposts", "chains"] = "chains"

    def __init__(
        self, model: CachedModel | None, step: Case, blocks: Sequence[CallSite], limit_bytes: int
    ) -> None:
        """`model` is one with a cache, which its blocks read and write."""
        self._phase, self._cache_arrays = step.name, model.cache_arrays if model else list
        self._groups: dict[Group, list[_RecordedCall]] = {}
        for recorded in _record(model, step, [block for block in blocks if block.kind != OTHER], limit_bytes):
            self._groups.setdefault(_group(recorded.block), []).append(recorded)
        self.cases: list[Case] = []
        for group, calls in self._groups.items():
            around = step.around if any(call.caches for call in calls) else nullcontext
            self.cases += [
                Case(str(group), partial(self._chain, calls), around, decides=False),
                Case(f"links of {group}", partial(_links, calls), decides=False),
            ]

    def parts(self, timings: Mapping[str, Timing]) -> list[tuple[Span, Sequence[CallSite]]]:
        """Self time is a chain less the chains inside it, each less its links and its one evaluation."""
        rows: list[tuple[Span, Sequence[CallSite]]] = []
        for (kind, part), calls in self._groups.items():
            inner = [
                g for g, others in self._groups.items() if _group(others[0].block.parent) == (kind, part)
            ]
            chains = [((kind, part), 1), *((group, -1) for group in inner)]
            signs = [(str(g), sign) for g, sign in chains] + [(f"links of {g}", -sign) for g, sign in chains]
            terms = [[sign * ms for ms in timings[name].samples_ms] for name, sign in signs]
            blocks = list(dict.fromkeys(call.block for call in calls))
            span = Span(
                phase=self._phase,
                stage=_stage(blocks, part or kind),
                layer_kind=kind,
                part=part,
                # Chains are separate runs, each with noise of its own, so each has its own median.
                self_ms=sum(map(statistics.median, terms)),
                samples_ms=[sum(one_round) for one_round in zip(*terms, strict=True)],
            )
            rows.append((span, blocks))
        return rows

    def timeline(self, samples: int) -> list[Slice]:
        return []

    def _chain(self, calls: list[_RecordedCall]) -> list[Any]:
        outputs = _in_turn(calls, _RecordedCall.run)
        return outputs + (self._cache_arrays() if any(call.caches for call in calls) else [])


def _links(calls: list[_RecordedCall]) -> list[Any]:
    """A chain without its blocks. With no link to run, it is still an evaluation."""
    return _in_turn(calls, _RecordedCall.stand_in) if len(calls) > 1 else [mx.array(0.0) + 1]


def _in_turn(
    calls: list[_RecordedCall], run: Callable[[_RecordedCall, Mapping[int, Any]], list[Any]]
) -> list[Any]:
    previous: list[Any] = []
    for recorded in calls:
        inputs = recorded.inputs()
        if previous and inputs:
            inputs, previous = _linked(inputs, previous), []
        # What could not be linked stays in the list, so that it is evaluated all the same.
        previous = previous + run(recorded, inputs)
    return previous


def _linked(inputs: Mapping[int, Any], previous: list[Any]) -> dict[int, Any]:
    """Copies that read an element of each array before. Unlike adding 0 times it, this keeps every bit."""
    either = reduce(mx.logical_or, (array[(0,) * array.ndim].astype(mx.bool_) for array in previous))
    return {key: mx.where(either, array, array) for key, array in inputs.items()}


def arrays_in(tree: object) -> list[Any]:
    return [leaf for _, leaf in tree_flatten(tree) if isinstance(leaf, mx.array)]


def _record(
    model: CachedModel | None, step: Case, blocks: Sequence[CallSite], limit_bytes: int
) -> list[_RecordedCall]:
    calls: list[_RecordedCall] = []
    unevaluated, last, held_bytes = model.unevaluated if model else frozenset(), True, 0

    def observe(
        site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        nonlocal last, held_bytes
        if site.owner is model:
            last = kwargs.get("last", True)
            return call(*args, **kwargs)
        computed = last or site.stage not in unevaluated
        caches = model.caches_in([*args, *kwargs.values()]) if model else []
        if not computed and not caches:
            return call(*args, **kwargs)
        # New handles keep the inputs as they are now, even if they are later written in place.
        handles = {id(value): copy.copy(value) for value in args if isinstance(value, mx.array)}
        kept = tuple(handles.get(id(value), value) for value in args)
        calls.append(recorded := _RecordedCall(site, call, kept, kwargs, computed, caches))
        held_bytes += sum(array.nbytes for array in arrays_in(args)[:1])
        if held_bytes > limit_bytes:
            raise MemoryError(f"the blocks' inputs would take more than {decimal(limit_bytes)}")
        output = call(*args, **kwargs)
        recorded.results = len(recorded.results_of(output))
        return output

    passes = [CallSite(model, "", OTHER, "forward")] if model else []
    with step.around(), Signposts([*passes, *blocks], observe).installed():
        mx.eval(step.run())
    mx.eval(arrays_in([(call.args, call.kwargs) for call in calls]))
    return calls


def _group(block: CallSite | None) -> Group:
    return (block.kind, block.part) if block else (OTHER, None)


def _stage(blocks: Sequence[CallSite], name: str) -> str:
    """`model.layers.*.mlp`, or `model.*.norm` where the blocks have several names."""
    paths = sorted({re.sub(r"\.\d+(?=\.|$)", ".*", block.stage) for block in blocks})
    if len(paths) == 1:
        return paths[0]
    levels = zip(*(path.split(".") for path in paths), strict=False)
    shared = takewhile(lambda names: len(set(names)) == 1 and names[0] != "*", levels)
    return ".".join([*(names[0] for names in shared), "*", name])
