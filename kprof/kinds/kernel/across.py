"""Each implementation's speed-up over all jobs of one experiment. It stands with the last of them."""

import statistics
from collections.abc import Sequence

from kprof.kinds.kernel.facts import BASELINE, KernelFacts, speedups
from kprof.kinds.sweep.findings import times
from kprof.records.run import Entry, JobView
from kprof.report.parts import Finding, Table


def across(job: JobView[KernelFacts]) -> tuple[list[Table], list[Finding]]:
    entries = [entry for entry, _ in job.siblings]
    if not entries or entries[-1].job != job.entry.job:
        return [], []
    gains: dict[str, list[tuple[float, str]]] = {}
    for entry, result in job.siblings:
        for name, gain in speedups(result.timings).items():
            gains.setdefault(name, []).append((gain.median, _what_differs(entry, entries)))
    gains.pop(BASELINE, None)
    if not gains:
        return [], []
    means = {name: statistics.geometric_mean(ratio for ratio, _ in found) for name, found in gains.items()}
    ranked = sorted(gains, key=lambda name: (-len(gains[name]), -means[name]))
    rows = [
        [name, f"{len(gains[name])} of {len(entries)}", times(means[name]), *_extremes(gains[name])]
        for name in ranked
    ]
    note = "A job in which an implementation was not timed is left out of its figures."
    table = Table(
        f"Speed-up over {BASELINE}, in all jobs of {job.entry.experiment}",
        ("Implementation", "Timed in", "Geometric mean", "Best", "Worst"),
        rows,
        note if any(len(found) < len(entries) for found in gains.values()) else "",
        job.anchor("overall"),
        folded=len(entries) == 1,
    )
    if (jobs := len(gains[ranked[0]])) == 1:
        return [table], []
    best, worst = _extremes(gains[ranked[0]])
    text = (
        f"Over {jobs} jobs of {job.entry.experiment}, `{ranked[0]}` has a geometric mean speed-up of "
        f"{times(means[ranked[0]])}: at best {best}, and at worst {worst}."
    )
    return [table], [Finding(text, job.anchor("overall"))]


def _extremes(found: list[tuple[float, str]]) -> list[str]:
    return [times(ratio) + (f" ({where})" if where else "") for ratio, where in (max(found), min(found))]


def _what_differs(entry: Entry, entries: Sequence[Entry]) -> str:
    return ", ".join(
        str(value) if key == "kernel" else f"{key.removeprefix('shape.')}={value}"
        for key, value in entry.axes.items()
        if any(other.axes.get(key) != value for other in entries)
    )
