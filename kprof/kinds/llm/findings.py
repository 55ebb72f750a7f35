"""The findings of a language-model job: decode, prefill, and a layer that is slower than its peers."""

import statistics
from collections.abc import Iterable, Iterator

from kprof.kinds.llm.facts import HOST_WAIT, LlmFacts
from kprof.plan.backends import LLAMA_CPP
from kprof.records.dtypes import FLOAT_TYPES
from kprof.records.rates import NEAR_CEILING, Rate, step_rate
from kprof.records.result import Result
from kprof.records.run import JobView
from kprof.records.stats import Estimate, estimate
from kprof.records.timing import Timing
from kprof.records.warning import has_warning
from kprof.report.advice import (
    LARGER_BATCH,
    Idea,
    at_ceiling,
    bandwidth_only,
    beats_matmul_ceiling,
    breakdown_holds,
    checked_parts,
    faster_dtype,
    named_parts,
    roofline_advice,
    sentences,
    share_of,
    untested,
    without_ceilings,
)
from kprof.report.formatting import duration, interval, number, percent, plural, size
from kprof.report.grouping import grouped
from kprof.report.parts import Finding

_PART_NAMES = {
    "embedding": "the embedding",
    "norm": "the norms",
    "ffn": "the FFN",
    "router": "the routers",
    "experts": "the experts",
    "shared_expert": "the shared experts",
    "recurrent": "the recurrent blocks",
    "head": "the output head",
    HOST_WAIT: "waiting for the host",
    "gemm": "matmuls",
    "moe": "the experts and their routing",
    "elementwise": "elementwise kernels",
    "reduce": "reductions",
}
_SLOW_LAYER = 1.5
_FLOATS = {*FLOAT_TYPES, "F32", "F16", "BF16"}


def findings(job: JobView[LlmFacts], charted: bool) -> Iterator[Finding]:
    timings = job.result.by_phase
    yield lead(job)
    yield _prefill(job, timings["prefill"])
    if breakdown_holds(job.result, timings["decode"]):
        yield from _slow_layer(job, timings["decode"], job.anchor("layers" if charted else "decode"))
    if is_random(job) and job.facts.routing:
        yield Finding("The weights are random, so routing is not real.", job.anchor("routing"))


def is_random(job: JobView[LlmFacts]) -> bool:
    return job.result.settings.get("weights") == "random"


def tokens_per_s(result: Result[LlmFacts], phase: str) -> Estimate | None:
    timing = result.by_phase.get(phase)
    if not timing or not timing.tokens:
        return None
    ms, scale = timing.summary(), timing.tokens * 1e3
    return Estimate(scale / ms.median, ms.high and scale / ms.high, ms.low and scale / ms.low)


def lead_phase(result: Result[LlmFacts], phase: str) -> str:
    """Its pipelined form where there is one, since that is the rate that mlx-lm's users know."""
    pipelined = f"{phase}_pipelined"
    return pipelined if pipelined in result.by_phase else phase


def lead(job: JobView[LlmFacts]) -> Finding:
    """Of decode: where its time goes, how near the limit it is, and what to try."""
    timing = job.result.by_phase["decode"]
    whole, parts = _rates(job, timing)
    text = "Decode"
    if (pipelined := lead_phase(job.result, timing.phase)) != timing.phase:
        text += f" makes {_speed(job, pipelined)} pipelined, as mlx-lm generates. One step by itself"
    if parts:
        name, part = next(iter(parts.items()))
        text += f" spends {share_of(part, whole)} in {name}{at_ceiling(bandwidth_only(part))}"
        if at_ceiling(bandwidth_only(whole)) and not at_ceiling(bandwidth_only(part)):
            text += f", and as a whole reaches {percent(whole.bandwidth_share)} of memory bandwidth"
        text += ". It"
    text += f" makes {_speed(job, timing.phase)}" + ("" if parts else at_ceiling(bandwidth_only(whole)))
    if at_ceiling(bandwidth_only(whole)):
        allowed = whole.tokens_per_s_at(whole.bandwidth_ms, timing.tokens)
        text += f"; the bandwidth ceiling allows {number(allowed)} tokens/s"
        if whole.compute_bound and not beats_matmul_ceiling(whole, parts):
            lower = whole.tokens_per_s_at(whole.matmul_ms, timing.tokens)
            text += f", and the {job.result.dtype} matmul ceiling {number(lower)}"
        text += ", by the bytes that could be counted" * has_warning(job.result.warnings, "uncounted")
    return Finding(
        f"{text}.", job.anchor("decode" if parts else "timings"), _advice(job, whole, parts) or None
    )


def to_try(job: JobView[LlmFacts], ideas: Iterable[Idea]) -> str:
    return untested(job, ideas, "`variants:`, or let `kprof profile --try` choose")


def fewer_launches(job: JobView[LlmFacts]) -> list[Idea]:
    """The modes that leave the host less to do than this job's."""
    mode = job.result.settings.get("mode", "eager")
    if job.result.backend != "torch" or mode == "compiled" or (job.facts.deployment and mode != "graph"):
        return []
    return [("mode", "graph"), ("mode", "compiled")] if job.result.on_cuda else [("mode", "compiled")]


