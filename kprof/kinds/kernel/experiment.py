"""Each implementation's speed-up over all jobs of one experiment. It is shown with the last of them."""

import statistics

from kprof.kinds.kernel.facts import BASELINE, KernelFacts, speedups
from kprof.records.run import JobView
from kprof.report.formatting import times
from kprof.report.grouping import varying
from kprof.report.parts import Finding, Section, Table


def experiment_section(job: JobView[KernelFacts]) -> Section:
    entries = [entry for entry, _ in job.siblings]
    if not entries or entries[-1].job != job.entry.job:
        return Section()
    gains: dict[str, list[tuple[float, str]]] = {}
    axes = varying([entry.axes for entry in entries])
    for entry, result in job.siblings:
        values = (f"{key.removeprefix('shape.')}={value}" for key, value in entry.axes.items() if key in axes)
        where = ", ".join(value.removeprefix("kernel=") for value in values)
        for name, gain in speedups(result.timings).items():
            gains.setdefault(name, []).append((gain.median, where))
    gains.pop(BASELINE, None)
    if not gains:
        return Section()
    means = {name: statistics.geometric_mean(ratio for ratio, _ in found) for name, found in gains.items()}
    ranked = sorted(gains, key=lambda name: (-len(gains[name]), -means[name]))
    rows = [
        [name, f"{len(gains[name])} of {len(entries)}", times(means[name]), *_extremes(gains[name])]
        for name in ranked
    ]
    partial = any(len(found) < len(entries) for found in gains.values())
    note = "Each job's speed-up is taken round by round."
    note += " A job in which an implementation was not timed is left out of its figures." * partial
    title = f"Speed-up over {BASELINE}, in all jobs of {job.entry.experiment}"
    columns = ("Implementation", "Timed in", "Geometric mean", "Best", "Worst")
    table = Table(title, columns, rows, note, job.anchor("overall"), folded=len(entries) == 1, about={})
    if (jobs := len(gains[ranked[0]])) == 1:
        return Section(blocks=[table])
    best, worst = _extremes(gains[ranked[0]])
    text = (
        f"Over {jobs} jobs of {job.entry.experiment}, `{ranked[0]}` has a geometric mean speed-up of "
        f"{times(means[ranked[0]])}: at best {best}, and at worst {worst}. Each is taken round by round."
    )
    return Section([Finding(text, table.anchor)], blocks=[table])


def _extremes(found: list[tuple[float, str]]) -> list[str]:
    return [times(ratio) + (f" ({where})" if where else "") for ratio, where in (max(found), min(found))]
