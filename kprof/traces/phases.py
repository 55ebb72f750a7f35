"""Sorts a trace's ops into runs and phases, and passes labels from eager ops to their replays."""

import math
from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from kprof.records.warning import ResultWarning
from kprof.traces.summary import EAGER, REPLAY, REST
from kprof.traces.trace import ABSENT, EAGER_SECTION, TRACE_SECTION, Label, Place, Trace, What, plain
from kprof.traces.transfer import first_difference

Run = Sequence[int]  # The ops of one pass, as indices.
MOST_PHASES, MOST_SAMPLES = 8, 5000


class Step(NamedTuple):
    """One op of a phase's median run. A time that is not known is NaN."""

    row: int
    what: What
    label: Label
    duration_us: float
    gap_us: float


@dataclass
class Phase:
    """Runs of the same ops."""

    name: str
    runs: list[Run]
    labels_from: str | None = None
    samples_us: list[float] = field(default_factory=list)  # Each run's device time.
    middle: list[Run] = field(default_factory=list)  # The one or two runs whose mean time is the median.


def split_phases(trace: Trace) -> list[Phase]:
    """Every selected device op is in one run of one phase. Adds to the trace's labels and doubts."""
    eager, graphs, rest = _runs(trace)
    sources = _eager_phases(trace, eager)
    phases = [Phase(source.name, runs) for source in sources if (runs := _selected(trace, source.runs))]
    replays = {graph: runs for graph, every in graphs.items() if (runs := _selected(trace, every))}
    phases += [Phase(f"{REPLAY} {g}" if len(replays) > 1 else REPLAY, runs) for g, runs in replays.items()]
    left_over = _selected(trace, rest)
    if len(phases) > MOST_PHASES:
        kept = sorted(phases, key=lambda phase: -sum(_device_us(trace, run) for run in phase.runs))
        names = {phase.name for phase in kept[:MOST_PHASES]}
        left_over += [run for phase in kept[MOST_PHASES:] for run in phase.runs]
        message = f"of {len(phases):,} different op sequences, the {MOST_PHASES} with most time are phases"
        trace.warnings.append(ResultWarning("phases", message, f"The others are added up under `{REST}`."))
        phases = [phase for phase in phases if phase.name in names]
    for phase in phases:
        if phase.name.startswith(REPLAY) and sources:
            left_over += _transfer(trace, sources, phase)
        left_over += _keep_whole_runs(trace, phase)
    if _device_ops(trace, others := array("I", sorted(chain(*left_over)))):
        phases.append(Phase(REST, [others]))
    for phase in phases:
        _take_samples(trace, phase)
    return phases


def steps(trace: Trace, phase: Phase) -> Iterator[Step]:
    """The median run. The wait before its first op is no part of it."""
    first, second = phase.middle[0], phase.middle[1:]
    # Branches of a graph may run in either order, so the two runs are paired by identity.
    twins: dict[What | str, deque[int]] = defaultdict(deque)
    for op in chain(*second):
        twins[trace.what[op].identity or trace.what[op]].append(op)
    for op in first:
        what, duration_us = trace.what[op], trace.duration_us[op]
        gap_us = math.nan if op == first[0] else trace.gap_us[op]
        if second and (waiting := twins[what.identity or what]):
            twin = waiting.popleft()
            duration_us = (duration_us + trace.duration_us[twin]) / 2
            if twin != second[0][0] and trace.gap_us[twin] >= 0:
                gap_us = (gap_us + trace.gap_us[twin]) / 2
        yield Step(op, what, trace.label[op], duration_us, gap_us)


def _runs(trace: Trace) -> tuple[list[Run], dict[str, list[Run]], list[Run]]:
    """Over the whole file: the eager runs, each graph's replays, and what belongs to neither."""
    places: dict[Place, array[int]] = defaultdict(lambda: array("I"))
    for op, place in enumerate(trace.place):
        if trace.what[op] is not ABSENT:
            places[place].append(op)
    ran = {place for place, ops in places.items() if any(trace.what[op].role == "device" for op in ops)}
    sections = {place.section for place in ran if not place.launch}
    launches_in_section = any(place.launch and place.section == TRACE_SECTION for place in ran)
    eager: list[Run] = []
    unmarked: list[Run] = []
    rest: list[Run] = []
    graphs: dict[str, list[Run]] = defaultdict(list)
    for place, ops in places.items():
        if place not in ran:
            rest.append(ops)
        elif place.launch:
            wanted = place.section == TRACE_SECTION or not launches_in_section
            (graphs[str(place.graph)] if wanted else rest).append(ops)
        elif place.section == TRACE_SECTION:
            (rest if launches_in_section else unmarked).append(ops)
        else:
            (eager if place.section or EAGER_SECTION not in sections else rest).append(ops)
    for section in unmarked:
        # Nothing marks where one replay ends, so the section is cut into lengths of the eager run.
        device_ops = _device_ops(trace, section)
        length = len(_device_ops(trace, eager[-1])) if eager else 0
        if not length or len(device_ops) % length:
            length = len(device_ops)
        graphs[TRACE_SECTION] += [device_ops[at : at + length] for at in range(0, len(device_ops), length)]
        rest.append([op for op in section if trace.what[op].role != "device"])
    return eager, graphs, rest


