"""Runs the configs that survived pruning: timed if the target is present, and otherwise only checked."""

from kprof.plan.targets import TARGETS
from kprof.records.result import Measurement
from kprof.sweep.final import hold_final
from kprof.sweep.prune import refuse_if_all_failed
from kprof.sweep.shortlist import verify
from kprof.sweep.trials import Trials
from kprof.sweep.workshop import Workshop


def execute(shop: Workshop, pruned: Measurement) -> Measurement:
    assert pruned.sweep
    facts = pruned.sweep.model_copy(deep=True)
    done = Measurement(dtype=pruned.dtype, notices=list(pruned.notices), sweep=facts)
    if not facts.target.present:
        done.notices += verify(shop, facts)
        return done
    compiled_for = facts.target if facts.target.architecture else TARGETS["sm_80"]
    with shop.bench() as bench:
        # One core is left to the process that launches, and none compiles during the final.
        with shop.compilers(compiled_for, shop.threads - 1) as compilers:
            trials = Trials(facts, compilers, bench)
            trials.run(shop.settings.budget, shop.settings.seed)
        refuse_if_all_failed([row for row in facts.rows if row.outcome != "rejected"], compilers, bench)
        done.timings, notices = hold_final(facts, bench)
    facts.checked = "on the device, at the shape that was timed"
    done.notices += trials.notices + notices
    return done
