"""Compares a variant with its base, in one pair of processes after another, until each phase is decided."""

import math
import random
import re
import statistics
import time
from dataclasses import dataclass, field
from typing import Literal, cast

from kprof.compare.agreement import agreement
from kprof.compare.attribution import attribute_pairs
from kprof.compare.ratio import Ratio
from kprof.compare.sequential import ASSUMED_SPREAD, PairRatio, sequential_ratio
from kprof.errors import KprofError, Skip
from kprof.measure.memory import free_memory_bytes
from kprof.measure.steps import ArrayOutputs, Outputs
from kprof.pipeline.pair import BASE, VARIANT, Pair, SideSamples
from kprof.pipeline.side import Opened
from kprof.plan.settings import Settings, Timed
from kprof.plan.task import Task, VariantTask
from kprof.plan.variants import DEFAULT_PAIRS, DEFAULT_SECONDS
from kprof.records.result import Measurement, Result
from kprof.records.timing import Span
from kprof.records.variants import OutputAgreement, PairSamples, VariantMeasurement, VariantPhase
from kprof.records.warning import ResultWarning

_TIMEOUT_SHARE = 0.7  # Of `timeout_seconds`. A comparison that ran into it would lose all its pairs.
_BEYOND_THE_BASE = 30  # Times the base's error against itself. From there on, an error is the variant's.
_OUT_OF_MEMORY = re.compile(
    r"memory ran out|out of memory|MemoryError|allocate memory|bad_alloc|memory (limit|free)|GB is free"
    r"|could not (load|make a cache)",
    re.IGNORECASE,
)


@dataclass
class _Phase:
    name: str
    ratios: list[PairRatio] = field(default_factory=list)
    samples: list[PairSamples] = field(default_factory=list)
    spans: list[tuple[list[Span], list[Span]]] = field(default_factory=list)


def compare(task: Task[Settings]) -> Measurement:
    assert task.variant
    base = Result.read(task.variant.base.output)
    if base.status == "skipped":
        raise Skip(f"its base is skipped: {base.reason}")
    phases = [timing.phase for timing in base.timings if timing.evidence == "measured"]
    if (awaited := task.variant.check.variant_phase) and awaited not in phases:
        raise KprofError(f"`variant_phase`: the job has no phase '{awaited}'. It has {', '.join(phases)}")
    together = _needed_bytes(task.variant, base) <= free_memory_bytes()
    return Measurement(variant=compare_sides(task.variant, phases, together))


def compare_sides(task: VariantTask, phases: list[str], together: bool = True) -> VariantMeasurement:
    started = time.monotonic()
    if together:
        try:
            return _Comparison(task, "rounds", started).run(phases)
        except KprofError as error:
            if not _OUT_OF_MEMORY.search(str(error)):
                raise
            print(f"With both in memory: {error}")
    print("Whole processes take turns")
    return _Comparison(task, "processes", started).run(phases)


def _needed_bytes(task: VariantTask, base: Result) -> float:
    """A guess: the variant needs what the base did, or more if its files are larger."""
    ours, theirs = (sum(sum(m.files.values()) for m in side.manifests) for side in (task.own, task.base))
    return 2 * (base.peak_rss_bytes or 0) + max(0, ours - theirs)


def _lost(name: str, base: Opened, variant: Opened) -> VariantPhase:
    if name in base.untimed:
        return VariantPhase(phase=name, verdict="missing", reason=f"in its base: {base.untimed[name][1]}")
    verdict, reason = variant.untimed.get(name, ("missing", "the variant does not time it"))
    return VariantPhase(phase=name, verdict=verdict, reason=reason)


