"""The findings of a language-model job: decode, prefill, and a layer that is slower than its peers."""

import statistics
from collections.abc import Iterator

from kprof.kinds.llm.facts import HOST_WAIT, LlmFacts
from kprof.plan.backends import LLAMA_CPP
from kprof.records.rates import NEAR_CEILING, Rate, step_rate
from kprof.records.result import Result
from kprof.records.run import JobView
from kprof.records.stats import Estimate, estimate
from kprof.records.timing import Timing
from kprof.report.advice import at_ceiling, bandwidth_only, dtype_advice, named_parts, roofline_advice
from kprof.report.formatting import duration, interval, number, percent, plural, size
from kprof.report.grouping import grouped
from kprof.report.parts import Finding
from kprof.report.timed import by_kind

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


def findings(job: JobView[LlmFacts], charted: bool) -> Iterator[Finding]:
    timings = {timing.phase: timing for timing in job.result.timings}
    yield _decode(job, timings["decode"])
    yield _prefill(job, timings["prefill"])
    yield from _slow_layer(job, timings["decode"], job.anchor("layers" if charted else "decode"))
    if is_random(job) and job.facts.routing:
        yield Finding("The weights are random, so routing is not real.", job.anchor("routing"))


def is_random(job: JobView[LlmFacts]) -> bool:
    return job.result.settings.get("weights") == "random"


def tokens_per_s(result: Result[LlmFacts], phase: str) -> Estimate | None:
    timing = next((timing for timing in result.timings if timing.phase == phase), None)
    if not timing or not timing.tokens:
        return None
    ms, scale = timing.summary(), timing.tokens * 1e3
    return Estimate(scale / ms.median, ms.high and scale / ms.high, ms.low and scale / ms.low)


def lead_phase(result: Result[LlmFacts], phase: str) -> str:
    """Its pipelined form where there is one, since that is the rate that mlx-lm's users know."""
    pipelined = f"{phase}_pipelined"
    return pipelined if any(timing.phase == pipelined for timing in result.timings) else phase


def _decode(job: JobView[LlmFacts], timing: Timing) -> Finding:
    whole, parts = step_rate(job.result, timing, job.ceilings), _parts(job, timing)
    packed = whole.flops is None or any("bit" in name for name in job.facts.weight_types)
    if packed or job.result.settings.get("quantize"):
        whole, parts = bandwidth_only(whole), {name: bandwidth_only(part) for name, part in parts.items()}
    text = "Decode"
    if (lead := lead_phase(job.result, timing.phase)) != timing.phase:
        text += f" makes {_speed(job, lead)} pipelined, as mlx-lm generates. One step by itself"
    if parts:
        name, part = next(iter(parts.items()))
        text += f" spends {percent(part.ms / whole.ms)} in {name}{at_ceiling(bandwidth_only(part))}"
        if whole.bandwidth_share and not part.bandwidth_share:
            text += f", and as a whole reaches {percent(whole.bandwidth_share)} of memory bandwidth"
        text += ". It"
    text += f" makes {_speed(job, timing.phase)}"
    if allowed := whole.tokens_per_s_at(whole.bandwidth_ms, timing.tokens):
        text += f"; the bandwidth ceiling allows {number(allowed)} tokens/s"
        if whole.compute_bound:
            lower = whole.tokens_per_s_at(whole.matmul_ms, timing.tokens)
            text += f", and the {job.result.dtype} matmul ceiling {number(lower)}"
    return Finding(f"{text}.", job.anchor("decode" if parts else "timings"), _advice(job, whole, parts))


def _advice(job: JobView[LlmFacts], whole: Rate, parts: dict[str, Rate]) -> str | None:
    if next(iter(parts), None) == _PART_NAMES[HOST_WAIT] and not job.facts.deployment:
        return "`mode: graph` or `compiled` launches a step's kernels at once."
    cache_bytes = job.result.device.cache_bytes if job.result.device else None
    if whole.bytes and cache_bytes and whole.bytes < 2 * cache_bytes:
        return (
            f"A step reads {size(whole.bytes)} and the cache holds {size(cache_bytes)}, "
            "so memory bandwidth is not this model's limit."
        )
    near = "Only fewer bytes, or a larger batch, will gain much."
    below = f"Compare another `backend` or `{'quantize' if job.result.backend == 'mlx' else 'dtype'}`."
    if job.result.backend == "torch" and not job.facts.deployment:
        below = "Compare `mode: compiled`, or another `backend` or `dtype`."
    if job.result.backend == LLAMA_CPP:
        below = "Compare another GGUF type, `threads` or `flash_attention`."
    return roofline_advice(whole, parts, job.result.dtype, near_bandwidth=near, below_ceiling=below)


def _prefill(job: JobView[LlmFacts], timing: Timing) -> Finding:
    whole, parts = step_rate(job.result, timing, job.ceilings), _parts(job, timing)
    text = f"Prefill of {plural(timing.tokens or 0, 'token')}"
    if job.facts.deployment:
        text += ", which is eager in every `mode`,"
    text += f" makes {_speed(job, timing.phase)}"
    text += at_ceiling(whole, job.result.dtype)
    if name := next(iter(parts), None):
        text += f"; {percent(parts[name].ms / whole.ms)} goes to {name}"
    advice = None if job.result.backend == LLAMA_CPP else dtype_advice(job, whole, NEAR_CEILING / 2)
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
        if span.self_ms - usual > 0.03 * statistics.median(timing.samples_ms):
            text = f"{span.stage} takes {duration(span.self_ms)} in decode"
            yield Finding(f"{text}, against {duration(usual)} in other layers.", anchor)


def _parts(job: JobView[LlmFacts], timing: Timing) -> dict[str, Rate]:
    return named_parts(by_kind(job, timing.phase), _PART_NAMES)


def _speed(job: JobView[LlmFacts], phase: str) -> str:
    rate = tokens_per_s(job.result, phase)
    assert rate
    return f"{number(rate.median)} tokens/s" + (f" ({interval(rate)})" if rate.low else "")
