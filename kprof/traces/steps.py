"""Finds the steps of a server or a script, and tells prefill from decode."""

import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from kprof.traces.intervals import outermost
from kprof.traces.op_costs import Lengths
from kprof.traces.summary import DECODE, MIXED, PREFILL, STEP
from kprof.traces.trace import OpInfo, Trace

Annotation = tuple[float, float, str]  # Its start, its end and its name.

_VLLM = re.compile(r"execute_(?:\d+_)?context_(\d+)(?:\((.*?)\))?_generation_(\d+)(?:\((.*?)\))?")
_VLLM_SUMS = re.compile(r"sq(\d+)sk(\d+)sqsq(\d+)sqsk(\d+)")
_TENSORRT = re.compile(r"_forward_step \d+: (\d+) ctx reqs(?:, (\d+) ctx tokens)?, (\d+) gen reqs()")
_SGLANG = re.compile(r"step\[([A-Z_]+) bs=(\d+)(?: toks=(\d+))?")
_PROFILER = re.compile(r"ProfilerStep#\d+$|execute_new_\d+_cached_\d+$")
_PLAIN = re.compile(
    r"((train|engine|model|decode|prefill)[_ ])?(step|iter|iteration)[ _#:]*\d*$", re.IGNORECASE
)
_NAMED_KIND = re.compile(r"(prefill|decode)([ _#:]*(step)?[ _#:]*\d*)$", re.IGNORECASE)


class Step(NamedTuple):
    start_us: float
    kind: str = STEP
    tokens: int | None = None
    lengths: Lengths | None = None
    # Without an end, it lasts until the next begins: a server samples after its annotation has ended.
    end_us: float = math.inf


def is_numbered_step(name: str) -> bool:
    """Whether it marks one step by a name that the others do not share, and so is no stage."""
    return bool(_server_step(name) or _PROFILER.match(name))


def annotated_steps(
    every: Iterable[Annotation], modules: Iterable[Annotation], launch_us: Sequence[float]
) -> list[Step]:
    """Of one rank, by the best marks that it has. Both come by their starts, outermost first."""
    annotations = [mark for mark in every if _may_mark_step(mark[2])]
    if served := [(start, end, step) for start, end, name in annotations if (step := _server_step(name))]:
        return [step._replace(start_us=start) for start, _, step in outermost(served)]
    kinds = list(
        outermost((a, b, found[1].lower()) for a, b, n in annotations if (found := _NAMED_KIND.match(n)))
    )
    for pattern in (_PROFILER, _PLAIN):
        if marks := list(outermost(mark for mark in annotations if pattern.match(mark[2]))):
            break
    else:
        marks = max(kinds, _model_calls(modules, launch_us), key=len)
    starts = [start for start, _, _ in kinds]
    steps = []
    for start, end, name in marks:
        near = kinds[max(0, bisect_right(starts, start) - 1) : bisect_left(starts, end) + 1]
        within = {kind for since, until, kind in near if since < end and until > start}
        end_us = math.inf if name.startswith("nn.Module") else end
        steps.append(Step(start, within.pop() if len(within) == 1 else STEP, end_us=end_us))
    return steps


def piecewise_steps(trace: Trace, ops: Sequence[int], launch_us: Sequence[float]) -> list[Step]:
    """Where graphs and eager attention take turns, each graph that follows no attention starts a step."""
    steps, pieces, attended = list[Step](), 0, False
    for launch, group in groupby(ops, lambda op: trace.context[op].launch):
        if not launch:
            classes = {info.op_class for info in trace.info.at(group)}
            attended = "attention" in classes and "reduce" not in classes  # Sampling ends a step.
            continue
        if attended and steps:
            pieces += 1
        else:
            steps.append(Step(launch_us[next(group)]))
        attended = False
    return steps if pieces > len(steps) else []


def kinds_by_attention(trace: Trace, runs: Iterable[Sequence[int]]) -> list[str]:
    """For steps that nothing names: one query a request is decode. Only then are the others prefill."""
    found = []
    for run in runs:
        kinds = {_attention_kind(info) for info in trace.info.at(run) if info.op_class == "attention"} - {
            STEP
        }
        found.append(MIXED if len(kinds) > 1 else kinds.pop() if kinds else STEP)
    return found if DECODE in found else [STEP] * len(found)


def _attention_kind(info: OpInfo) -> str:
    if info.work:
        return DECODE if info.work.dims[0] == 1 else PREFILL
    name = (info.kernel or "").partition("<")[0]
    if re.search("decod|paged_attention|ForGen|xqa", name, re.IGNORECASE):
        return DECODE
    return PREFILL if re.search("prefill|Context", name, re.IGNORECASE) else STEP


@lru_cache(10_000)
def _may_mark_step(name: str) -> bool:
    return is_numbered_step(name) or bool(_PLAIN.match(name) or _NAMED_KIND.match(name))


@lru_cache(10_000)
def _server_step(name: str) -> Step | None:
    if found := _SGLANG.match(name):
        mode, batch, tokens = found.groups()
        kind = MIXED if mode == "MIXED" else PREFILL if mode in ("EXTEND", "SPLIT_PREFILL") else DECODE
        return Step(0, STEP if mode == "IDLE" else kind, int(tokens or batch))
    if not (found := _VLLM.match(name) or _TENSORRT.search(name)):
        return None
    prompts, generating, details = int(found[1]), int(found[3]), (found[2] or "", found[4] or "")
    kind = MIXED if prompts and generating else PREFILL if prompts else DECODE if generating else STEP
    counts = [re.search(r"\d+", text) for text in details]
    tokens = sum(int(count[0]) for count in counts if count) if all(counts) else None
    if not all(sums := [_VLLM_SUMS.match(text) for text in details]):
        return Step(0, kind, tokens)
    queries, keys, squares, products = (sum(int(one[group]) for one in sums if one) for group in range(1, 5))
    return Step(0, kind, tokens, Lengths(keys, products - (squares - queries) // 2))


def _model_calls(modules: Iterable[Annotation], launch_us: Sequence[float]) -> list[Annotation]:
    """Those of the module that launches most of all modules' ops, if it is called more than once."""
    calls: dict[str, list[Annotation]] = defaultdict(list)
    ops: Counter[str] = Counter()
    for start_us, end_us, name in outermost(modules, in_order=True):
        calls[name].append((start_us, end_us, name))
        ops[name] += bisect_left(launch_us, end_us) - bisect_left(launch_us, start_us)
    model = max(ops, key=ops.__getitem__, default="")
    return calls[model] if len(calls[model]) > 1 and 2 * ops[model] > ops.total() else []
