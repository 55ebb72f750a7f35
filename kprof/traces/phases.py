"""Sorts a trace's ops into runs and phases, and passes labels from eager ops to their replays."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, islice
from typing import NamedTuple

from kprof.errors import KprofError
from kprof.records.warning import ResultWarning
from kprof.traces.columns import Coded, indices_by, sorted_indices
from kprof.traces.sequences import first_difference
from kprof.traces.signpost_names import EAGER_SECTION, TRACE_SECTION
from kprof.traces.summary import EAGER, REPLAY, REST
from kprof.traces.trace import ABSENT, GRID_MARK, OpInfo, OpLabel, Trace, printable

OpRun = Sequence[int]  # The ops of one pass, as indices.
MAX_PHASES, MAX_SAMPLES = 8, 5000
_PARTIAL = f"They count only under `{REST}`. Profile fewer steps, so that the profiler loses nothing."


class TimedOp(NamedTuple):
    """One op of a phase's median run. A time that is not known is NaN."""

    row: int
    info: OpInfo
    label: OpLabel
    duration_us: float
    gap_us: float


@dataclass
class TracePhase:
    """Runs of the same ops."""

    name: str
    runs: list[OpRun]
    labels_from: str | None = None
    mismatch: str | None = None  # Where it differs from eager, if no replay matches an eager run.
    partial: bool = False  # Each of its runs lacks ops or times.
    samples_us: list[float] = field(default_factory=list)  # Each run's device time.
    middle: list[OpRun] = field(default_factory=list)  # The one or two runs around the median.


def split_phases(trace: Trace, by_step: bool = True) -> list[TracePhase]:
    """Every selected device op is in one run of one phase. Adds to the trace's labels and warnings."""
    if (
        by_step
        and trace.steps
        and any(context.step is not None for context in trace.context.at(trace.selected))
    ):
        return _step_phases(trace)
    eager, graphs, rest = _runs(trace)
    sources = _eager_phases(trace, eager)
    phases = [TracePhase(source.name, runs) for source in sources if (runs := _selected(trace, source.runs))]
    replays = {graph: runs for graph, every in graphs.items() if (runs := _selected(trace, every))}
    phases += _named(REPLAY, replays)
    left_over = _selected(trace, rest)
    if len(phases) > MAX_PHASES:
        kept = sorted(phases, key=lambda phase: -sum(_device_us(trace, run) for run in phase.runs))
        names = {phase.name for phase in kept[:MAX_PHASES]}
        left_over += [run for phase in kept[MAX_PHASES:] for run in phase.runs]
        message = f"of {len(phases):,} different op sequences, the {MAX_PHASES} with most time are phases"
        trace.warnings.append(
            ResultWarning(
                "phases", message, f"Read `{REST}` for the others, or set `start` and `end` around one."
            )
        )
        phases = [phase for phase in phases if phase.name in names]
    for phase in phases:
        if phase.name.startswith(REPLAY) and sources:
            left_over += _copy_labels(trace, sources, phase)
        left_over += _remove_partial_runs(trace, phase)
    phases += _rest(trace, left_over)
    for phase in phases:
        _take_samples(trace, phase)
    return phases


def _step_phases(trace: Trace) -> list[TracePhase]:
    """Each step is a run, whether its kernels were launched singly, in one graph or in many."""
    runs = indices_by((context.step for context in trace.context.at(trace.selected)), trace.selected.start)
    rest, kinds = [runs.pop(None, ())], defaultdict[str, dict[int, OpRun]](dict)
    for step, run in runs.items():
        if step is not None and _ran(trace, run):
            kinds[trace.steps[step]][step] = run
        else:
            rest.append(run)
    phases = []
    for name, own in kinds.items():
        whole = {
            step: run
            for step, run in own.items()
            if step not in trace.partial_steps
            and all(trace.duration_us[op] >= 0 for op in _device_ops(trace, run))
        }
        if whole and len(whole) < len(own):
            message = f"{len(own) - len(whole):,} of {len(own):,} runs of {name} lack ops or times"
            trace.warnings.append(ResultWarning("partial_runs", message, _PARTIAL))
            rest += [run for step, run in own.items() if step not in whole]
        phases.append(TracePhase(name, list((whole or own).values()), partial=not whole))
    phases += _rest(trace, rest)
    for phase in phases:
        _take_samples(trace, phase)
        # The mean of two steps with different kernels is no step.
        if len({_contents(trace, run) for run in phase.middle}) > 1:
            del phase.middle[1:]
    return phases


def _rest(trace: Trace, runs: list[OpRun]) -> list[TracePhase]:
    ops = sorted_indices(chain.from_iterable(runs))
    return [TracePhase(REST, [ops])] if _ran(trace, ops) else []


