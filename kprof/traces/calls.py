"""Gives each kernel its operator, its class and its work, from the operators around its launch."""

import re
from array import array
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from kprof.traces.columns import Coded
from kprof.traces.op_classes import Rules, first_match, op_class
from kprof.traces.op_costs import Lengths, matrix_work, memory_work, paged_attention_work
from kprof.traces.operators import Operator, Tensor
from kprof.traces.trace import OpInfo, Trace, Work

_CACHED = 50_000
_MINOR = ("elementwise", "reduce", "other")
_SAME_LAYERS = 1.5  # How many times longer one layer's attention may take than another's with the same work.


@dataclass(slots=True)
class Call:
    """One call of an operator, within those around it."""

    operator: Operator
    op_class: str
    whole: bool  # Whether the small operators within it are steps of it.
    work: Work | None = None
    owner: "Call | None" = None  # The call around it whose work it does.
    counted: bool = False  # Whether a kernel carries its work yet.


class Describer:
    """A call's work is counted once, on the first of its kernels that is of its class."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._cache: Tensor | None = None
        self._paged: set[Work] = set()
        self._matrix_work, self._memory_work = (
            lru_cache(_CACHED)(matrix_work),
            lru_cache(_CACHED)(memory_work),
        )
        self._paged_work = lru_cache(_CACHED)(paged_attention_work)
        self._info = lru_cache(_CACHED)(_described)

    def enter(self, outer: Call | None, operator: Operator) -> Call:
        name = operator.name
        own = self._class_within(outer, name)
        # A server's wrappers are named after any step in them, and torch's own operators after what they are.
        whole = own in ("attention", "moe") or (own == "norm" and name.startswith("aten::"))
        call = Call(operator, own, whole)
        if "_and_cache" in name and len(operator.tensors) > 2:
            self._cache = operator.tensors[2]
        owner = (outer.owner or outer) if outer and outer.op_class == own else None
        streamed = own in ("norm", "elementwise", "reduce")
        work = self._memory_work(operator) if streamed else self._matrix_work(operator)
        settled = owner and owner.work and (owner.counted or (owner.whole and own == "norm"))
        # Otherwise the inner call knows better: autocast and tensor subclasses change types on the way in.
        if work and work.op_class == own and not settled:
            call.work = work
        if owner and call.work:
            owner.work = None
        elif owner and (owner.work or (own == "attention" and len(owner.operator.tensors) > 2)):
            call.owner = owner
        return call

    def _class_within(self, outer: Call | None, name: str) -> str:
        """Small steps of attention, experts or a norm have that class, as have the matmuls of SDPA."""
        own = (self._rules and first_match(name, self._rules)) or op_class(name)
        if not outer or not outer.whole:
            return own
        in_torch = outer.op_class == "attention" and re.match(
            "aten::(_scaled_dot|matmul)", outer.operator.name
        )
        return outer.op_class if own in _MINOR or in_torch else own

    def describe(self, info: OpInfo, call: Call | None, lengths: Lengths | None, experts: bool) -> OpInfo:
        """`experts`: whether it ran within a module of experts, whose matmuls are not dense ones."""
        name = info.kernel or info.op
        named = op_class(name)
        found = call.op_class if call and call.op_class != "other" and named != "communication" else named
        # A wrapper around a whole block says less than a kernel that is plainly something else.
        if call and found in _MINOR and named not in _MINOR and not call.operator.name.startswith("aten::"):
            found = named
        found = (self._rules and first_match(name, self._rules)) or found
        owner = call and (call.owner or call)
        work = owner and owner.work
        if (
            owner
            and lengths
            and not work
            and found == "attention"
            and not re.search("cache", owner.operator.name)
        ):
            work = self._paged_work(owner.operator, lengths, self._cache)
            if work:
                self._paged.add(work)
        if work and work.op_class != found:
            work = None
        carries = bool(owner and work and not owner.counted)
        if owner and carries:
            owner.counted = True
        if experts and found == "gemm":
            found, work = "moe", work and work._replace(op_class="moe")
        return self._info(info, call and call.operator, found, work, carries)

    def drop_unequal_attention(self, trace: Trace) -> None:
        """A server states full lengths. If layers take unlike times, some see only a window of those."""
        times_us: dict[Work, array[float]] = defaultdict(lambda: array("d"))
        for op, info in enumerate(trace.info if self._paged else ()):
            if info.work and info.op_class == "attention" and info.work in self._paged:
                own = times_us[info.work]
                if info.carries_work or not own:
                    own.append(0)
                own[-1] += us if (us := trace.duration_us[op]) >= 0 else 0
        unequal = {work for work, own in times_us.items() if _spread(sorted(own)) > _SAME_LAYERS}
        without = lru_cache(_CACHED)(lambda info: info._replace(work=None, carries_work=False))
        if unequal:
            trace.info = Coded(without(info) if info.work in unequal else info for info in trace.info)


def _spread(ranked: list[float]) -> float:
    margin = len(ranked) // 10
    return ranked[-1 - margin] / ranked[margin] if ranked[margin] else 1


def _described(
    info: OpInfo, operator: Operator | None, found: str, work: Work | None, carries: bool
) -> OpInfo:
    if operator:
        info = info._replace(op=operator.name, shapes=operator.shapes, dtype=operator.dtype)
    return info._replace(op_class=found, work=work, carries_work=carries)
