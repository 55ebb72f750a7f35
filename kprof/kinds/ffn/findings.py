"""Says in plain words what a feed-forward job found."""

from collections.abc import Iterator

from kprof.kinds.ffn.facts import GATE_GGML, FfnFacts, FfnStage
from kprof.kinds.ffn.rates import GateRate, gate_rates, model_timing, stage_rates, total_rate
from kprof.records.rates import NEAR_CEILING
from kprof.records.run import JobView
from kprof.report.figures import duration, interval, number, percent
from kprof.report.parts import Finding

_BLOCKS = {"ffn": "dense", "experts": "experts'", "shared_expert": "shared"}
_DISTURBED, _WAKING_MS = 3, 0.5  # A cold cache and sleeping threads account for less than this.


def stage_name(stage: FfnStage, facts: FfnFacts) -> str:
    """With its block, if the model has several kinds."""
    alone = all(other.block == stage.block for other in facts.stages)
    return stage.part if alone else f"{_BLOCKS[stage.block]} {stage.part}"


def tokens_text(tokens: int) -> str:
    return f"{tokens:,} token{'' if tokens == 1 else 's'}"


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
    if ggml.summary.median > _DISTURBED * usual_ms + _WAKING_MS:
        return Finding(
            f"The speed-ups over ggml's {facts.gate.part} do not hold: it took "
            f"{duration(ggml.summary.median)} beside the others, and {duration(usual_ms)} among the stages.",
            job.anchor("gate"),
            "Measure again on an idle machine, or with `threads: 1`.",
        )
    text = "; ".join(map(_against_ggml, others))
    return Finding(f"With the {facts.gate.part} in float32, {text}.", job.anchor("gate"))


def _total(job: JobView[FfnFacts], facts: FfnFacts) -> Finding:
    whole = model_timing(job.result)
    rate, rates = total_rate(whole, job.ceilings), stage_rates(job.result, job.ceilings)
    text = f"On ggml the FFN takes {duration(rate.ms)} for {tokens_text(facts.tokens)}"
    if whole.evidence == "modelled":
        text += f" (modelled from {len(facts.layers)} of {facts.model_layers} layers)"
    text += f", which allows {number(rate.tokens_per_s_at(rate.ms, facts.tokens))} tokens/s"
    if rate.bandwidth_share:
        text += f", at {percent(rate.bandwidth_share)} of memory bandwidth"
    largest = max(rates, key=lambda found: found.total_ms)
    text += (
        f". Its largest stage is {stage_name(largest.first, facts)} ({largest.first.type}), with "
        f"{percent(largest.total_ms / sum(found.total_ms for found in rates))} of the "
        + ("time." if whole.evidence == "measured" else "timed layers' time.")
    )
    return Finding(text, job.anchor("stages"), _advice(job, facts, rate.bandwidth_share))


def _advice(job: JobView[FfnFacts], facts: FfnFacts, share: float | None) -> str | None:
    """What spoils the figure comes first, then what would gain most."""
    result = job.result
    if any(warning.code == "slow_build" for warning in result.warnings):
        return "This ggml was built without fast kernels: build it on this machine, and set `libggml`."
    if facts.in_cache:
        fix = " Add to `layers`." if len(facts.layers) < facts.model_layers else ""
        return f"The timed weights may stay in the cache, so a real step may be slower.{fix}"
    if not share:
        return None
    if share > 1:
        return "That is above the ceiling. If the machine was busy when probed, delete results/machine."
    if share >= NEAR_CEILING:
        return "The FFN is close to the ceiling: only smaller types, or more tokens a step, will gain much."
    if result.threads < result.host.threads:
        return f"It ran on {result.threads} of the machine's {result.host.threads} threads: raise `threads`."
    if not result.settings["repack"]:
        return "llama.cpp repacks some types into a faster layout: `repack: true` times that."
    return "Memory is not the limit, so try a type that takes less arithmetic, such as Q4_0."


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
        f"{duration(abs(found.saved_per_layer_ms))} a layer and "
        f"a modelled {duration(abs(found.saved_per_token_ms))} a token"
    )