def _advice(job: JobView[LlmFacts], whole: Rate, parts: dict[str, Rate]) -> str:
    if next(iter(parts), None) == _PART_NAMES[HOST_WAIT] and not job.facts.deployment:
        ideas = to_try(job, [("mode", "graph"), ("mode", "compiled")])
        return sentences("An eager step launches its kernels one by one.", ideas)
    below = to_try(job, _faster_kernels(job))
    cache_bytes = job.result.device.cache_bytes if job.result.device else None
    if whole.bytes and cache_bytes and whole.bytes < 2 * cache_bytes:
        sizes = f"A step reads {size(whole.bytes)} and the cache holds {size(cache_bytes)}"
        return sentences(f"{sizes}, so memory bandwidth may not be this model's limit.", below)
    near = to_try(job, [*_fewer_bytes(job), LARGER_BATCH])
    return roofline_advice(whole, parts, job.result.dtype, near_bandwidth=near, below_ceiling=below) or below


def _faster_kernels(job: JobView[LlmFacts]) -> list[Idea]:
    result = job.result
    ideas = fewer_launches(job)
    if result.settings.get("attention") == "eager":
        ideas.append(("attention", "sdpa"))
    if result.on_cpu and result.backend != "mlx" and result.threads < result.host.threads:
        ideas.append(("threads", result.host.threads))
    if result.backend == LLAMA_CPP:
        ideas.append("a GGUF file of another type")
        ideas += ["more `gpu_layers`"] * has_warning(job.result.warnings, "partly_offloaded")
        ideas += [("flash_attention", True)] * (result.settings.get("flash_attention") is False)
    elif result.on_cpu:
        ideas += [("backend", "torch")] * (result.backend == "mlx" and not is_quantised(job))
        ideas.append(f"its GGUF on {LLAMA_CPP}")
    return ideas if result.on_cpu else [*ideas, LARGER_BATCH]


def _fewer_bytes(job: JobView[LlmFacts]) -> list[Idea]:
    result = job.result
    if result.backend == LLAMA_CPP:
        return ["a GGUF file with fewer bits"]
    if result.backend == "torch" and not result.on_cuda:
        return [f"a quantised GGUF on {LLAMA_CPP}"]  # torchao's kernels are for CUDA.
    if result.settings.get("quantize") == 8:
        return [("quantize", 4)]
    return [] if is_quantised(job) else [("quantize", 8)]


def _prefill(job: JobView[LlmFacts], timing: Timing) -> Finding:
    whole, parts = _rates(job, timing)
    text = f"Prefill of {plural(timing.tokens or 0, 'token')}"
    if job.facts.deployment:
        text += ", which is eager in every `mode`,"
    text += f" makes {_speed(job, timing.phase)}"
    if not beats_matmul_ceiling(whole, parts):
        text += at_ceiling(whole, job.result.dtype)
    if name := next(iter(parts), None):
        text += f"; {share_of(parts[name], whole)} goes to {name}"
    advice = None
    if job.result.backend != LLAMA_CPP and not is_quantised(job):
        rates, ideas = faster_dtype(job, whole, NEAR_CEILING / 2)
        advice = sentences(rates, to_try(job, ideas)) or None
    return Finding(f"{text}.", job.anchor("prefill" if parts else "timings"), advice)


def _slow_layer(job: JobView[LlmFacts], timing: Timing, anchor: str) -> Iterator[Finding]:
    """A block that is surely slower than the same block, of the same bytes, in other layers."""
    spans = (span for span in job.result.spans if span.phase == timing.phase and span.layer is not None)
    slow = []
    for peers in grouped(spans, lambda s: (s.stage.replace(f".{s.layer}", "", 1), s.bytes)).values():
        usual = statistics.median(span.self_ms for span in peers)
        if len(peers) >= 3:
            slow += [(s, usual) for s in peers if (estimate(s.samples_ms).low or 0) > _SLOW_LAYER * usual]
    if slow:
        span, usual = max(slow, key=lambda pair: pair[0].self_ms - pair[1])
        if span.self_ms - usual > 0.03 * timing.median_ms:
            text = f"{span.stage} takes {duration(span.self_ms)} in decode"
            yield Finding(f"{text}, against {duration(usual)} in other layers.", anchor)


def _rates(job: JobView[LlmFacts], timing: Timing) -> tuple[Rate, dict[str, Rate]]:
    """Of the step and its parts, with only the ceilings that apply to them."""
    whole = step_rate(job.result, timing, job.ceilings)
    parts = named_parts(checked_parts(job, timing), _PART_NAMES)
    packed = whole.flops is None or any("bit" in name for name in job.facts.weight_types)
    if timing.phase == "decode" and (packed or job.result.settings.get("quantize")):
        whole, parts = bandwidth_only(whole), {name: bandwidth_only(part) for name, part in parts.items()}
    if has_warning(job.result.warnings, "partly_offloaded"):  # The ceilings are the GPU's.
        return without_ceilings(whole), {name: without_ceilings(part) for name, part in parts.items()}
    return whole, parts


def is_quantised(job: JobView[LlmFacts]) -> bool:
    return bool(job.result.settings.get("quantize") or job.facts.weight_types.keys() - _FLOATS)


def _speed(job: JobView[LlmFacts], phase: str) -> str:
    rate = tokens_per_s(job.result, phase)
    assert rate
    return f"{number(rate.median)} tokens/s" + (f" ({interval(rate)})" if rate.low else "")
