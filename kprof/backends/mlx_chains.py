"""Times an MLX model's blocks by kind: all layers' blocks of one kind, chained, in one evaluation.

One evaluation costs more than many a block takes on Metal, so blocks cannot be timed one by one. Each
block's real input is recorded once. A chain then runs the blocks in their order, each waiting for the one
before, so that weights come from memory and nothing overlaps, as in the step.
"""

import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any, Literal, Protocol

import mlx.core as mx
from mlx.utils import tree_flatten

from kprof.measure.sampler import Case
from kprof.measure.signposts import CallSite, Signposts
from kprof.records.timeline import Slice
from kprof.records.timing import OTHER, Span, Timing

_EMPTY = "an empty evaluation"
Group = tuple[str, str | None]  # Layer kind and MoE part.


class CachedModel(Protocol):
    @property
    def unevaluated(self) -> frozenset[str]: ...

    def caches_in(self, arguments: Sequence[object]) -> list[Any]: ...

    def cache_arrays(self) -> list[Any]: ...


@dataclass(frozen=True)
class _RecordedCall:
    block: CallSite
    call: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    computed: bool  # If not, the step wanted only what the block wrote to the cache.
    cached: bool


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
        scalar = mx.array(0.0)
        self.cases = [Case(_EMPTY, lambda: scalar + 1, decides=False)]
        for group, calls in self._groups.items():
            around = step.around if any(call.cached for call in calls) else nullcontext
            self.cases.append(Case(str(group), partial(self._chain, calls), around, decides=False))

    def parts(self, timings: Mapping[str, Timing]) -> list[tuple[Span, Sequence[CallSite]]]:
        """Self time is a chain less the chains inside it, each less the cost of its one evaluation."""
        names = {group: str(group) for group in self._groups}
        rows: list[tuple[Span, Sequence[CallSite]]] = []
        for (kind, part), calls in self._groups.items():
            inner = [
                names[g]
                for g, others in self._groups.items()
                if _group(others[0].block.parent) == (kind, part)
            ]
            signs = [(names[kind, part], 1), *((name, -1) for name in inner), (_EMPTY, len(inner) - 1)]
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
        previous: list[Any] = []
        for recorded in calls:
            args, kwargs = list(recorded.args), dict(recorded.kwargs)
            if previous and args and isinstance(args[0], mx.array):
                args[0] = mx.depends(args[0], previous)
                previous = []
            output = recorded.call(*args, **kwargs)
            # What could not be chained stays in the list, so that it is evaluated all the same.
            previous = previous + (arrays_in(output) if recorded.computed else self._cache_arrays())
        return previous + (self._cache_arrays() if any(call.cached for call in calls) else [])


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
        cached = model is not None and bool(model.caches_in([*args, *kwargs.values()]))
        if computed or cached:
            # New handles keep the inputs as they are now, even if they are later written in place.
            kept = tuple(mx.array(value) if isinstance(value, mx.array) else value for value in args)
            calls.append(_RecordedCall(site, call, kept, kwargs, computed, cached))
            held_bytes += sum(array.nbytes for array in arrays_in(args)[:1])
            if held_bytes > limit_bytes:
                raise MemoryError(f"the blocks' inputs would take more than {limit_bytes / 1e9:.1f} GB")
        return call(*args, **kwargs)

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