def section_phase(trace: Trace, section: str, name: str) -> TracePhase:
    """Each section of this name as one run, whether its kernels were launched singly or in graphs."""
    runs: dict[int, list[int]] = defaultdict(list)
    for op, context in enumerate(trace.context):
        if context.section == section:
            runs[context.occurrence].append(op)
    phase = TracePhase(name, _selected(trace, list(runs.values())))
    if not phase.runs:
        raise KprofError(f"none of its kernels belongs to {name}")
    _remove_partial_runs(trace, phase)
    _take_samples(trace, phase)
    return phase


def timed_ops(trace: Trace, run: OpRun) -> Iterator[TimedOp]:
    """The wait before its first op is no part of it."""
    durations_us = map(trace.duration_us.__getitem__, run)
    gaps_us = chain([math.nan], map(trace.gap_us.__getitem__, islice(run, 1, None)))
    return map(
        TimedOp._make, zip(run, trace.info.at(run), trace.label.at(run), durations_us, gaps_us, strict=True)
    )


def median_run(trace: Trace, phase: TracePhase) -> Iterator[TimedOp]:
    return _mean_run(trace, *phase.middle) if len(phase.middle) > 1 else timed_ops(trace, phase.middle[0])


def _mean_run(trace: Trace, first: OpRun, second: OpRun) -> Iterator[TimedOp]:
    """Branches of a graph may run in either order, so the two runs are paired by identity."""
    places = indices_by(info.identity or info for info in trace.info.at(second))
    counterparts = {key: map(second.__getitem__, own) for key, own in places.items()}
    for op, info, label, duration_us, gap_us in timed_ops(trace, first):
        if (other := next(counterparts.get(info.identity or info, iter(())), None)) is not None:
            duration_us = (duration_us + trace.duration_us[other]) / 2
            if other != second[0] and trace.gap_us[other] >= 0:
                gap_us = (gap_us + trace.gap_us[other]) / 2
        yield TimedOp(op, info, label, duration_us, gap_us)


def _runs(trace: Trace) -> tuple[list[OpRun], dict[str, list[OpRun]], list[OpRun]]:
    """Over the whole file: the eager runs, each graph's replays, and what belongs to neither."""
    present = zip(trace.context, trace.info, strict=True)
    contexts = indices_by(None if info is ABSENT else context for context, info in present)
    ran = [context for context, ops in contexts.items() if context and _ran(trace, ops)]
    sections = {context.section for context in ran if not context.launch}
    launches_in_section = any(context.launch and context.section == TRACE_SECTION for context in ran)
    eager: list[OpRun] = []
    unmarked: list[OpRun] = []
    rest: list[OpRun] = []
    graphs: dict[str, list[OpRun]] = defaultdict(list)
    for context, ops in contexts.items():
        if not context:
            continue
        if not _ran(trace, ops):
            rest.append(ops)
        elif context.launch:
            wanted = context.section == TRACE_SECTION or not launches_in_section
            (graphs[str(context.graph)] if wanted else rest).append(ops)
        elif context.section == TRACE_SECTION:
            (rest if launches_in_section else unmarked).append(ops)
        else:
            (eager if context.section or EAGER_SECTION not in sections else rest).append(ops)
    for section in unmarked:
        # Nothing marks where one replay ends, so the section is cut into lengths of the eager run.
        device_ops = _device_ops(trace, section)
        length = len(_device_ops(trace, eager[-1])) if eager else 0
        if not length or len(device_ops) % length:
            length = len(device_ops)
        graphs[TRACE_SECTION] += [device_ops[at : at + length] for at in range(0, len(device_ops), length)]
        rest.append(array("I", (op for op in section if trace.info[op].role != "device")))
    return eager, graphs, rest


def _eager_phases(trace: Trace, runs: list[OpRun]) -> list[TracePhase]:
    alike: dict[tuple[str, ...], list[OpRun]] = defaultdict(list)
    for run in runs:
        alike[tuple(_identities(trace, run)) if len(runs) > 1 else ()].append(run)
    return _named(EAGER, {str(number): own for number, own in enumerate(alike.values(), 1)})


def _named(name: str, groups: dict[str, list[OpRun]]) -> list[TracePhase]:
    return [TracePhase(f"{name} {key}" if len(groups) > 1 else name, runs) for key, runs in groups.items()]


def _selected(trace: Trace, runs: list[OpRun]) -> list[OpRun]:
    """The selected part of each run. One that is left without a device op is dropped."""
    selected = trace.selected
    parts = (
        run if run[0] in selected and run[-1] in selected else array("I", filter(selected.__contains__, run))
        for run in runs
        if run
    )
    return [part for part in parts if _ran(trace, part)]


def _ran(trace: Trace, run: OpRun) -> bool:
    return any(info.role == "device" for info in trace.info.at(run))


