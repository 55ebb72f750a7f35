"""Runs the configs that survived pruning: timed if the target is present, and otherwise only checked."""

from kprof.hardware.gpus import TARGETS
from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.final import hold_final
from kprof.kinds.sweep.prune import prune, refuse_if_all_failed
from kprof.kinds.sweep.shortlist import verify
from kprof.kinds.sweep.trials import Trials
from kprof.records.result import Measurement
from kprof.records.warning import ResultWarning
from kprof.tuning.attempt import is_transient
from kprof.tuning.context import Workshop


def execute(shop: Workshop, pruned: Measurement) -> Measurement:
    if not isinstance(pruned.facts, SweepFacts) or _shortages(pruned.facts):
        pruned = prune(shop, on_device=True)
    assert isinstance(pruned.facts, SweepFacts)
    facts = pruned.facts.model_copy(deep=True)
    done = Measurement(dtype=pruned.dtype, warnings=list(pruned.warnings), facts=facts)
    if not facts.target.present:
        done.warnings += verify(shop, facts) + _shortages(facts)
        return done
    compiled_for = facts.target if facts.target.architecture else TARGETS["sm_80"]
    with shop.bench() as bench:
        # One core is left to the process that launches, and none compiles during the final.
        with shop.compilers(compiled_for, shop.threads - 1) as compilers:
            trials = Trials(facts, compilers, bench)
            trials.run(shop.settings.budget, shop.settings.seed)
        refuse_if_all_failed([row for row in facts.rows if row.outcome != "rejected"], compilers, bench)
        done.timings, warnings = hold_final(facts, bench)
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
