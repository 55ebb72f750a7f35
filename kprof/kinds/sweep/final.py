"""Times the fastest configs again, interleaved, and ranks them. The least of many timings is too low."""

from collections.abc import Sequence

from kprof.errors import KprofError
from kprof.kinds.sweep.facts import SweepFacts
from kprof.measure.sampler import DEFAULT_SECONDS
from kprof.records.stats import estimate, paired_ratio
from kprof.records.timing import Timing
from kprof.records.warning import ResultWarning
from kprof.tuning.attempt import Attempt, WrongInFinal
from kprof.tuning.configs import BEST, REFERENCE, ConfigRow, KernelConfig, clearly_slower, config_label
from kprof.tuning.outcomes import after_running
from kprof.tuning.pool import CALL_ERRORS, WorkerPool

FINALISTS = 5
DEFAULT = "the default config"
FASTER = "faster than"
_SECONDS_EACH = 60  # On top of the time limit for one config.


def run_final(
    facts: SweepFacts, benchmark: WorkerPool, count: int = FINALISTS
) -> tuple[list[Timing], list[ResultWarning]]:
    """Updates `facts` in place."""
    while finalists := _finalists(facts, count):
        try:
            extra_s = DEFAULT_SECONDS + _SECONDS_EACH * len(finalists)
            timings, warnings = benchmark.ask("final", finalists, extra_s=extra_s)
        except WrongInFinal as error:
            config, fault = error.args
            wrong = Attempt(status="wrong", reason=f"right at first, but in the final {fault}")
            benchmark.journal.put("time", config, wrong)
            _drop_failed(facts, {config_label(config): wrong})
        except CALL_ERRORS as error:
            # Each alone once more, for one that only sometimes goes wrong.
            again = {config_label(config): benchmark.attempt_anew("time", config) for config in finalists}
            if not _drop_failed(facts, again):
                raise KprofError(
                    f"the finalists could not be timed together ({error}). "
                    "Every config's own time is stored: the next run repeats only this"
                ) from None
        else:
            _rank(facts, timings)
            return timings, warnings
    return [], []


def ranks(samples_ms: dict[str, Sequence[float]]) -> dict[str, int]:
    """Each shares the rank of the fastest one that it is not clearly slower than, round by round."""
    ordered = sorted(samples_ms, key=lambda name: estimate(samples_ms[name]).median)
    found: dict[str, int] = {}
    fastest = ordered[0]
    for place, name in enumerate(ordered, 1):
        if clearly_slower(paired_ratio(samples_ms[name], samples_ms[fastest])):
            fastest = name
        found[name] = found.get(fastest, place)
    return found


def not_slower(facts: SweepFacts, timings: Sequence[Timing]) -> dict[str, str]:
    """How the default config and each alternative stand to the winner, where they are not slower."""
    samples = {timing.phase: timing.samples_ms for timing in timings}
    best = samples[_phase(facts.finalists()[0])]
    not_alternatives = {REFERENCE, BEST, *map(_phase, facts.rows_and_default())}
    found = {f"'{name}'": own for name, own in samples.items() if name not in not_alternatives}
    found = {name: own for name, own in found.items() if not clearly_slower(paired_ratio(own, best))}
    if facts.default_row and facts.default_row.rank == 1:
        found = {DEFAULT: samples[_phase(facts.default_row)], **found}
    return {
        name: FASTER if clearly_slower(paired_ratio(best, own)) else "as fast as"
        for name, own in found.items()
    }


def _finalists(facts: SweepFacts, count: int) -> list[KernelConfig]:
    """The fastest binaries, the fastest under each smaller limit, and the rivals."""
    timed = sorted(
        (row for row in facts.rows if row.median_ms and not row.same_as), key=lambda r: r.median_ms or 0
    )
    chosen = timed[:count]
    for limit in facts.shared_limits[:-1]:
        chosen += [row for row in timed if row.under(limit).median_ms][:1]
    chosen += [row for row in facts.rivals() if chosen and row.median_ms]
    return list({_phase(row): row.same_as or row.config for row in chosen}.values())


def _phase(row: ConfigRow) -> str:
    return config_label(row.same_as or row.config)


def _drop_failed(facts: SweepFacts, again: dict[str, Attempt]) -> bool:
    """Takes away the time of each config that failed its new attempt, and of those with its binary."""
    faulty = {phase: attempt for phase, attempt in again.items() if attempt.status != "ok"}
    for row in (row for row in facts.rows_and_default() if _phase(row) in faulty):
        failed = after_running(row, faulty[_phase(row)])
        row.outcome, row.reason, row.median_ms = failed.outcome, failed.reason, None
        row.evidence, row.same_as = "compiled" if row.screened else None, None
    return bool(faulty)


def _rank(facts: SweepFacts, timings: list[Timing]) -> None:
    samples = {timing.phase: timing.samples_ms for timing in timings}
    finalists = [row for row in facts.rows_and_default() if row.median_ms and _phase(row) in samples]
    order = ranks({_phase(row): samples[_phase(row)] for row in facts.rows if row in finalists})
    # A default from outside the space gets the rank that it has among them, and moves none of theirs.
    order = ranks({_phase(row): samples[_phase(row)] for row in finalists}) | order
    default = samples.get(_phase(facts.default_row)) if facts.default_row else None
    for row in finalists:
        own = samples[_phase(row)]
        row.final_ms, row.rank = estimate(own).median, order.get(_phase(row))
        row.speedup = paired_ratio(default, own).median if default else None
    for timing in timings:
        timing.flops, timing.bytes = facts.flops, facts.bytes
