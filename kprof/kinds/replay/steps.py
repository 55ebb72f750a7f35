"""What a variant of a module or a denoiser is compared by: its eager run, its replay, and their outputs."""

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from kprof.kinds.replay.program import Arrays, ProgramPhase
from kprof.kinds.replay.run import LoadedProgram, capture_failure
from kprof.kinds.replay.settings import SIZES, ReplaySettings
from kprof.measure.breakdown import with_remainder
from kprof.measure.sampler import Budget, Timer, sample, wall_timer
from kprof.measure.steps import ArrayOutputs, Step, Steps, tolerance_of
from kprof.plan.task import Task
from kprof.records.timing import Span
from kprof.records.verdict import Verdict
from kprof.traces.summary import EAGER, REPLAY

_SAMPLES_ALONE = 20


def imports(settings: ReplaySettings) -> list[str]:
    return [settings.task_specs()[-1].runner.partition(":")[0]]


@contextlib.contextmanager
def steps(task: Task[ReplaySettings], phases: Sequence[str]) -> Iterator[Steps]:
    settings = task.settings
    loaded: LoadedProgram = importlib.import_module(imports(settings)[0]).load(task)
    program, timer = loaded.program, wall_timer(loaded.device)
    found: dict[str, ProgramPhase] = {}
    untimed: dict[str, tuple[Verdict, str]] = {}

    def outputs() -> ArrayOutputs:
        arrays: dict[str, Arrays] = {name: program.outputs(phase.step) for name, phase in found.items()}
        inputs = settings.model_dump(include={*SIZES, "seed"})
        return ArrayOutputs(arrays, inputs, tolerance_of([program.dtype, settings.dtype]))

    with program.running():
        if settings.eager:  # Also for a replay, whose ops take their labels from it.
            found[EAGER] = program.eager(settings.signposts)
        if REPLAY in phases:
            try:
                found[REPLAY] = program.capture(settings.signposts)
            except Exception as error:
                untimed[REPLAY] = "missing", f"it could not be captured: {capture_failure(error)}"
        wanted = {name: phase for name, phase in found.items() if name in phases}
        timed = {name: Step(p.step, timer, partial(_spans, p, timer)) for name, p in wanted.items()}
        yield Steps(timed, outputs, untimed)


def _spans(phase: ProgramPhase, timer: Timer, budget: Budget) -> list[Span]:
    if not phase.cases:  # The step would be sampled alone, for a remainder at most.
        budget = replace(budget, samples=_SAMPLES_ALONE)
    timings = sample([phase.step, *phase.cases], timer, budget)
    parts = phase.breakdown(timings).spans
    return with_remainder(parts, timings[phase.step.name]) if parts else []
