"""Beside a job's findings: where its time goes, how near the limit it is, and how sure that is."""

from dataclasses import dataclass, field
from math import inf

from kprof.records.rates import step_rate
from kprof.records.run import JobView
from kprof.records.timing import Timing
from kprof.report.advice import checked_parts
from kprof.report.colours import swatch
from kprof.report.formatting import duration, percent, plural
from kprof.report.parts import Swatch


@dataclass(frozen=True)
class JobSummary:
    evidence: str
    time: str = ""
    uncertainty: str = ""
    parts: list[tuple[Swatch, float]] = field(default_factory=list)  # Each layer kind with its time.
    limits: list[tuple[str, float]] = field(default_factory=list)  # Each ceiling with the share reached.


def job_summary(job: JobView, phase: str | None) -> JobSummary:
    timing = next((timing for timing in job.result.timings if phase in (None, timing.phase)), None)
    if not timing:
        return JobSummary("not timed")
    whole = step_rate(job.result, timing, job.ceilings)
    kinds = checked_parts(job, timing)
    shares = (("bandwidth", whole.bandwidth_share), ("matmul peak", whole.matmul_share))
    parts = [(swatch(k, f"{k} {percent(r.ms / whole.ms)}"), r.ms) for k, r in kinds.items() if r.ms > 0]
    limits = [(f"{percent(share)} of {name}", share) for name, share in shares if share and share <= 1]
    time = f"{timing.phase} {duration(whole.ms)}"
    return JobSummary(timing.evidence, time, _uncertainty(timing), parts, limits)


def _uncertainty(timing: Timing) -> str:
    if timing.evidence != "measured":
        return ""
    found = timing.summary()
    basis = f"{timing.processes} processes" if timing.processes > 1 else plural(found.samples, "sample")
    return f"±{percent(found.margin)}, {basis}" if found.margin < inf else f"{basis}, too few for an interval"
