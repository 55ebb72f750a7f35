"""A measured step beside what a good engine would take on the same GPU."""

from collections.abc import Iterator
from dataclasses import replace

from kprof.estimates.beside import Beside
from kprof.kinds.llm.facts import LlmFacts
from kprof.records.run import JobView
from kprof.records.timing import Timing
from kprof.report.advice import breakdown_holds
from kprof.report.beside import beside_table, slowest_class
from kprof.report.formatting import duration
from kprof.report.parts import Finding, Table


def beside_tables(job: JobView[LlmFacts]) -> Iterator[Table]:
    for phase, good in job.facts.estimates.items():
        timing = job.result.by_phase[phase]
        ms, settings = timing.median_ms, job.result.settings
        point = f"{ms:.4g},phase={phase},context={settings['context']},batch={settings['batch']}"
        note = (
            f"The step's range is {duration(good.low_ms)} to {duration(good.high_ms)}. To carry this time to "
            f"other batches and contexts, give `kprof estimate` `--target {good.target} --measured {point}`, "
            "and `--weights` if this job changed them."
        )
        classes = [*_classes(job, timing), Beside("whole step", ms, good.ms)]
        table = beside_table(f"Beside a good engine, in {phase}", classes, note, job.anchor(f"good-{phase}"))
        yield replace(table, folded=phase == "prefill")


def beside_findings(job: JobView[LlmFacts]) -> Iterator[Finding]:
    if not (good := job.facts.estimates.get("decode")):
        return
    timing = job.result.by_phase["decode"]
    ms = timing.median_ms
    verdict = "within that range" if good.low_ms <= ms <= good.high_ms else f"{ms / good.ms:.1f} times that"
    text = (
        f"A good engine is modelled to decode in {duration(good.ms)} on this {good.title} "
        f"({duration(good.low_ms)} to {duration(good.high_ms)}). This step takes {duration(ms)}, {verdict}"
    )
    slowest = slowest_class(_classes(job, timing), ms)
    yield Finding(f"{text}; {slowest}." if slowest else f"{text}.", job.anchor("good-decode"))


def _classes(job: JobView[LlmFacts], timing: Timing) -> list[Beside]:
    classes = job.facts.estimates[timing.phase].classes
    holds = breakdown_holds(job.result, timing)
    return classes if holds else [replace(each, measured_ms=None) for each in classes]