def _eager_phases(trace: Trace, runs: list[Run]) -> list[Phase]:
    alike: dict[tuple[str, ...], list[Run]] = defaultdict(list)
    for run in runs:
        alike[tuple(_identities(trace, run))].append(run)
    return [Phase(f"{EAGER} {n}" if len(alike) > 1 else EAGER, r) for n, r in enumerate(alike.values(), 1)]


def _selected(trace: Trace, runs: list[Run]) -> list[Run]:
    """The selected part of each run. One that is left without a device op is dropped."""
    selected = trace.selected
    parts = (
        run if run[0] in selected and run[-1] in selected else array("I", filter(selected.__contains__, run))
        for run in runs
        if run
    )
    return [part for part in parts if any(trace.what[op].role == "device" for op in part)]


def _device_ops(trace: Trace, run: Run) -> Run:
    return array("I", (op for op in run if trace.what[op].role == "device"))


def _identities(trace: Trace, run: Run) -> list[str]:
    return [what.identity for op in run if (what := trace.what[op]).identity]


def _comparable(trace: Trace, run: Run) -> Iterator[int]:
    return (op for op in run if trace.what[op].identity)


def _device_us(trace: Trace, run: Run) -> float:
    return math.fsum(us for op in _device_ops(trace, run) if (us := trace.duration_us[op]) >= 0)


def _transfer(trace: Trace, sources: list[Phase], phase: Phase) -> list[Run]:
    """Labels each replay that matches an eager run. If any does, the others are taken out and returned."""
    for source in reversed(sources):
        expected = _identities(trace, source.runs[-1])
        matches = [len(run) >= len(expected) and _identities(trace, run) == expected for run in phase.runs]
        if any(matches):
            break
    else:
        source = min(sources, key=lambda source: abs(len(source.runs[-1]) - len(phase.runs[0])))
    eager = _device_ops(trace, source.runs[-1])
    meant_to_match = trace.has_labels or trace.place[eager[0]].section or any(matches)
    if meant_to_match and not all(matches):
        number = matches.index(False)
        difference = first_difference(
            _identities(trace, eager), _identities(trace, phase.runs[number]), plain
        )
        message = (
            f"{matches.count(False):,} of {len(matches):,} runs of {phase.name} differ from {source.name}, "
            f"and get no labels from it. In run {number + 1:,}, {difference}"
        )
        next_step = "They count in the totals. Put exactly the captured work in the `eager` section."
        trace.warnings.append(ResultWarning("sequences_differ", message, next_step))
    if not any(matches):
        return []
    differing = [run for run, match in zip(phase.runs, matches, strict=True) if not match]
    phase.runs = [run for run, match in zip(phase.runs, matches, strict=True) if match]
    for run in phase.runs:
        for op, origin in zip(_comparable(trace, run), _comparable(trace, eager), strict=True):
            if any(trace.label[origin]):
                trace.label[op], phase.labels_from = trace.label[origin], source.name
            if trace.what[op].kernel:  # A graph's kernels have lost their operator and shapes too.
                trace.what[op] = trace.what[origin]
    return differing


def _keep_whole_runs(trace: Trace, phase: Phase) -> list[Run]:
    """Takes out, and returns, the runs that lack ops or times: as samples they would look fast."""
    if len(phase.runs) == 1:
        return []
    # For each run: how many of its ops have a time, and which ops it has.
    shapes = [
        (
            sum(trace.duration_us[op] >= 0 for op in _device_ops(trace, run)),
            hash(tuple(sorted(_identities(trace, run)))),
        )
        for run in phase.runs
    ]
    counts = Counter(shapes)
    best = max(counts, key=lambda shape: (shape[0], counts[shape]))
    kept = [number for number, shape in enumerate(shapes) if shape == best]
    if best[0] < len(_device_ops(trace, phase.runs[kept[0]])):
        kept = kept[:1]  # Each may lack the times of other ops.
    partial = [phase.runs[number] for number in sorted({*range(len(shapes))} - {*kept})]
    if partial:
        message = f"{len(partial):,} of {len(shapes):,} runs of {phase.name} lack ops or times"
        trace.warnings.append(
            ResultWarning("partial_runs", message, f"They count under `{REST}`, not as samples.")
        )
    phase.runs = [phase.runs[number] for number in kept]
    return partial


def _take_samples(trace: Trace, phase: Phase) -> None:
    runs = phase.runs[:: math.ceil(len(phase.runs) / MOST_SAMPLES)]
    if len(runs) < len(phase.runs):
        message = (
            f"the samples of {phase.name} are {len(runs):,} of its {len(phase.runs):,} runs, evenly spaced"
        )
        trace.warnings.append(ResultWarning("sampled_runs", message, "The range's totals cover them all."))
    phase.samples_us = [_device_us(trace, run) for run in runs]
    ranked = sorted(range(len(runs)), key=phase.samples_us.__getitem__)
    phase.middle = [runs[number] for number in ranked[(len(runs) - 1) // 2 : len(runs) // 2 + 1]]
