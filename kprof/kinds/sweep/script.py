"""A sweep of every Triton launch of a script: screened on a stand-in, and then tuned if the GPU is here."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from kprof.errors import Skip
from kprof.hardware.gpus import Target
from kprof.isolate import Died, TimedOut, Worker
from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.final import ranks
from kprof.kinds.sweep.limits import shared_limits
from kprof.kinds.sweep.settings import SCRIPT_SCREEN, SCRIPT_TUNER, SweepSettings
from kprof.plan.settings import DEFAULT_TIMEOUT_S
from kprof.plan.task import Task
from kprof.records.facts import first_few
from kprof.records.result import Measurement, Result
from kprof.records.stats import estimate
from kprof.records.timing import Timing
from kprof.records.warning import ResultWarning
from kprof.tuning.configs import ConfigRow, config_key, config_label
from kprof.tuning.context import SweepContext, task_context
from kprof.tuning.launches import Gap, Screened, ScriptLaunch, ScriptSpec, Tuned
from kprof.tuning.outcomes import NO_GPU, UNKNOWN_TRITON, full_compile_warning
from kprof.tuning.settings import MAX_COMPILERS

# Its compilers are forked, which a pool of threads does not survive.
_SCREENING_ENV = {"TRITON_INTERPRET": "0", "OMP_NUM_THREADS": "1", "TORCHDYNAMO_DISABLE": "1"}


def prune(task: Task[SweepSettings]) -> Measurement:
    return prune_script(task_context(task))


def execute(task: Task[SweepSettings]) -> Measurement:
    assert task.previous
    return execute_script(task_context(task), Result.read(task.previous))


def prune_script(context: SweepContext[SweepSettings], on_device: bool = False) -> Measurement:
    if context.must_ask_the_device() and not on_device:
        return Measurement()  # `execute_script` prunes instead.
    if (target := context.target()) is None:
        raise Skip(NO_GPU)
    limits, warnings = shared_limits(context.settings.shared_limit, target)
    changes = {"shared_bytes": limits[-1], "present": target.present and on_device}
    spec, stand_in = _spec(context), target.model_copy(update=changes)
    found = _screen(spec, stand_in, early=True)
    if found.mismatch or not found.early:
        warnings.append(full_compile_warning(found.mismatch or UNKNOWN_TRITON))
    if found.mismatch:
        found = _screen(spec, stand_in, early=False)
    print(
        f"Screened {found.fresh} of {found.configs} configs for {target.name}; "
        f"{found.configs - found.fresh} from an earlier run",
        file=sys.stderr,
    )
    facts = SweepFacts(
        kernel=str(spec.file),
        target=target,
        shape={},
        space={},
        default={},
        rows=[],
        valid_configs=found.configs,
        shared_limits=limits,
        screening="early" if found.early else "full",
        launches=found.launches,
        gaps=found.gaps,
    )
    return Measurement(facts=facts, warnings=warnings + found.warnings)


def execute_script(context: SweepContext[SweepSettings], pruned: Measurement) -> Measurement:
    if not isinstance(pruned.facts, SweepFacts):
        pruned = prune_script(context, on_device=True)
    assert isinstance(pruned.facts, SweepFacts)
    facts, warnings, timings = pruned.facts.model_copy(deep=True), list(pruned.warnings), []
    if facts.target.present and context.device:
        assert facts.launches is not None
        with Worker({"TRITON_INTERPRET": "0"}) as worker:
            arguments = _spec(context), facts.launches, context.device.id
            tuned, errors = worker.call(SCRIPT_TUNER, *arguments, timeout_s=DEFAULT_TIMEOUT_S)
        for number, each in enumerate(tuned, 1):
            timings += _add_times(facts.launches, each, number)
        if errors:  # The script goes on with each winner, so its own checks are checks of the winners.
            message = f"no winner was stored, as a wrong config may have caused this on the GPU: {errors[0]}"
            warnings.append(ResultWarning("script_ended", message, "Fix that error, and run it again."))
        else:
            warnings = [w for w in warnings if w.code not in ("not_computed", "winner_read")]
            # For a key that has no winner, `use_tuned` would take that of a nearby one.
            disputed = {(each.file, each.line) for each in tuned if each.dispute}
            kept = [each for each in tuned if (each.file, each.line) not in disputed]
            facts.winners = [each.winner for each in kept]
            warnings += _unchecked(kept)
        warnings += _disputes(tuned)
    return Measurement(facts=facts, timings=timings, warnings=warnings)


def _unchecked(stored: list[Tuned]) -> Iterator[ResultWarning]:
    if labels := [each.label for each in stored if not each.checked]:
        message = (
            f"the winner's outputs were not checked for {first_few(labels)}: "
            "only one config ran, or it changed none of its arguments"
        )
        next_step = "Add asserts on its results to the script: if one fails, no winner is stored."
        yield ResultWarning("unchecked_winners", message, next_step)


def _disputes(tuned: list[Tuned]) -> Iterator[ResultWarning]:
    """One for each kernel."""
    for each in {(each.file, each.line): each for each in reversed(tuned) if each.dispute}.values():
        message = (
            f"no winner was stored for {each.name}, as its configs disagree at {each.key}: {each.dispute}"
        )
        next_step = "Fix the config that is wrong, unless that output is meant to depend on the config."
        yield ResultWarning("configs_disagree", message, next_step)


def _spec(context: SweepContext[SweepSettings]) -> ScriptSpec:
    settings = context.settings
    cache = Path(os.environ.get("KPROF_CACHE") or platformdirs.user_cache_path("kprof")).absolute()
    workers = min(context.threads, MAX_COMPILERS)
    file, arguments = Path(str(settings.script)), tuple(settings.args)
    return ScriptSpec(file, arguments, settings.seed, workers, settings.timeout_seconds, cache / "screened")


def _screen(spec: ScriptSpec, target: Target, early: bool) -> Screened:
    try:
        with Worker(_SCREENING_ENV) as worker:
            found: Screened = worker.call(SCRIPT_SCREEN, spec, target, early, timeout_s=DEFAULT_TIMEOUT_S)
    except (Died, TimedOut) as error:
        return Screened([], [Gap(file=str(spec.file), reason=f"the script did not end: {error}")])
    return found


def _add_times(launches: list[ScriptLaunch], tuned: Tuned, number: int) -> list[Timing]:
    """A launch that the stand-in missed, or guessed wrongly, is added."""
    untimed = (each for each in launches if tuned.is_of(each) and not each.finalists())
    if (launch := next(untimed, None)) is None:
        launch = ScriptLaunch(name=tuned.name, file=tuned.file, line=tuned.line, key=tuned.key, called_at="")
        launches.append(launch)
    launch.guessed_at = None
    rows = {config_key(row.config): row for row in launch.rows}
    order, timings = ranks(dict(tuned.final_samples_ms)), []
    for key, median_ms in tuned.median_ms.items():
        if (row := rows.get(key)) is None:
            launch.rows.append(row := ConfigRow(config=json.loads(key), outcome="fits", screened=False))
        if median_ms is None:
            row.outcome, row.reason = "failed", row.reason or "Triton could not compile or load it on the GPU"
            continue
        row.outcome, row.evidence, row.reason, row.median_ms = "measured", "measured", None, median_ms
        if samples := tuned.final_samples_ms.get(key):
            row.final_ms, row.rank = estimate(samples).median, order[key]
            phase = f"{launch.label}: {config_label(row.config)}"
            timings.append(Timing(phase=phase, samples_ms=samples, group=f"launch {number}"))
    return timings
