"""What follows from a feed-forward job's samples: each stage's rate, the totals, and the gate's speed-ups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kprof.kinds.ffn.facts import GATE_ACCELERATOR, GATE_GGML, GRAPH, WHOLE_MODEL, FfnFacts, FfnStage, GateRun
from kprof.records.machine import Ceiling
from kprof.records.rates import Rate, grouped_rates, rate
from kprof.records.result import Result
from kprof.records.stats import Estimate, Summary, summarise
from kprof.records.timing import Timing

Ceilings = Mapping[str, Ceiling]


@dataclass(frozen=True)
class StageRate:
    """One call of a stage, over the samples of all these layers."""

    stages: Sequence[FfnStage]
    summary: Summary
    rate: Rate

    @property
    def first(self) -> FfnStage:
        return self.stages[0]

    @property
    def total_ms(self) -> float:
        return self.summary.median * len(self.stages)


@dataclass(frozen=True)
class GateRate:
    """Per layer. Speed-up and savings are against ggml, and a loss is a negative saving."""

    run: GateRun
    summary: Summary
    rate: Rate
    speedup: Estimate
    saved_per_layer_ms: float
    saved_per_token_ms: float  # Modelled: over all the model's layers.


def stage_rates(result: Result[FfnFacts], ceilings: Ceilings, by_layer: bool = False) -> list[StageRate]:
    samples = {span.stage: span.samples_ms or [span.self_ms] for span in result.spans}
    groups: dict[object, list[FfnStage]] = {}
    for stage in result.facts.stages:
        groups.setdefault(stage.path if by_layer else (stage.work, stage.layout), []).append(stage)
    found = []
    for stages in groups.values():
        summary, first = summarise([ms for stage in stages for ms in samples[stage.path]]), stages[0]
        # An activation works in the cache, so memory's ceiling says nothing about it.
        limits = ceilings if first.weight_bytes else {}
        found.append(StageRate(stages, summary, rate(summary.median, first.bytes, first.flops, None, limits)))
    return found


def layer_rates(result: Result[FfnFacts], ceilings: Ceilings) -> dict[int, Rate]:
    """Each timed layer's stages together."""
    return grouped_rates(result, GRAPH, lambda span: span.layer, ceilings)


def graph_timing(result: Result[FfnFacts]) -> Timing:
    return result.by_phase[GRAPH]


def model_timing(result: Result[FfnFacts]) -> Timing:
    """Of all the model's feed-forward blocks. Its evidence says whether all were timed."""
    return result.by_phase.get(WHOLE_MODEL) or graph_timing(result)


def total_rate(timing: Timing, ceilings: Ceilings) -> Rate:
    """Without a matmul ceiling: ggml multiplies quantised weights as integers."""
    return rate(timing.median_ms, timing.bytes, timing.flops, None, ceilings)


def gate_rates(result: Result[FfnFacts], ceilings: Ceilings) -> list[GateRate]:
    gate, timings = result.facts.gate, result.by_phase
    found = []
    for run in (run for run in gate.runs if not run.reason):
        timing, base = timings[run.phase], timings[GATE_GGML]
        saved = base.median_ms - timing.median_ms
        limits = {} if run.phase == GATE_ACCELERATOR else ceilings  # They are the CPU's.
        found.append(
            GateRate(
                run,
                timing.summary(),
                rate(timing.median_ms, run.bytes, None, None, limits),
                base.over(timing),
                saved,
                saved * gate.model_layers / result.facts.tokens,
            )
        )
    return found