def _device_ops(trace: Trace, run: OpRun) -> OpRun:
    return array("I", compress(run, (info.role == "device" for info in trace.info.at(run))))


def _identities(trace: Trace, run: OpRun, grids: bool = True) -> list[str]:
    infos = (info for info in trace.info.at(run) if info.identity)
    return [info.identity if grids else info.identity.partition(GRID_MARK)[0] for info in infos]


def _contents(trace: Trace, run: OpRun) -> frozenset[tuple[str, int]]:
    """Its ops, in any order."""
    return frozenset(Counter(info.identity for info in trace.info.at(run) if info.identity).items())


def _comparable(trace: Trace, run: OpRun) -> Iterator[int]:
    return (op for op in run if trace.info[op].identity)


def _device_us(trace: Trace, run: OpRun) -> float:
    return math.fsum(us for op in _device_ops(trace, run) if (us := trace.duration_us[op]) >= 0)


def _copy_labels(trace: Trace, sources: list[TracePhase], phase: TracePhase) -> list[OpRun]:
    """Labels each replay that matches an eager run. If any does, the others are taken out and returned."""
    # ROCm's profiler gives no grid for a graph's kernels, so those are matched by name alone.
    grids = any(trace.info[op].grid for op in phase.runs[0])
    for source in reversed(sources):
        expected = _identities(trace, source.runs[-1], grids)
        matches = [len(run) >= len(expected) and _identities(trace, run) == expected for run in phase.runs]
        if any(matches):
            break
    else:
        source = min(sources, key=lambda source: abs(len(source.runs[-1]) - len(phase.runs[0])))
    eager = _device_ops(trace, source.runs[-1])
    if not all(matches):
        number, expected = matches.index(False), _identities(trace, eager, grids)
        difference = first_difference(expected, _identities(trace, phase.runs[number]), printable)
        message = (
            f"{matches.count(False):,} of {len(matches):,} runs of {phase.name} differ from {source.name}, "
            f"and get no labels from it. In run {number + 1:,}, {difference}"
        )
        next_step = "They count in the totals. Put exactly the captured work in the `eager` section."
        # Without any of these, nothing says that the two were meant to match.
        if trace.has_labels or trace.context[eager[0]].section or any(matches):
            trace.warnings.append(ResultWarning("sequences_differ", message, next_step))
        if not any(matches):
            phase.mismatch = difference
            return []
    differing = [run for run, match in zip(phase.runs, matches, strict=True) if not match]
    phase.runs = [run for run, match in zip(phase.runs, matches, strict=True) if match]
    for run in phase.runs:
        for op, origin in zip(_comparable(trace, run), _comparable(trace, eager), strict=True):
            if any(trace.label[origin]):
                trace.label[op], phase.labels_from = trace.label[origin], source.name
            if trace.info[op].kernel:  # A graph's kernels have lost their operator and shapes too.
                trace.info[op] = trace.info[origin]
    return differing


def _remove_partial_runs(trace: Trace, phase: TracePhase) -> list[OpRun]:
    """Takes out, and returns, the runs that lack ops or times: as samples they would look fast."""
    if len(phase.runs) == 1:
        return []
    # For each run: how many of its ops have a time, and which ops it has.
    shapes = Coded(
        (sum(trace.duration_us[op] >= 0 for op in _device_ops(trace, run)), hash(_contents(trace, run)))
        for run in phase.runs
    )
    counts = Counter(shapes)
    best = max(counts, key=lambda shape: (shape[0], counts[shape]))
    first = next(run for run, shape in zip(phase.runs, shapes, strict=True) if shape == best)
    all_timed = best[0] == len(_device_ops(trace, first))
    kept, partial = list[OpRun](), list[OpRun]()
    for run, shape in zip(phase.runs, shapes, strict=True):
        # If even the best lack times, each may lack those of other ops, and one is kept.
        (kept if shape == best and (all_timed or not kept) else partial).append(run)
    if partial:
        message = f"{len(partial):,} of {len(shapes):,} runs of {phase.name} lack ops or times"
        trace.warnings.append(ResultWarning("partial_runs", message, _PARTIAL))
    phase.runs = kept
    return partial


def _take_samples(trace: Trace, phase: TracePhase) -> None:
    runs = phase.runs[:: math.ceil(len(phase.runs) / MAX_SAMPLES)]
    if len(runs) < len(phase.runs):
        message = f"{phase.name} uses {len(runs):,} of its {len(phase.runs):,} runs as samples, evenly spaced"
        trace.warnings.append(ResultWarning("sampled_runs", message, "Read the range's totals for them all."))
    phase.samples_us = [_device_us(trace, run) for run in runs]
    ranked = sorted(range(len(runs)), key=phase.samples_us.__getitem__)
    phase.middle = [runs[number] for number in ranked[(len(runs) - 1) // 2 : len(runs) // 2 + 1]]
