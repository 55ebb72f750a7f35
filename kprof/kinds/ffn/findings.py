"""The findings of a feed-forward job: its total against the ceiling, and its gate matmul in float32."""

from collections.abc import Iterator

from kprof.kinds.ffn.facts import GATE_GGML, FfnFacts, FfnStage
from kprof.kinds.ffn.rates import GateRate, gate_rates, graph_timing, model_timing, stage_rates, total_rate
from kprof.records.rates import Rate
from kprof.records.run import JobView
from kprof.records.warning import has_warning
from kprof.report.advice import (
    Idea,
    MoreWork,
    at_ceiling,
    bandwidth_only,
    breakdown_holds,
    roofline_advice,
    sentences,
    untested,
)
from kprof.report.formatting import duration, interval, number, percent, plural
from kprof.report.parts import Finding

_BLOCKS = {"ffn": "dense", "experts": "experts'", "shared_expert": "shared"}
_NOISE_RATIO, _NOISE_MS = 3, 0.5  # A cold cache and waking threads account for less than this.


def stage_name(stage: FfnStage, facts: FfnFacts) -> str:
    """With its block, if the model has several kinds."""
    alone = all(other.block == stage.block for other in facts.stages)
    return stage.part if alone else f"{_BLOCKS[stage.block]} {stage.part}"


def findings(job: JobView[FfnFacts]) -> Iterator[Finding]:
    facts = job.facts
    yield _total(job, facts)
    gates = {found.run.phase: found for found in gate_rates(job.result, job.ceilings)}
    ggml = gates.pop(GATE_GGML, None)
    if ggml and gates:
        yield _gate(job, facts, ggml, list(gates.values()))


def _gate(job: JobView[FfnFacts], facts: FfnFacts, ggml: GateRate, others: list[GateRate]) -> Finding:
    """ggml's threads wait for each other by spinning, so a busy machine can slow it a hundredfold."""
    same = (facts.gate.block, facts.gate.part)
    rates = stage_rates(job.result, job.ceilings)
    usual_ms = max(found.summary.median for found in rates if (found.first.block, found.first.part) == same)
    if ggml.summary.median > _NOISE_RATIO * usual_ms + _NOISE_MS:
        return Finding(
            f"The speed-ups over ggml's {facts.gate.part} are unreliable: it took "
            f"{duration(ggml.summary.median)} in this comparison, and {duration(usual_ms)} as a stage.",
            job.anchor("gate"),
            f"Measure again on an idle machine{', or with `threads: 1`' * (job.result.threads > 1)}.",
        )
    text = "; ".join(map(_against_ggml, others))
    return Finding(f"With the {facts.gate.part} in float32, round by round, {text}.", job.anchor("gate"))


def _total(job: JobView[FfnFacts], facts: FfnFacts) -> Finding:
    whole = model_timing(job.result)
    rate, rates = bandwidth_only(total_rate(whole, job.ceilings)), stage_rates(job.result, job.ceilings)
    text = f"On ggml the FFN takes {duration(rate.ms)} for {plural(facts.tokens, 'token')}"
    if whole.evidence == "modelled":
        text += f" (modelled from {len(facts.layers)} of {facts.model_layers} layers)"
    text += f", which allows {number(rate.tokens_per_s_at(rate.ms, facts.tokens))} tokens/s{at_ceiling(rate)}"
    if not breakdown_holds(job.result, graph_timing(job.result)):
        return Finding(f"{text}.", job.anchor("totals"), _advice(job, facts, rate))
    largest = max(rates, key=lambda found: found.total_ms)
    text += (
        f". Its largest stage is {stage_name(largest.first, facts)} ({largest.first.type}), with "
        f"{percent(largest.total_ms / sum(found.total_ms for found in rates))} of the "
        + ("time." if whole.evidence == "measured" else "timed layers' time.")
    )
    return Finding(text, job.anchor("stages"), _advice(job, facts, rate))


def _advice(job: JobView[FfnFacts], facts: FfnFacts, total: Rate) -> str | None:
    """What makes the time unreliable comes first."""
    result = job.result
    if has_warning(result.warnings, "slow_build"):
        return "This ggml was built without fast kernels: build it on this machine, and set `libggml`."
    if facts.in_cache:
        fix = " Add to `layers`." if len(facts.layers) < facts.model_layers else ""
        return f"The timed weights may stay in the cache, so a real step may be slower.{fix}"
    types, threads = {stage.type for stage in facts.stages}, ""
    ideas: list[Idea] = []
    if result.threads < result.host.threads:
        threads = f"It ran on {result.threads} of the machine's {result.host.threads} threads."
        ideas.append(("threads", result.host.threads))
    ideas.append(("repack", True))
    if "Q4_0" not in types:
        ideas.append("a type that takes less arithmetic (Q4_0)")
    below = sentences(threads, untested(job, ideas))
    near = untested(job, ["smaller types", MoreWork("more `tokens`", "tokens")])
    return roofline_advice(total, {}, None, near_bandwidth=near, below_ceiling=below)


def _against_ggml(found: GateRate) -> str:
    speedup = found.speedup
    text = f"{found.run.name} runs at {number(speedup.median)} times ggml's speed"
    if speedup.low is None or speedup.high is None:
        return f"{text} in one sample"
    text += f" ({interval(speedup)})"
    if speedup.low <= 1 <= speedup.high or (speedup.median > 1) != (found.saved_per_layer_ms > 0):
        return f"{text}, which is no clear difference"
    return (
        f"{text}, which {'saves' if speedup.median > 1 else 'costs'} "
        f"{duration(abs(found.saved_per_layer_ms))} a layer by the medians, and "
        f"a modelled {duration(abs(found.saved_per_token_ms))} a token"
    )
