"""Lays out the answer of `kprof profile` in one screen."""

import shutil
import textwrap
from collections.abc import Container, Sequence
from pathlib import Path

from kprof.cli.profile_config import finished_job, finished_run
from kprof.cli.trying import ranking
from kprof.plan.folders import REPORTS
from kprof.records.answer import ANSWER, Answer, Share
from kprof.records.run import PAGE, JobView
from kprof.redaction import one_line
from kprof.report.formatting import aligned, percent, plural, shortened

LINES = 24  # With the progress and the notes before it, that is at most 30.
_NARROWEST, _WIDEST = 60, 100
_NOTHING_TRIED = "Nothing was tried: no change looks promising here and fits in `--try-seconds`."
_EIGHTHS = " ▏▎▍▌▋▊▉"


def show(config: Path, status: int, tried: bool) -> int:
    """Takes the workflow's exit status, and returns the command's."""
    if not (run := finished_run(config)):
        return status or 1  # The workflow has said why.
    width = max(_NARROWEST, min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST))
    [entry], job = run.entries, finished_job(config)
    if job and (REPORTS / ANSWER).exists():
        lines = screen(job, Answer.read(REPORTS / ANSWER), width, tried)
    else:
        reason = entry.reason or "its section could not be drawn"
        hint = " With `kprof profile`, that is `--kind module`." * ("`kind: module`" in reason)
        lines, status = _wrapped(f"{entry.experiment}: {entry.status}: {reason}{hint}", width, 12), 1
        lines += [f"Log: {REPORTS / entry.log}"] if entry.log else []
    print("\n".join(map(one_line, [*lines, f"Config: {config}", f"Report: {(REPORTS / PAGE).resolve()}"])))
    return status


def screen(job: JobView, answer: Answer, width: int, tried: bool) -> list[str]:
    """Leaves two of its lines for the paths. What was tried stands in place of the finding and its advice."""
    warning = []
    # A finished job has a reason if its figures are old ones.
    if warnings := [*filter(None, [job.entry.reason]), *answer.warnings]:
        count = f" 1 of {len(warnings)}" if warnings[1:] else ""
        warning = _wrapped(f"Warning{count}: {warnings[0]}", width, 2 if tried else 4)
    finding = _wrapped(answer.finding, width, 4)
    advice, more = (
        _wrapped(f"{label}: {answer.next_steps[at]}", width, 6) if answer.next_steps[at:] else []
        for at, label in enumerate(("Next", "Also"))
    )
    if tried and job.entry.variants:
        rows, verdict, code = ranking(job, answer.phase)
        finding, more = [], []
        advice = [*_columns(rows, width, indent=""), *_wrapped(verdict, width, 5), *(f"  {c}" for c in code)]
    elif tried:
        advice += _wrapped(_NOTHING_TRIED, width, 2)
    # What does not fit is left out whole. The finding goes first, since it repeats the figures and the bars.
    layouts = [(5, 6, finding + advice + more), (5, 6, advice + more), (5, 6, advice)]
    for figures, parts, words in (*layouts, (3, 4, advice), (1, 2, advice)):
        lines = [shortened(_title(job), width), *_columns(answer.figures[:figures], width), ""]
        lines += [answer.step, *_bars(answer.parts, parts, width), "", *words, *warning]
        if len(lines) <= LINES - 2:
            break
    return lines


def _title(job: JobView) -> str:
    result = job.result
    device = result.device.name if result.device else result.host.chip
    threads = plural(result.threads, "thread") if result.device and result.device.id == "cpu" else None
    sizes = (f"{key} {value}" for key in ("context", "batch") if (value := result.settings.get(key)))
    parts = [f"{job.entry.experiment} on {result.backend}", result.dtype, *sizes, threads, device]
    return ", ".join(filter(None, parts))


def _wrapped(text: str, width: int, lines: int) -> list[str]:
    return textwrap.wrap(
        text, width, max_lines=lines, subsequent_indent="  ", placeholder=" …", break_on_hyphens=False
    )


def _columns(
    rows: Sequence[Sequence[str]], width: int, indent: str = "  ", left: Container[int] = range(4)
) -> list[str]:
    return [shortened(indent + line, width) for line in aligned(rows, left)]


def _bars(parts: list[Share], most: int, width: int) -> list[str]:
    """The smallest parts share one bar, so that all still add up to the step."""
    if len(parts) > most:
        rest = parts[most - 1 :]
        share = sum(part.share for part in rest)
        parts = [*parts[: most - 1], Share(name=f"{len(rest)} others", share=share, time="", ceiling="")]
    rows = [(p.name, _bar(p.share, width // 5), percent(p.share), p.time, p.ceiling) for p in parts]
    return _columns(rows, width, left=(0, 1, 4))


def _bar(share: float, width: int) -> str:
    whole, eighths = divmod(round(8 * width * min(1, max(0, share))), 8)
    return ("█" * whole + _EIGHTHS[eighths]).rstrip()
