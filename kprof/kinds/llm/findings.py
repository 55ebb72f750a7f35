"""Says in plain words what a language-model job found."""

import statistics
from collections.abc import Iterator

from kprof.kinds.llm.facts import LlmFacts
from kprof.records.rates import NEAR_CEILING, Rate, step_rate
from kprof.records.run import JobView
from kprof.records.stats import estimate
from kprof.records.timing import OTHER, Timing
from kprof.report.figures import duration, number, percent, scaled, size
from kprof.report.parts import Finding
from kprof.report.timed import by_kind

_PLACES = {
    "embedding": "the embedding",
    "norm": "the norms",
    "ffn": "the FFN",
    "router": "the routers",
    "experts": "the experts",
    "shared_expert": "the shared experts",
    "head": "the output head",
    OTHER: "work between the layers",
}
_SLOW_LAYER = 1.5
_SLOW_DTYPE = 2.0
_WORTH_TRYING = 0.1


def findings(job: JobView[LlmFacts], charted: bool) -> Iterator[Finding]:
    timings = {timing.phase: timing for timing in job.result.timings}
    yield _decode(job, timings["decode"])
    yield _prefill(job, timings["prefill"])
    yield from _slow_layer(job, timings["decode"], job.anchor("layers" if charted else "decode"))
    if is_random(job) and job.facts.routing:
        yield Finding("The weights are random, so routing is not real.", job.anchor("routing"))


def is_random(job: JobView[LlmFacts]) -> bool:
    return job.result.settings.get("weights") == "random"


def _decode(job: JobView[LlmFacts], timing: Timing) -> Finding:
    whole, largest = step_rate(job.result, timing, job.ceilings), _largest(job, timing)
    if largest:
        place, part = largest
        text = f"Decode spends {percent(part.ms / whole.ms)} in {place}"
        if part.bandwidth_share:
            text += f", at {percent(part.bandwidth_share)} of memory bandwidth"
        elif whole.bandwidth_share:
            text += f", and as a whole reaches {percent(whole.bandwidth_share)} of memory bandwidth"
        text += f". It makes {_speed(timing)}"
    else:
        text = f"Decode makes {_speed(timing)}"
    if allowed := whole.tokens_per_s_at(whole.bandwidth_ms, timing.tokens):
        text += f"; the bandwidth ceiling allows {number(allowed)} tokens/s"
        # A quantised matmul is not held to the rate of a float one.
        if whole.compute_bound and not any("bit" in name for name in job.facts.weight_types):
            lower = whole.tokens_per_s_at(whole.matmul_ms, timing.tokens)
            text += f", and the {job.result.dtype} matmul ceiling {number(lower)}"
    advice = _decode_advice(job, whole, largest)
    return Finding(f"{text}.", job.anchor("decode" if largest else "timings"), advice)


def _decode_advice(job: JobView[LlmFacts], whole: Rate, largest: tuple[str, Rate] | None) -> str | None:
    cache_bytes = job.result.device.cache_bytes if job.result.device else None
    if whole.bytes and cache_bytes and whole.bytes < 2 * cache_bytes:
        return (
            f"A step reads {size(whole.bytes)} and the cache holds {size(cache_bytes)}, "
            "so memory bandwidth is not this model's limit."
        )
    if (whole.bandwidth_share or 0) > 1:
        return "That is above the ceiling. If the machine was busy when probed, delete results/machine."
    if (whole.bandwidth_share or 0) >= NEAR_CEILING:
        return "That is close to the ceiling: only fewer bytes, or a larger batch, will gain much."
    if largest and largest[1].bandwidth_ms and whole.bandwidth_share:
        place, part = largest
        least_ms = max(part.bandwidth_ms or 0, part.matmul_ms or 0)
        if part.ms - least_ms > _WORTH_TRYING * whole.ms:
            other = "`quantize`" if job.result.backend == "mlx" else "`dtype`"
            saved = percent((part.ms - least_ms) / whole.ms)
            gain = f"At the ceilings, {place} would save {saved} of the step"
            return f"{gain}: try another `backend` or {other}."
    return None


def _prefill(job: JobView[LlmFacts], timing: Timing) -> Finding:
    whole, largest = step_rate(job.result, timing, job.ceilings), _largest(job, timing)
    text = f"Prefill of {timing.tokens:,} token{'' if timing.tokens == 1 else 's'} makes {_speed(timing)}"
    if whole.compute_bound:
        text += f", at {percent(whole.matmul_share)} of the {job.result.dtype} matmul ceiling"
    elif whole.bandwidth_share:
        text += f", at {percent(whole.bandwidth_share)} of memory bandwidth"
    if largest:
        text += f"; {percent(largest[1].ms / whole.ms)} goes to {largest[0]}"
    ran, single, advice = job.ceilings.get(job.result.dtype or ""), job.ceilings.get("float32"), None
    limited = whole.compute_bound and (whole.matmul_share or 0) > NEAR_CEILING / 2
    if (
        ran
        and single
        and limited
        and single.backend == job.result.backend
        and single.per_second > _SLOW_DTYPE * ran.per_second
    ):
        advice = (
            f"This device multiplies float32 at {scaled(single.per_second, 'FLOP/s')} and {ran.dtype} at "
            f"{scaled(ran.per_second, 'FLOP/s')}: try `dtype: float32`, at twice the memory."
        )
    return Finding(f"{text}.", job.anchor("prefill" if largest else "timings"), advice)


def _slow_layer(job: JobView[LlmFacts], timing: Timing, anchor: str) -> Iterator[Finding]:
    """A block that is surely slower than the same block, of the same bytes, in other layers."""
    peers: dict[tuple[str, int | None], list[float]] = {}
    spans = [
        (span, (span.stage.replace(f".{span.layer}", "", 1), span.bytes))
        for span in job.result.spans
        if span.phase == timing.phase and span.layer is not None
    ]
    for span, key in spans:
        peers.setdefault(key, []).append(span.self_ms)
    usual = {key: statistics.median(times) for key, times in peers.items() if len(times) >= 3}
    slow = [
        (span, usual[key])
        for span, key in spans
        if key in usual and (estimate(span.samples_ms).low or 0) > _SLOW_LAYER * usual[key]
    ]
    if slow:
        span, usual_ms = max(slow, key=lambda pair: pair[0].self_ms - pair[1])
        if span.self_ms - usual_ms > 0.03 * statistics.median(timing.samples_ms):
            text = f"{span.stage} takes {duration(span.self_ms)} in decode"
            yield Finding(f"{text}, against {duration(usual_ms)} in other layers.", anchor)


def _largest(job: JobView[LlmFacts], timing: Timing) -> tuple[str, Rate] | None:
    rates = by_kind(job, timing.phase)
    kind = max(rates, key=lambda name: rates[name].ms, default=None)
    return None if kind is None else (_PLACES.get(kind, kind), rates[kind])


def _speed(timing: Timing) -> str:
    centre = timing.summary()
    slowest, typical, fastest = (
        Rate.tokens_per_s_at(ms, timing.tokens) for ms in (centre.high, centre.median, centre.low)
    )
    return f"{number(typical)} tokens/s" + (f" ({number(slowest)} to {number(fastest)})" if slowest else "")
