"""Takes from a job's section what `kprof profile` shows, so that the terminal and the page agree."""

from collections.abc import Iterable
from operator import itemgetter

from kprof.records.answer import Answer, Share
from kprof.records.rates import step_rate
from kprof.records.run import JobView
from kprof.records.warning import ResultWarning
from kprof.report.advice import at_ceiling, checked_parts
from kprof.report.formatting import duration
from kprof.report.job_summary import job_summary
from kprof.report.parts import Section

_WHY_NO_PARTS = ("coverage", "no_breakdown")


def answer(job: JobView, section: Section, warnings: Iterable[tuple[str, ResultWarning]]) -> Answer | None:
    """Each warning comes with the phases that it is about, or with "" if it is about the whole job."""
    timing = next((timing for timing in job.result.timings if section.phase in (None, timing.phase)), None)
    if not timing or not section.findings:
        return None
    step_ms, summary = step_rate(job.result, timing, job.ceilings).ms, job_summary(job, timing.phase)
    parts = [
        Share(
            name=name,
            share=part.ms / step_ms,
            time=duration(part.ms),
            ceiling=at_ceiling(part, job.result.dtype).removeprefix(", "),
        )
        for name, part in checked_parts(job, timing).items()
    ]
    ranked = []
    for phases, warning in warnings:
        elsewhere = bool(phases) and timing.phase not in phases.split(", ")
        text = f"in {phases}, " * elsewhere + f"{warning.message}. {warning.next_step}"
        ranked.append(((elsewhere, bool(parts) or warning.code not in _WHY_NO_PARTS), text))
    ranked.sort(key=itemgetter(0))
    return Answer(
        phase=timing.phase,
        figures=[(tile.label, tile.value, tile.note) for tile in section.tiles],
        step=f"{summary.time} ({', '.join(filter(None, [summary.evidence, summary.uncertainty]))})",
        parts=parts,
        finding=section.findings[0].text,
        next_steps=list(dict.fromkeys(found.next_step for found in section.findings if found.next_step)),
        warnings=list(dict.fromkeys(text for _, text in ranked)),
    )
