"""What several jobs of one sweep show together. It is shown in the section of the first of them."""

from kprof.kinds.sweep.best_overall import best_overall
from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.tuned import led_by
from kprof.records.run import JobView
from kprof.report.formatting import UNKNOWN, duration, percent, times
from kprof.report.grouping import varying
from kprof.report.parts import Finding, Section, Table
from kprof.tuning.configs import config_label


def shape_sweeps(job: JobView[SweepFacts]) -> list[SweepFacts]:
    """The timed sweeps of this kernel and target, if there are several and this job is the first."""
    sweeps = [result.facts for result in led_by(job, lambda facts: None)]
    return sweeps if len(sweeps) > 1 else []


def shapes_section(job: JobView[SweepFacts]) -> Section:
    if not (sweeps := shape_sweeps(job)):
        return Section()
    varied = varying([facts.shape for facts in sweeps])
    names = [config_label({key: facts.shape[key] for key in varied}) for facts in sweeps]
    winners, single = [facts.finalists()[0] for facts in sweeps], best_overall(sweeps)
    losses = [percent(loss) for loss in single.losses] if single else [UNKNOWN] * len(sweeps)
    rows = [
        [name, config_label(row.config), duration(row.final_ms), times(row.speedup), loss]
        for name, row, loss in zip(names, winners, losses, strict=True)
    ]
    text = f"No config was timed at all {len(sweeps)} shapes."
    if single:
        worst = max(single.losses)
        text = f"The best single config over {len(sweeps)} shapes is `{config_label(single.row.config)}`: "
        loss = f"at worst it takes {percent(worst)} longer than the fastest, at "
        text += f"{loss}{names[single.losses.index(worst)]}." if worst else "it is never slower."
    note = f"{text} It was chosen from the {single.candidates:,} timed at every shape." if single else text
    columns = ("Shape", "Fastest config", "Time", "Over default", "Single config loses")
    about = {"kernel": job.facts.kernel, "target": job.facts.target.name}
    table = Table("Over all shapes", columns, rows, note, job.anchor("shapes"), text_columns=2, about=about)
    return Section([Finding(text, table.anchor)], blocks=[table])
