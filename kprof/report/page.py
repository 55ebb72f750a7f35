"""Renders `report.html`: one file that needs no network."""

import base64
import hashlib
import re
import shlex
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path

import jinja2
from markupsafe import Markup

from kprof.compare.comparison import Comparison
from kprof.errors import KprofError
from kprof.hardware.gpus import Target
from kprof.kinds import KINDS
from kprof.records.answer import ANSWER
from kprof.records.ledger import Ledger
from kprof.records.run import COMPARISON, INDEX, PAGE, SUMMARY, Entry, JobView, Run, slug
from kprof.records.tables import table_columns
from kprof.records.warning import ResultWarning
from kprof.report import compare
from kprof.report.advice import timing_warnings
from kprof.report.answer import answer
from kprof.report.citations import citations, finding_id
from kprof.report.job_summary import JobSummary, job_summary
from kprof.report.machine import machine_tables, machine_warnings, moment, provenance_table, unused_gpus
from kprof.report.parts import Chart, Part, Section, Swatch, Table
from kprof.report.tables import STACK_WIDTHS, is_long, stack_class
from kprof.report.variants import ranked, sentence, with_variants

_LOG_CHARACTERS = 12_000
_SUMMARY_JOBS = 24
_MAX_EMBEDDED_BYTES = 200_000
_SCRIPTS = ("tables.js", "navigation.js")
_TEMPLATES = Path(__file__).with_name("templates")


@dataclass
class JobBlock:
    """One job on the page."""

    entry: Entry
    anchor: str
    columns: dict[str, str]  # What each row that is saved from its tables starts with.
    section: Section | None = None
    summary: JobSummary | None = None
    rows: list[list[Part]] = field(default_factory=list)
    warnings: list[tuple[str, ResultWarning]] = field(default_factory=list)  # Each with its phases.
    log: str = ""
    broken: bool = False

    @property
    def in_view(self) -> bool:
        return any(finding.in_view for finding in (self.section.findings if self.section else ()))


def render(folder: Path) -> None:
    run = Run.read(folder / INDEX)
    views = run.views(folder, run.results(folder))
    jobs = [_job_block(entry, views.get(entry.job), folder) for entry in run.entries]
    baseline = compare.section(Comparison.read(path)) if (path := folder / COMPARISON).exists() else None
    findings = {job.entry.job: job.section.findings for job in jobs if job.section}
    environment = _environment()
    environment.globals["citations"] = citations(findings | {"": baseline.findings if baseline else ()})
    environment.globals["embedded"] = partial(_embedded, folder)
    script = "\n".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    html = environment.get_template("report.html").render(
        script=Markup(script),
        # The page's policy lets no other script run, whatever text a result holds.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        run=run,
        jobs=jobs,
        experiments=[(name, list(group)) for name, group in groupby(jobs, lambda job: job.entry.experiment)],
        machine=list(machine_tables(run)),
        machine_warnings=machine_warnings(run),
        unused_gpus=unused_gpus(run),
        written=moment(run.finished_at),
        rerun=shlex.join(["kprof", "run", run.config]),
        baseline=baseline,
        stack_widths=STACK_WIDTHS,
        tables=[*table_columns(), *(["comparison"] if baseline else [])],
    )
    ledger = Ledger(folder)
    ledger.write(PAGE, html)
    ledger.write(SUMMARY, "".join(f"{line}\n" for line in _summary(run, jobs, baseline)))
    if len(jobs) == 1 and (only := jobs[0]).section:
        of_the_machine = [*unused_gpus(run), *(warning for _, warning in machine_warnings(run))]
        warnings = [*(("", warning) for warning in of_the_machine), *only.warnings]
        if found := answer(views[only.entry.job], only.section, warnings):
            ledger.write(ANSWER, found.text())
    if broken := [job.entry.job for job in jobs if job.broken]:
        raise KprofError(f"the section of {', '.join(broken)} could not be drawn: the report shows the error")


