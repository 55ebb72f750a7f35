"""One outcome of each sort that a variant can have, with made-up figures."""

from kprof.records.variants import OutputAgreement, VariantOutcome, VariantPhase
from kprof.records.verdict import StageChange


def outcome(name, changes, verdict, ratio, same_top_tokens=256, margin=1.02, **more):
    stage = StageChange(stage="layers.*.mlp", layer_kind="ffn", old_ms=6, new_ms=10 * ratio - 4, share=1)
    phase = VariantPhase(
        phase="decode",
        verdict=verdict,
        ratio=ratio,
        ci_low=ratio / margin,
        ci_high=ratio * margin,
        base_ms=10,
        variant_ms=10 * ratio,
        pairs=3,
        stages=[stage] if verdict in ("slower", "faster") else [],
    )
    agrees = same_top_tokens > 230
    agreement = OutputAgreement(
        agrees=agrees,
        reason=None if agrees else "more than 10% of the top tokens changed",
        error=1 - same_top_tokens / 256,
        tolerance=0.1,
        positions=256,
        same_top_tokens=same_top_tokens,
        kl_divergence=0.001 if agrees else 1.2,
    )
    measured = {"alternation": "rounds", "threshold": 0.05, "phases": [phase], "agreement": agreement}
    return VariantOutcome(name=name, changes=changes, status="ok", **measured | more)


def outcomes():
    return [
        outcome("compiled", {"mode": "compiled"}, "faster", 0.77),
        outcome("int8", {"quantize": 8}, "slower", 2.0, same_top_tokens=245),
        outcome("int4", {"backend": "mlx", "quantize": 4}, "faster", 0.6, same_top_tokens=95),
        outcome("threads", {"threads": 1}, "inconclusive", 1.03, margin=1.08),
        VariantOutcome(
            name="broken", changes={"model": "./gone"}, status="failed", reason="it has no weights"
        ),
        VariantOutcome(name="graph", changes={"mode": "graph"}, status="skipped", reason="cpu has no graphs"),
    ]
