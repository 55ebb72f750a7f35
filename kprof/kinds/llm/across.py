"""What several language-model jobs show together. It stands in the section of an experiment's first job."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kprof.kinds.llm import charts as llm_charts
from kprof.kinds.llm.facts import LlmFacts
from kprof.records.result import Result
from kprof.records.run import Entry, JobView
from kprof.records.stats import Estimate
from kprof.report.canvas import SERIES
from kprof.report.figures import UNKNOWN, interval, number, size
from kprof.report.parts import Chart, Finding, Swatch, Table

K = TypeVar("K", bound=Hashable)
Job = tuple[Entry, Result[LlmFacts]]

# A chart takes a few tenths of a second and tens of kB, so their number must not grow with a run's size.
CHARTED_JOBS = 12
_MOST_BARS = 12
_LABEL_CHARACTERS = 44
_PHASES = ("decode", "prefill")
_WORKLOAD = ("context", "batch")
_PLACE = ("backend", "machine", "device")
_WORDS = {"quantize": "{}-bit", "threads": "threads {}", "context": "context {}", "batch": "batch {}"}
_UNSET = {"quantize": "as stored", "threads": "all threads", "machine": "this machine"}


@dataclass
class Across:
    findings: list[Finding] = field(default_factory=list)
    blocks: list[Table | Chart | str] = field(default_factory=list)


def is_charted(job: JobView[LlmFacts]) -> bool:
    """The first job of every experiment comes before the second of any."""
    seen: Counter[str] = Counter()
    ranks = {}
    for entry, _ in _language_jobs(job.finished):
        ranks[entry.job] = seen[entry.experiment]
        seen[entry.experiment] += 1
    return job.entry.job not in sorted(ranks, key=ranks.__getitem__)[CHARTED_JOBS:]


def across(job: JobView[LlmFacts]) -> Across:
    found, siblings = Across(), _language_jobs(job.siblings)
    if not siblings or siblings[0][0].job != job.entry.job:
        return found
    if is_charted(job):
        for axis in _WORKLOAD:
            found.blocks += _against(job, siblings, axis)
        _side_by_side(job, found)
    if len(siblings) > 1:
        found.blocks.append(_table(job, siblings))
    return found


def tokens_per_s(result: Result[LlmFacts], phase: str) -> Estimate | None:
    timing = next((timing for timing in result.timings if timing.phase == phase), None)
    if not timing or not timing.tokens:
        return None
    ms, scale = timing.summary(), timing.tokens * 1e3
    return Estimate(scale / ms.median, ms.high and scale / ms.high, ms.low and scale / ms.low)


def _against(job: JobView[LlmFacts], jobs: Sequence[Job], axis: str) -> Iterator[Chart]:
    others = [name for name in _varying([entry.axes for entry, _ in jobs]) if name != axis]
    series = _grouped(jobs, lambda one: _label(one[0].axes, others))
    if not any(len(members) > 1 for members in series.values()):
        return
    # Where not all fit, every backend and machine is drawn before a second series of any.
    turns: Counter[str] = Counter()
    ranks = {}
    for name, members in series.items():
        place = _label(members[0][0].axes, _PLACE)
        ranks[name] = turns[place]
        turns[place] += 1
    kept = sorted(series, key=ranks.__getitem__)[: len(SERIES)]
    names = [name for name in series if name in kept]
    note = "Medians with their 95% intervals. Tokens of the whole batch count."
    if len(names) < len(series):
        note += f" {len(names)} of {len(series)} series are drawn: the table has them all."
    for phase in _PHASES:
        lines = [
            {
                entry.axes[axis]: rate
                for entry, result in series[name]
                if (rate := tokens_per_s(result, phase))
            }
            for name in names
        ]
        yield Chart(
            f"{phase.capitalize()} against {axis}",
            llm_charts.against(lines, axis),
            note,
            _legend(names) if others else (),
            job.anchor(f"{phase}-{axis}"),
        )


def _side_by_side(job: JobView[LlmFacts], found: Across) -> None:
    """Only equal work is compared: one model, one context and one batch, in whichever experiment."""
    jobs = [one for one in _language_jobs(job.finished) if _model(one[1]) == _model(job.result)]
    workloads = {
        name: members
        for name, members in _grouped(jobs, lambda one: _label(one[0].axes, _WORKLOAD)).items()
        if members[0][0].experiment == job.entry.experiment
        and len({_label(_traits(one), _PLACE) for one in members}) > 1
    }
    if not workloads:
        return
    everyone = [one for members in workloads.values() for one in members]
    differing = _varying([_traits(one) for one in everyone])
    if any(len({_label(_traits(one), differing) for one in m}) < len(m) for m in workloads.values()):
        differing.append("job")
    named = {
        workload: {_label(_traits(one), differing): one for one in members}
        for workload, members in workloads.items()
    }
    # Likewise, every backend and machine has a bar before any has a second.
    places = _grouped(everyone, lambda one: _label(_traits(one), _PLACE)).values()
    in_turn = [members[n] for n in range(len(everyone)) for members in places if n < len(members)]
    names = list(dict.fromkeys(_label(_traits(one), differing) for one in in_turn))[: len(SERIES)]
    shown = dict(list(named.items())[: _MOST_BARS // len(names)])
    groups = [
        llm_charts.Group(
            workload.replace(", ", "\n"),
            [
                llm_charts.Bar(
                    SERIES[index],
                    {phase: tokens_per_s(members[name][1], phase) for phase in _PHASES},
                    tokens_per_s(members[name][1], "decode_pipelined"),
                )
                for index, name in enumerate(names)
                if name in members
            ],
        )
        for workload, members in shown.items()
    ]
    bars = [bar for group in groups for bar in group.bars]
    note = "Medians with their 95% intervals." + " Each group has its own scale." * (len(groups) > 1)
    if any(bar.pipelined for bar in bars):
        note += " A bar is one step, waited for; ◆ and brackets give pipelined decode."
    if len(bars) < len(everyone):
        note += f" {len(bars)} of {len(everyone)} jobs are drawn: timings.csv has them all."
    what = " and ".join(f"{name}s" for name in _PLACE[:2] if name in differing) or "devices"
    anchor = job.anchor("side-by-side")
    found.blocks.append(
        Chart(f"{what.capitalize()} side by side", llm_charts.bars(groups), note, _legend(names), anchor)
    )
    workload, members = next(iter(named.items()))
    rates = {name: rate.median for name, one in members.items() if (rate := tokens_per_s(one[1], "decode"))}
    if len(rates) > 1:
        slow, *_, fast = sorted(rates, key=rates.__getitem__)
        text = f"At {workload}, decode runs from {number(rates[slow])} tokens/s ({slow}) "
        found.findings.append(Finding(f"{text}to {number(rates[fast])} ({fast}).", anchor))


def _table(job: JobView[LlmFacts], jobs: Sequence[Job]) -> Table:
    axes = _varying([entry.axes for entry, _ in jobs])
    rows = []
    for entry, result in jobs:
        row = [UNKNOWN if entry.axes.get(axis) is None else str(entry.axes[axis]) for axis in axes]
        for rate in (tokens_per_s(result, phase) for phase in _PHASES):
            row += [number(rate.median), interval(rate)] if rate else [UNKNOWN, UNKNOWN]
        rows.append([*row, size(result.facts.peak_bytes)])
    figures = ("Decode", "95% interval", "Prefill", "95% interval", "Peak memory")
    return Table(
        "All jobs of this experiment, in tokens/s",
        (*(axis.capitalize() for axis in axes), *figures),
        rows,
        note="What follows is about the first of them.",
        anchor=job.anchor("all"),
        text_columns=len(axes),
    )


def _language_jobs(jobs: Iterable[Job]) -> list[Job]:
    return [(entry, result) for entry, result in jobs if isinstance(result.facts, LlmFacts)]


def _model(result: Result[LlmFacts]) -> list[object]:
    return [result.settings.get(key) for key in ("model", "revision")]


def _traits(job: Job) -> dict[str, Any]:
    """What sets it apart from another job of the same work. The dtype is the one that really ran."""
    entry, result = job
    return {
        **{axis: value for axis, value in entry.axes.items() if axis not in _WORKLOAD},
        "device": result.device.id if result.device else None,
        "dtype": result.dtype,
        "threads": result.threads,
        "weights": "random weights" if result.settings.get("weights") == "random" else None,
        "job": entry.job,
    }


def _varying(values: Sequence[Mapping[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for one in values for name in one if name != "job")
    return [name for name in names if any(one.get(name) != values[0].get(name) for one in values)]


def _label(values: Mapping[str, Any], names: Iterable[str]) -> str:
    words = (
        _UNSET.get(name) if values.get(name) is None else _WORDS.get(name, "{}").format(values[name])
        for name in names
    )
    return ", ".join(filter(None, words))


def _grouped(jobs: Iterable[Job], key: Callable[[Job], K]) -> dict[K, list[Job]]:
    groups: dict[K, list[Job]] = {}
    for job in jobs:
        groups.setdefault(key(job), []).append(job)
    return groups


def _legend(names: Sequence[str]) -> list[Swatch]:
    """An entry does not wrap, so a long one loses its middle."""
    half = _LABEL_CHARACTERS // 2
    short = [name if len(name) <= _LABEL_CHARACTERS else f"{name[:half]}…{name[-half:]}" for name in names]
    return [Swatch(name, colour) for name, colour in zip(short, SERIES, strict=False)]
