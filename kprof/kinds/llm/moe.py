"""The rates of a model's MoE blocks."""

import statistics
from collections.abc import Container, Mapping
from dataclasses import dataclass

from kprof.kinds.llm.facts import Routing
from kprof.records.machine import Ceiling
from kprof.records.rates import Rate, grouped_rates, rate
from kprof.records.result import Result
from kprof.records.timing import Timing


@dataclass(frozen=True)
class MoeRates:
    routing: Routing
    expert_bytes_per_token: float
    block: Rate | None  # All bytes of the MoE blocks, over their time. None without a breakdown.
    over_step: Rate  # The experts' bytes, over the whole step's time.


def part_rate(
    result: Result, phase: str, parts: Container[str], ceilings: Mapping[str, Ceiling]
) -> Rate | None:
    """Of these parts of the MoE blocks together."""
    return grouped_rates(result, phase, lambda span: span.part in parts, ceilings).get(True)


def moe_rates(result: Result, timing: Timing, ceilings: Mapping[str, Ceiling]) -> MoeRates | None:
    routing = result.llm.routing.get(timing.phase) if result.llm else None
    if not routing or not timing.tokens:
        return None
    return MoeRates(
        routing,
        routing.expert_bytes / timing.tokens,
        grouped_rates(result, timing.phase, lambda span: "moe" if span.part else None, ceilings).get("moe"),
        rate(statistics.median(timing.samples_ms), routing.expert_bytes, None, result.dtype, ceilings),
    )
