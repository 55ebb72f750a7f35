"""What is stored about a variant against its base, and its rows of the `variants` table."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from kprof.records.store import Record, Warnings
from kprof.records.verdict import BROKEN, StageChange, Verdict

VARIANT_COLUMNS = (
    "variant phase ratio ci_low ci_high verdict agrees base_ms variant_ms stage error positions:int "
    "top_token_share kl_divergence:float pairs:int alternation:str evidence reason"
)
_WIDEST_INTERVAL = 100  # Its top over its bottom.


class VariantPhase(Record):
    """Ratios are the variant's time over the base's. A phase that was not timed on both sides has none."""

    phase: str
    verdict: Verdict
    reason: str | None = None
    ratio: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    base_ms: float | None = None
    variant_ms: float | None = None
    pairs: int | None = None  # Of processes.
    stages: list[StageChange] = []

    @property
    def bounded(self) -> bool:
        """Whether its interval tells a reader anything. Two pairs that differ give one that does not."""
        return bool(self.ci_low and self.ci_high and self.ci_high <= _WIDEST_INTERVAL * self.ci_low)


class OutputAgreement(Record):
    """The variant's outputs against the base's."""

    agrees: bool | None  # None if they cannot be compared.
    reason: str | None = None  # Why not, or what was compared, if that needs saying.
    error: float | None = None  # Relative. Of a language model, the share of top tokens that changed.
    tolerance: float | None = None  # The largest error that agrees.
    positions: int | None = None
    same_top_tokens: int | None = None
    kl_divergence: float | None = None  # From the base's next-token distribution, in nats a position.


class PairSamples(Record):
    """One phase in one pair of processes: the time that stands for each turn, in the order taken."""

    phase: str
    base_ms: list[float]
    variant_ms: list[float]


class VariantSummary(Record):
    # Both stayed alive and took turns in `rounds`, or else whole `processes` took turns.
    alternation: Literal["rounds", "processes"] | None = None
    threshold: float | None = None
    phases: list[VariantPhase] = []
    agreement: OutputAgreement | None = None
    warnings: Warnings = []


class VariantMeasurement(VariantSummary):
    samples: list[PairSamples] = []


class VariantOutcome(VariantSummary):
    """As the index of `reports/` lists it, under its job."""

    name: str
    changes: dict[str, Any]  # As the config has them.
    status: Literal["ok", "skipped", "failed"]
    reason: str | None = None
    result: str | None = None  # Relative to `reports/`, as is the log.
    log: str | None = None

    @property
    def agrees(self) -> bool | None:
        return self.agreement.agrees if self.agreement else None

    @property
    def regressed(self) -> bool:
        """Whether it fails `--fail-on-regression`."""
        worse = any(row.verdict in ("slower", *BROKEN) for row in self.phases)
        return self.status != "ok" or worse or self.agrees is False

    @property
    def undecided(self) -> bool:
        """It may hide a regression, in its time or in its outputs."""
        unsure = self.agrees is None or any(row.verdict == "inconclusive" for row in self.phases)
        return unsure and not self.regressed

    @property
    def step_to_a_verdict(self) -> str | None:
        """Sampling leaves a phase undecided when it meets a limit, or when it waits only for another."""
        if not any(row.verdict == "inconclusive" for row in self.phases):
            return None
        steps = (warning.next_step for warning in self.warnings if warning.code == "undecided")
        return next(steps, "For a verdict on every phase, leave out `variant_phase`.")

    def phase(self, name: str) -> VariantPhase | None:
        return next((row for row in self.phases if row.phase == name), None)

    def recommended(self, phase: str) -> bool:
        """Only if it was seen to be right. Another phase may still be slower."""
        row, broken = self.phase(phase), any(row.verdict in BROKEN for row in self.phases)
        return self.status == "ok" and bool(self.agrees and row and row.verdict == "faster") and not broken


def variant_rows(outcomes: Iterable[VariantOutcome]) -> Iterator[dict[str, object]]:
    """One for each phase. A variant that did not finish has one, with no phase."""
    for outcome in outcomes:
        if outcome.status != "ok":
            yield {"variant": outcome.name, "verdict": outcome.status, "reason": outcome.reason}
            continue
        shared: dict[str, object] = {"variant": outcome.name, "alternation": outcome.alternation}
        if agreement := outcome.agreement:
            shared |= agreement.model_dump(include={"agrees", "error", "positions", "kl_divergence"})
            if agreement.positions and agreement.same_top_tokens is not None:
                shared["top_token_share"] = agreement.same_top_tokens / agreement.positions
        for row in outcome.phases:
            reasons = filter(None, (row.reason, agreement.reason if agreement else None))
            yield {
                **row.model_dump(exclude={"stages"}),
                **shared,
                "stage": row.stages[0].stage if row.stages else None,
                "evidence": None if row.ratio is None else "measured",
                "reason": "; ".join(reasons) or None,
            }
