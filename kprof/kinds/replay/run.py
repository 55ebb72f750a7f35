"""Times a program eagerly and as a replay, interleaved, and checks that the two agree."""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from kprof.errors import KprofError, type_and_message
from kprof.kinds.replay.facts import ReplayFacts
from kprof.kinds.replay.program import Program, ProgramPhase, ReplayPhase, all_finite, compare_outputs
from kprof.kinds.replay.settings import ReplaySettings
from kprof.measure.breakdown import adds_up, coverage_warnings, with_remainder
from kprof.measure.device import Device
from kprof.measure.sampler import Budget, sample, wall_timer
from kprof.records.result import Measurement
from kprof.records.timing import Timing
from kprof.records.warning import ResultWarning, has_warning
from kprof.traces.summary import EAGER, REPLAY


@dataclass(frozen=True)
class LoadedProgram:
    """What a runner's `load` gives."""

    program: Program
    device: Device
    warnings: list[ResultWarning] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # Those that are known before it runs.

    def measure(self, settings: ReplaySettings) -> Measurement:
        found = measure(self.program, settings, self.device)
        found.warnings += self.warnings
        found.facts = found.facts.model_copy(update=self.facts)
        return found


def capture_failure(error: Exception) -> str:
    traceback.print_exception(error)
    return type_and_message(error)


def measure(program: Program, settings: ReplaySettings, device: Device) -> Measurement[ReplayFacts]:
    facts = ReplayFacts(method=program.method, finite={})
    found: Measurement[ReplayFacts] = Measurement(facts=facts)
    with program.running():
        phases: list[ProgramPhase] = [program.eager(settings.signposts)] if settings.eager else []
        outputs = {EAGER: program.outputs(phases[0].step)} if phases else {}
        print(f"Capturing: {program.method}")
        replay: ReplayPhase | None = None
        try:
            captured = program.capture(settings.signposts)
            outputs[REPLAY] = program.outputs(captured.step)
            phases.append(replay := captured)
        except Exception as error:  # Each backend refuses in its own way, and so may the user's code.
            facts.failure = capture_failure(error)
            if not phases:
                raise KprofError(f"it cannot be captured, and `eager` is off: {facts.failure}") from None

        print(f"Timing {' and '.join(outputs)}")
        counts = {EAGER: settings.samples or settings.replays, REPLAY: settings.replays or settings.samples}
        budget = replace(Budget.of(settings), samples=max(counts[name] or 0 for name in outputs) or None)
        cases = [
            replace(c, rounds=counts[phase.step.name]) for phase in phases for c in (phase.step, *phase.cases)
        ]
        timings = sample(cases, wall_timer(device), budget, check=partial(_all_add_up, phases))
        for phase in phases:
            timing, breakdown = timings[phase.step.name], phase.breakdown(timings)
            spans = with_remainder(breakdown.spans, timing) if breakdown.spans else []
            timing.warnings += coverage_warnings(spans, timing, stages=True) if spans else []
            if phase is replay and settings.replays:  # There, that key sets the count.
                timing.warnings = [
                    replace(warning, next_step=warning.next_step.replace("`samples`", "`replays`"))
                    for warning in timing.warnings
                ]
            found.timings.append(timing)
            found.spans += spans
            found.ops += breakdown.ops
            found.timeline += breakdown.timeline

    found.dtype, facts.finite = program.dtype, {name: all_finite(arrays) for name, arrays in outputs.items()}
    facts.compiled = getattr(program, "compiled", None)
    if settings.eager:
        facts.eager_op_count = phases[0].op_count
    if replay:
        facts.capture_ms, facts.op_count = replay.capture_ms, replay.op_count
        facts.unlabelled = replay.unlabelled
    if len(outputs) == 2:
        facts.agreement = compare_outputs(outputs[EAGER], outputs[REPLAY])
    explained = has_warning(found.timings[0].warnings, "no_breakdown")
    if settings.eager and settings.signposts and not found.spans and not explained:
        message = "no breakdown: the callable ran no module that kprof can reach, and sent no signpost"
        next_step = "Return the module itself, not scripted or compiled, or add `kprof.signpost`."
        if facts.compiled:
            message = "no breakdown: it runs `torch.compile`, and timing its parts would break the graph"
            next_step = "Add a job that returns it uncompiled, or set `signposts: false`."
        found.warnings.append(ResultWarning("no_breakdown", message, next_step))
    if not all(facts.finite.values()):
        next_step = "Check the inputs, or try a wider `dtype`: such values can change the time too."
        found.warnings.append(ResultWarning("not_finite", "the output is not finite", next_step))
    return found


def _all_add_up(phases: Sequence[ProgramPhase], timings: Mapping[str, Timing]) -> bool:
    sampled = ((phase.breakdown(timings).spans, timings[phase.step.name]) for phase in phases if phase.cases)
    return all(adds_up(parts, step, stages=True) for parts, step in sampled if parts)
