"""Runs the configs that pruning left: timed if the target is present, and otherwise a few are checked."""

import contextlib
from collections.abc import Iterable, Sequence

from kprof.kernels.registry import KERNELS
from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.final import DEFAULT, FASTER, FINALISTS, not_slower, run_final
from kprof.kinds.sweep.prune import prune, refuse_if_all_failed
from kprof.kinds.sweep.related import nearest_sweeps, prior_of, sweep_label
from kprof.kinds.sweep.runners import Runners, on_idle_gpus
from kprof.kinds.sweep.settings import SweepSettings
from kprof.kinds.sweep.shipped import shipped_files
from kprof.kinds.sweep.trials import Trials
from kprof.records.result import Measurement
from kprof.records.timing import Timing
from kprof.records.warning import ResultWarning
from kprof.tuning.attempt import is_transient
from kprof.tuning.configs import ConfigRow, KernelConfig
from kprof.tuning.context import ANY_TARGET, SweepContext


def execute(
    context: SweepContext[SweepSettings], pruned: Measurement, earlier: Iterable[SweepFacts] = ()
) -> Measurement:
    """A search starts from the nearest of the `earlier` sweeps."""
    if not isinstance(pruned.facts, SweepFacts) or _shortages(pruned.facts):
        pruned = prune(context, on_device=True)
    assert isinstance(pruned.facts, SweepFacts)
    facts = pruned.facts.model_copy(deep=True)
    timings, warnings = (
        _time(context, facts, earlier) if facts.target.present else ([], verify(context, facts))
    )
    warnings = list(dict.fromkeys([*pruned.warnings, *warnings, *_shortages(facts)]))
    return Measurement(dtype=pruned.dtype, timings=timings, warnings=warnings, facts=facts)


def _time(
    context: SweepContext[SweepSettings], facts: SweepFacts, earlier: Iterable[SweepFacts]
) -> tuple[list[Timing], list[ResultWarning]]:
    compiled_for = facts.target if facts.target.architecture else ANY_TARGET
    settings = context.settings
    related = (
        nearest_sweeps(facts, earlier) if settings.budget and settings.budget < facts.valid_configs else []
    )
    facts.prior = [sweep_label(each) for each in related]
    if facts.target.architecture and context.device:
        facts.shipped = list(shipped_files(facts, context.device))
    with context.benchmark() as benchmark:
        # A core is left to each process that launches, and nothing else runs during the final.
        with (
            on_idle_gpus(context, benchmark) as runners,
            context.compilers(compiled_for, context.threads - runners.size) as compilers,
        ):
            trials = Trials(facts, compilers, runners)
            trials.run(settings.budget, settings.seed, prior_of(related))
        refuse_if_all_failed([row for row in facts.rows if row.outcome != "rejected"], compilers, benchmark)
        # GPUs of one model differ by a few percent, which can keep the best config out of the first five.
        timings, warnings = run_final(facts, benchmark, FINALISTS * min(runners.size, 2))
        if facts.target.architecture and facts.finalists() and facts.kernel not in KERNELS:
            outrun = not_slower(facts, timings).get(DEFAULT) == FASTER
            facts.winners = benchmark.ask("winners", facts.default if outrun else facts.finalists()[0].config)
    facts.checked = "on the device, at the shape that was timed"
    return timings, trials.warnings + warnings


def verify(context: SweepContext[SweepSettings], facts: SweepFacts) -> list[ResultWarning]:
    """Compiles the shortlist in full, and checks it in the interpreter."""
    chosen = _shortlist(facts.rows, facts.default, context.settings.shortlist)
    if not chosen:
        return []
    with (
        context.compilers(facts.target, context.threads - 1) as compilers,
        context.interpreter(facts.target) as interpreter,
        contextlib.closing(Runners(interpreter)) as runners,
    ):
        first = compilers.submit("compile", chosen[0])  # While the interpreter starts.
        sizes = interpreter.ask("check_shape")
        first.result()
        trials = Trials(facts, compilers, runners)
        trials.run_each(chosen, "Checked")
    if any(row.outcome in ("verified", "wrong") for row in facts.rows):
        facts.checked = f"in Triton's interpreter, at {sizes}"
        if any((found := interpreter.stored("interpret", config)) and found.widened for config in chosen):
            facts.checked += ", with bfloat16 widened to float32, as it interprets bfloat16 wrongly"
    return trials.warnings


def _shortlist(rows: Sequence[ConfigRow], default: KernelConfig, size: int) -> list[KernelConfig]:
    """The default if it fits, and others spread evenly from the least shared memory to the most."""
    fitting = sorted((row for row in rows if row.outcome == "fits"), key=lambda row: row.shared_bytes or 0)
    first = [row.config for row in fitting if row.config == default]
    others = [row.config for row in fitting if row.config != default]
    count = min(size - len(first), len(others))
    return first + [others[(2 * place + 1) * len(others) // (2 * count)] for place in range(count)]


def _shortages(facts: SweepFacts) -> list[ResultWarning]:
    reasons = [row.reason for row in facts.rows if row.outcome == "failed" and is_transient(row.reason)]
    if not reasons:
        return []
    message = f"{len(reasons)} of the configs failed because the machine ran out of a resource: {reasons[0]}"
    next_step = "Free it, and `kprof run --remeasure` tries them again."
    return [ResultWarning(code="shortage", message=message, next_step=next_step)]