class _Comparison:
    def __init__(self, task: VariantTask, alternation: Literal["rounds", "processes"], started: float):
        self._tasks = cast(tuple[Task[Timed], Task[Timed]], (task.base, task.own))
        self._module, self._check, self._started = task.steps_module, task.check, started
        self._found = VariantMeasurement(alternation=alternation, threshold=task.check.variant_threshold)
        self._assumed_spread = ASSUMED_SPREAD[alternation]
        self._phases: dict[str, _Phase] = {}
        self._lost: dict[str, VariantPhase] = {}
        self._interrupted, self._limit = False, "variant_seconds"
        self._tests = 0  # The phases that share the error rate.
        self._doubted: Outputs | None = None  # The base's, until a second process has given its own.

    def run(self, phases: list[str]) -> VariantMeasurement:
        settings, seconds = self._tasks[BASE].settings, self._check.variant_seconds
        order, pairs = random.Random(settings.seed), 0
        deadline_s = self._started + seconds if seconds else math.inf
        while True:
            pair_started, pairs = time.monotonic(), pairs + 1
            pair = Pair(
                self._tasks, self._module, phases, pairs == 1 or bool(self._doubted), deadline_s, order
            )
            in_rounds = self._found.alternation == "rounds"
            self._add(pair.in_rounds(self._changed) if in_rounds else pair.one_by_one())
            rows = [self._row(phase) for phase in self._phases.values()]
            print(f"Pair {pairs}:", ", ".join(f"{r.phase} {r.ratio:.3f} ({r.verdict})" for r in rows))
            awaited = [row for row in rows if self._check.variant_phase in (None, row.phase)]
            undecided = [row.phase for row in awaited if row.verdict == "inconclusive"]
            if pairs < settings.repeats or self._doubted:
                continue
            next_end_s = 2 * time.monotonic() - pair_started - self._started
            if not undecided or not self._has_time(next_end_s, pairs):
                break
            phases = undecided
        self._found.phases = [*rows, *self._lost.values()]
        self._found.samples = [samples for phase in self._phases.values() for samples in phase.samples]
        self._found.warnings += self._warnings(bool(undecided))
        return self._found

    def _has_time(self, end_s: float, pairs: int) -> bool:
        """For another pair, which would end then."""
        timeout_s, seconds = self._tasks[VARIANT].settings.job_timeout_s(), self._check.variant_seconds
        if self._tasks[VARIANT].settings.timeout_seconds and timeout_s and end_s > _TIMEOUT_SHARE * timeout_s:
            self._limit = "timeout_seconds"
            return False
        return end_s <= seconds if seconds else end_s <= DEFAULT_SECONDS or pairs < DEFAULT_PAIRS

    def _add(self, sides: list[SideSamples]) -> None:
        base, variant = sides
        names, in_rounds = [*base.opened.phases, *base.opened.untimed], self._found.alternation == "rounds"
        if not names:
            raise Skip("its base has no timed phase to compare")
        for _, reason in (*base.opened.untimed.values(), *variant.opened.untimed.values()):
            if in_rounds and _OUT_OF_MEMORY.search(reason):  # Alone, it may have the room.
                raise KprofError(reason)
        self._interrupted |= base.interrupted
        self._tests = self._tests or len(base.opened.phases)
        estimate = PairRatio.of_rounds if in_rounds else PairRatio.of_processes
        for name in names:
            if name not in base.times_ms or name not in variant.times_ms:
                self._lost[name] = _lost(name, base.opened, variant.opened)
                self._phases.pop(name, None)  # It must not keep the verdict of earlier pairs.
            elif name not in self._lost:
                phase, times = self._phases.setdefault(name, _Phase(name)), [s.times_ms[name] for s in sides]
                phase.ratios.append(estimate(*times))
                phase.samples.append(PairSamples(phase=name, base_ms=times[BASE], variant_ms=times[VARIANT]))
                phase.spans.append((base.spans.get(name, []), variant.spans.get(name, [])))
        self._found.warnings += [w for w in variant.opened.warnings if w not in self._found.warnings]
        if base.outputs and variant.outputs:
            self._check_outputs(base.outputs, variant.outputs)
        if wrong := [row.phase for row in self._lost.values() if row.verdict == "wrong"]:
            reason = f"{', '.join(wrong)} gave a wrong answer"
            self._found.agreement, self._doubted = OutputAgreement(agrees=False, reason=reason), None

    def _check_outputs(self, base: Outputs, variant: Outputs) -> None:
        """A user's code can differ from itself, so a second base must show how far it does."""
        tolerance = self._check.variant_tolerance
        if not self._doubted:
            self._found.agreement = found = agreement(base, variant, tolerance)
            self._doubted = base if found.agrees is False and isinstance(base, ArrayOutputs) else None
            return
        assert self._found.agreement
        own = agreement(self._doubted, base, tolerance)
        # Other shapes, or a NaN, have no error.
        own_error, error = (math.inf if a.error is None else a.error for a in (own, self._found.agreement))
        if own.agrees is False and error <= _BEYOND_THE_BASE * own_error:
            reason = "the base's own outputs differ from one process to the next: seed its weights and inputs"
            self._found.agreement = OutputAgreement(agrees=None, reason=reason)
        self._doubted = None

    def _ratio(self, ratios: list[PairRatio]) -> Ratio:
        return sequential_ratio(ratios, self._assumed_spread, self._tests or 1)

    def _beyond_threshold(self, ratio: Ratio) -> bool:
        return max(ratio.value, 1 / ratio.value) > 1 + self._check.variant_threshold

    def _changed(self, name: str, latest: PairRatio) -> bool:
        earlier = self._phases[name].ratios if name in self._phases else []
        return self._beyond_threshold(self._ratio([*earlier, latest]))

    def _row(self, phase: _Phase) -> VariantPhase:
        ratio = self._ratio(phase.ratios)
        base_ms = statistics.median(ms for samples in phase.samples for ms in samples.base_ms)
        spans = phase.spans if self._beyond_threshold(ratio) else []
        stages, reason = attribute_pairs(spans, base_ms, ratio.value)
        return VariantPhase(
            phase=phase.name,
            verdict=ratio.verdict(self._check.variant_threshold),
            ratio=ratio.value,
            ci_low=ratio.low,
            ci_high=ratio.high,
            base_ms=base_ms,
            variant_ms=statistics.median(ms for samples in phase.samples for ms in samples.variant_ms),
            pairs=len(phase.ratios),
            stages=stages,
            reason=reason,
        )

    def _warnings(self, undecided: bool) -> list[ResultWarning]:
        warnings = []
        if self._found.alternation == "processes":
            message = "base and variant do not fit in memory together, so whole processes took turns"
            next_step = "The interval is wider for it. Free memory, or compare them on a smaller model."
            warnings.append(ResultWarning("whole_processes", message, next_step))
        if self._interrupted:
            message = "both sides were often interrupted, so each turn's fastest run was compared"
            next_step = "A delay in only some runs is not seen that way. Measure again on an idle machine."
            warnings.append(ResultWarning("busy", message, next_step))
        if undecided:
            message = f"the time was up after {time.monotonic() - self._started:.0f} s, with no clear verdict"
            warnings.append(ResultWarning("undecided", message, f"Raise `{self._limit}` for a verdict."))
        return warnings
