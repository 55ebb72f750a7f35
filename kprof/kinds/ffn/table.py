"""The `ffn` table: a row for each stage of each layer, each layer, the whole model and each gate."""

from collections.abc import Iterator

from kprof.kinds.ffn.facts import GATE_GGML, FfnFacts
from kprof.kinds.ffn.rates import Ceilings, gate_rates, layer_rates, model_timing, stage_rates, total_rate
from kprof.records.facts import Row
from kprof.records.rates import Rate
from kprof.records.result import Result
from kprof.records.stats import Summary


def ffn_rows(result: Result[FfnFacts], ceilings: Ceilings) -> Iterator[Row]:
    for found in stage_rates(result, ceilings, by_layer=True):
        stage = found.first
        yield {
            **_figures("stage", found.rate, found.summary),
            **stage.model_dump(include={"layer", "block", "type", "layout", "experts_read", "error"}),
            "stage": stage.part,
            "shape": "x".join(map(str, stage.shape)),
        }
    for layer, rate in layer_rates(result, ceilings).items():
        yield {**_figures("layer", rate), "layer": layer}
    whole = model_timing(result)
    rate = total_rate(whole, ceilings)
    yield {
        **_figures("model", rate, whole.summary() if whole.evidence == "measured" else None),
        "tokens_per_s": rate.tokens_per_s_at(rate.ms, whole.tokens),
        "evidence": whole.evidence,
    }
    yield from _gate_rows(result, ceilings)


def _gate_rows(result: Result[FfnFacts], ceilings: Ceilings) -> Iterator[Row]:
    gate = result.facts.gate
    for found in gate_rates(result, ceilings):
        row = _figures("gate", found.rate, found.summary)
        row |= {"block": gate.block, "stage": gate.part, "implementation": found.run.name}
        if found.run.phase != GATE_GGML:
            row |= {
                "type": "F32",
                "error": found.run.error,
                "speedup": found.speedup.median,
                "speedup_low": found.speedup.low,
                "speedup_high": found.speedup.high,
                "saved_per_layer_ms": found.saved_per_layer_ms,
                "saved_per_token_ms": found.saved_per_token_ms,
            }
        yield row
    for run in (run for run in gate.runs if run.reason):
        yield {"scope": "gate", "stage": gate.part, "implementation": run.name, "reason": run.reason}


def _figures(scope: str, rate: Rate, summary: Summary | None = None) -> Row:
    return {
        "scope": scope,
        "implementation": "ggml",
        "bytes": rate.bytes,
        "median_ms": rate.ms,
        "p90_ms": summary and summary.p90,
        "p99_ms": summary and summary.p99,
        "gb_per_s": rate.gb_per_s,
        "bandwidth_share": rate.bandwidth_share,
        "evidence": "measured",
    }