def _job_block(entry: Entry, view: JobView | None, folder: Path) -> JobBlock:
    shown = JobBlock(entry, slug(entry.job), _job_columns(view) if view else {})
    if entry.log:
        log = (folder / entry.log).read_text(encoding="utf-8").strip()
        shown.log = log if len(log) <= _LOG_CHARACTERS else f"…\n{log[-_LOG_CHARACTERS:]}"
    if not view or entry.status != "ok":
        return shown
    result = view.result
    try:
        section = with_variants(KINDS[entry.kind].section(view), view)
        shown.summary = job_summary(view, section.phase)
    except Exception:  # One section's bug must not cost the others' results their page.
        shown.log, shown.broken = traceback.format_exc(), True
        return shown
    shown.section = section
    blocks = [*section.blocks, provenance_table(result)]
    shown.rows = [list(row) for _, row in groupby(blocks, lambda block: isinstance(block, Chart))]
    phases: dict[str, tuple[list[str], ResultWarning]] = {}
    for timing in result.timings:
        for warning in timing_warnings(view, timing):
            phases.setdefault(warning.message, ([], warning))[0].append(timing.phase)
    about = [*(("", n) for n in result.warnings), *((", ".join(names), n) for names, n in phases.values())]
    steps = [warning.next_step for _, warning in about]
    shown.warnings = sorted(about, key=lambda pair: steps.index(pair[1].next_step))
    return shown


def _job_columns(job: JobView) -> dict[str, str]:
    """What a row saved from its tables is about. A target may be only compiled for: `device` was timed."""
    target, device = getattr(job.facts, "target", None), job.result.device
    columns = {
        "job": job.entry.job,
        "target": target.name if isinstance(target, Target) else job.entry.axes.get("target"),
        "device": device.name if device and job.result.timings else None,
    }
    return {name: str(value) for name, value in columns.items() if value}


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"prose": _prose, "breakable": _breakable, "slug": slug}
    environment.filters |= {"finding_id": finding_id, "stack_class": stack_class}
    environment.tests["long"] = is_long
    for name, kind in (("chart", Chart), ("table", Table), ("swatch", Swatch)):
        environment.tests[name] = lambda value, kind=kind: isinstance(value, kind)
    return environment


def _prose(text: str) -> Markup:
    """Escapes a message, and sets what stands between backticks as code."""
    pieces = text.split("`")
    if len(pieces) % 2 == 0:
        pieces = [text]
    return Markup("").join(Markup("<code>{}</code>").format(p) if i % 2 else p for i, p in enumerate(pieces))


def _breakable(name: str, after: str) -> Markup:
    """Lets a long name break after these characters, with nothing added to its text."""
    return Markup("<wbr>").join(re.split(f"(?<=[{re.escape(after)}])", name))


def _embedded(folder: Path, name: str) -> str | None:
    """A small file of `reports/` as an address, which still works when the page is sent alone."""
    path = folder / name
    if not path.is_file() or path.stat().st_size > _MAX_EMBEDDED_BYTES:
        return None
    return f"data:application/octet-stream;base64,{base64.b64encode(path.read_bytes()).decode()}"


def _summary(run: Run, jobs: list[JobBlock], baseline: Section | None) -> Iterator[str]:
    yield from (f"Warning: {warning.message}. {warning.next_step}" for warning in unused_gpus(run))
    yield from (finding.text for finding in (baseline.findings if baseline else []))
    ordered = sorted(jobs, key=lambda job: job.entry.status != "failed")
    for job in ordered[:_SUMMARY_JOBS]:
        if job.section and job.section.findings:
            note = f" Note: {job.entry.reason}" if job.entry.reason else ""
            warned = f" Warnings: {len(job.warnings)}." if job.warnings else ""
            yield f"{job.entry.job}: {job.section.findings[0].text}{warned}{note}"
        elif job.entry.reason:
            yield f"{job.entry.job}: {job.entry.status}: {job.entry.reason}"
        if job.entry.status == "ok":
            yield from (f"  {sentence(outcome)}" for outcome in ranked(job.entry.variants))
    if ordered[_SUMMARY_JOBS:]:
        yield f"The report has {len(ordered) - _SUMMARY_JOBS} more jobs."
