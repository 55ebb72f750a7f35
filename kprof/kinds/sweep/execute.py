"""Runs the configs that survived pruning: timed if the target is present, and otherwise only checked."""

from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.final import run_final
from kprof.kinds.sweep.prune import prune, refuse_if_all_failed
from kprof.kinds.sweep.settings import SweepSettings
from kprof.kinds.sweep.shortlist import verify
from kprof.kinds.sweep.trials import Trials
from kprof.records.result import Measurement
from kprof.records.warning import ResultWarning
from kprof.tuning.attempt import is_transient
from kprof.tuning.context import ANY_TARGET, SweepContext


def execute(context: SweepContext[SweepSettings], pruned: Measurement) -> Measurement:
    if not isinstance(pruned.facts, SweepFacts) or _shortages(pruned.facts):
        pruned = prune(context, on_device=True)
    assert isinstance(pruned.facts, SweepFacts)
    facts = pruned.facts.model_copy(deep=True)
    done = Measurement(dtype=pruned.dtype, warnings=list(pruned.warnings), facts=facts)
    if not facts.target.present:
        done.warnings += verify(context, facts) + _shortages(facts)
        return done
    compiled_for = facts.target if facts.target.architecture else ANY_TARGET
    with context.benchmark() as benchmark:
        # One core is left to the process that launches, and none compiles during the final.
        with context.compilers(compiled_for, context.threads - 1) as compilers:
            trials = Trials(facts, compilers, benchmark)
            trials.run(context.settings.budget, context.settings.seed)
        refuse_if_all_failed([row for row in facts.rows if row.outcome != "rejected"], compilers, benchmark)
        done.timings, warnings = run_final(facts, benchmark)
    facts.checked = "on the device, at the shape that was timed"
    done.warnings += [warning for warning in trials.grid_warnings if warning not in done.warnings]
    done.warnings += trials.warnings + warnings + _shortages(facts)
    return done


def _shortages(facts: SweepFacts) -> list[ResultWarning]:
    reasons = [row.reason for row in facts.rows if row.outcome == "failed" and is_transient(row.reason)]
    if not reasons:
        return []
    message = f"{len(reasons)} of the configs failed because the machine was short of something: {reasons[0]}"
    next_step = "That is not held against them. Free it, and `kprof run --remeasure` tries them again."
    return [ResultWarning(code="shortage", message=message, next_step=next_step)]
