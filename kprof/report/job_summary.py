"""Beside a job's findings: where its time goes, how near the limit it is, and how sure that is."""

from dataclasses import dataclass, field

from kprof.records.rates import step_rate
from kprof.records.run import JobView
from kprof.records.timing import Timing
from kprof.report.canvas import swatch
from kprof.report.figures import count, duration, percent
from kprof.report.parts import Swatch
from kprof.report.timed import by_kind


@dataclass(frozen=True)
class JobSummary:
    evidence: str
    time: str = ""
    certainty: str = ""
    parts: list[tuple[Swatch, float]] = field(default_factory=list)  # Each layer kind with its time.
    limits: list[tuple[str, float]] = field(default_factory=list)  # Each ceiling with the share reached.


def job_summary(job: JobView, phase: str | None) -> JobSummary:
    timing = next((timing for timing in job.result.timings if phase in (None, timing.phase)), None)
    if not timing:
        return JobSummary("not timed")
    whole = step_rate(job.result, timing, job.ceilings)
    kinds = by_kind(job, timing.phase)
    shares = (("bandwidth", whole.bandwidth_share), ("matmul peak", whole.matmul_share))
    return JobSummary(
        timing.evidence,
        f"{timing.phase} {duration(whole.ms)}",
        _certainty(timing),
        [
            (swatch(k, f"{k} {percent(part.ms / whole.ms)}"), part.ms)
            for k, part in kinds.items()
            if part.ms > 0
        ],
        [(f"{percent(share)} of {name}", share) for name, share in shares if share],
    )


def _certainty(timing: Timing) -> str:
    if timing.evidence != "measured":
        return ""
    found = timing.summary()
    basis = f"{count(found.samples)} sample{'s' * (found.samples > 1)}"
    if timing.processes > 1:
        basis = f"{timing.processes} processes"
    if found.low is None or found.high is None:
        return f"{basis}, too few for an interval"
    return f"±{percent(max(found.high - found.median, found.median - found.low) / found.median)}, {basis}"
