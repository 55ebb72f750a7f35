"""What several jobs of one sweep show together. It stands in the section of the first of them."""

import shlex
from dataclasses import dataclass, field

from kprof.kinds.sweep.compromise import compromise
from kprof.kinds.sweep.export import (
    led_by,
    tuned_folder,
    tuned_moe_group,
    tuned_moe_paths,
    tuned_warnings,
    why_unnamed,
)
from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.findings import times
from kprof.records.result import Result
from kprof.records.run import JobView
from kprof.report.figures import UNKNOWN, duration, percent
from kprof.report.parts import Finding, Table
from kprof.tuning.configs import ConfigRow, config_label


@dataclass
class Across:
    findings: list[Finding] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    winners: list[ConfigRow] = field(default_factory=list)
    tuned: dict[str, object] | None = None


def across(job: JobView[SweepFacts]) -> Across:
    found = Across()
    sweeps = [result.facts for result in led_by(job, lambda facts: None)]
    if len(sweeps) > 1:
        _shapes(job, sweeps, found)
    if same_model := tuned_moe_group(job):
        if why := why_unnamed(job.facts):
            found.findings.append(Finding(f"No tuned file was written: {why}.", job.anchor("top")))
        else:
            _tuned(job, same_model, found)
    return found


def _shapes(job: JobView[SweepFacts], sweeps: list[SweepFacts], found: Across) -> None:
    varied = [key for key, value in sweeps[0].shape.items() if any(s.shape[key] != value for s in sweeps)]
    names = [config_label({key: facts.shape[key] for key in varied}) for facts in sweeps]
    found.winners, single = [facts.finalists()[0] for facts in sweeps], compromise(sweeps)
    losses = [percent(loss) for loss in single.losses] if single else [UNKNOWN] * len(sweeps)
    rows = [
        [name, config_label(row.config), duration(row.final_ms), times(row.speedup), loss]
        for name, row, loss in zip(names, found.winners, losses, strict=True)
    ]
    text = f"No config was timed at all {len(sweeps)} shapes."
    if single:
        worst = max(single.losses)
        text = f"The best single config over {len(sweeps)} shapes is `{config_label(single.row.config)}`: "
        where = names[single.losses.index(worst)]
        text += (
            f"at worst it takes {percent(worst)} longer than the fastest, at {where}."
            if worst
            else "it loses nowhere."
        )
    note = f"{text} It was chosen from the {single.candidates:,} timed at every shape." if single else text
    columns = ("Shape", "Fastest config", "Time", "Over default", "Single config loses")
    found.tables.append(Table("Over all shapes", columns, rows, note, job.anchor("shapes"), text_columns=2))
    found.findings.append(Finding(text, job.anchor("shapes")))


def _tuned(job: JobView[SweepFacts], results: list[Result[SweepFacts]], found: Across) -> None:
    folder = job.folder / tuned_folder(job)
    paths, warnings = [job.folder / path for path in tuned_moe_paths(job)], tuned_warnings(results)
    counts = sorted(result.facts.shape["tokens"] for result in results)
    found.tuned = {
        "files": {path.name: str(path.relative_to(job.folder)) for path in paths},
        "warnings": warnings,
        "tokens": ", ".join(map(str, counts)),
        "vllm": shlex.quote(str(paths[0].parent.resolve())),
        "sglang": shlex.quote(str(folder.resolve())),
    }
    text = f"`{paths[0].name}` is ready for vLLM and SGLang."
    if len(paths) > 1:
        text = f"`{paths[0].name}` is ready for vLLM, and `{paths[1].name}` for SGLang."
    next_step = "It gains nothing there: widen `space` or raise `budget` first." if warnings else None
    found.findings.append(Finding(" ".join([text, *warnings]), job.anchor("tuned"), next_step))
