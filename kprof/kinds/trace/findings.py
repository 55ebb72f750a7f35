"""What an imported trace shows, in sentences: where the time goes, gaps, low core use and conversions."""

from collections.abc import Iterator, Sequence

from kprof.kinds.trace.facts import TraceFacts
from kprof.records.run import JobView
from kprof.records.timing import OTHER
from kprof.report.formatting import UNKNOWN, microseconds, percent
from kprof.report.parts import Finding
from kprof.traces.summary import LOW_CORE_SHARE, REPLAY, PhaseSummary, Total

_LEAST_SHARE = 0.02  # Of the phase's time, for a finding.
_STALL_US = 100_000


def share(part: float | None, whole: float | None) -> str:
    return percent(part / whole) if part is not None and whole else UNKNOWN


def short_name(op: str) -> str:
    return op.removesuffix("DeviceOperation") or op


def findings(job: JobView[TraceFacts], facts: TraceFacts) -> Iterator[Finding]:
    main = facts.main_phase
    origin = "Synthetic trace, run on no device" if facts.synthetic else "Imported trace"
    if not main.device_us:
        yield Finding(f"{origin}: none of its {facts.device_ops:,} ops has a time.", job.anchor("phases"))
        return
    yield _lead(job, facts, main, origin)
    yield from _gaps(job, facts, main, main.device_us)
    if main.low_core_us and main.low_core_us >= _LEAST_SHARE * main.device_us:
        yield Finding(
            f"{share(main.low_core_us, main.device_us)} of the device time is in ops that use under "
            f"{LOW_CORE_SHARE:.0%} of {facts.cores} cores: {_largest(main.low_core)}.",
            job.anchor("op-names"),
            "Shard their inputs, or give them a larger core grid.",
        )
    if main.conversion_us >= _LEAST_SHARE * main.device_us:
        yield Finding(
            f"Layout conversions take {share(main.conversion_us, main.device_us)} of the device time, in "
            f"{_largest(main.conversions)}.",
            job.anchor("op-names"),
            "Keep tensors in one layout from op to op.",
        )
    if facts.host:
        yield Finding(
            f"{facts.host_ops:,} ops ran on the host, for {microseconds(facts.host_us)}.",
            job.anchor("host"),
            "Move those that are inside the model to the device.",
        )


def _lead(job: JobView[TraceFacts], facts: TraceFacts, main: PhaseSummary, origin: str) -> Finding:
    ops = f"{main.device_ops:,} ops"
    if main.timed_ops < main.device_ops:
        ops = f"the {main.timed_ops:,} of its {ops} that have a time"
    text = f"{origin}: {main.phase} takes {microseconds(main.device_us)} of device time in {ops}"
    kind, op = main.by_kind[0], main.by_op[0]
    if kind.name != OTHER:
        text += f"; {kind.name} is the largest layer kind at {share(kind.time_us, main.device_us)}, and"
    else:
        text += ";"
    text += f" {short_name(op.name)} is the largest op at {share(op.time_us, main.device_us)}."
    if facts.device_ops > main.device_ops:
        text += f" The whole range has {microseconds(facts.device_us)} in {facts.device_ops:,} ops."
    return Finding(text, job.anchor("ops" if kind.name == OTHER else "layer-kind"))


def _gaps(
    job: JobView[TraceFacts], facts: TraceFacts, main: PhaseSummary, device_us: float
) -> Iterator[Finding]:
    if not main.gaps or not main.gap_us or main.gap_us < _LEAST_SHARE * device_us:
        return
    longest = main.gaps[0]
    text = (
        f"The device also waits {microseconds(main.gap_us)} between ops; the longest gap, "
        f"{microseconds(longest.gap_us)}, is before op {longest.position:,}, {short_name(longest.op)}."
    )
    eager = next((phase for phase in facts.phases if phase.phase == main.labels_from), None)
    if eager and eager.gap_us is not None:
        text += f" In {eager.phase} it waits {microseconds(eager.gap_us)}."
    if main.phase.startswith(REPLAY):
        next_step = "Fewer, larger ops leave fewer gaps."
    elif longest.gap_us > _STALL_US:
        next_step = "A gap this long is often compilation: set `start` past the warm-up."
    else:
        next_step = "A captured replay removes the host's part of them."
    yield Finding(text, job.anchor("gaps"), next_step)


def _largest(totals: Sequence[Total]) -> str:
    named = [f"{short_name(total.name)} ({microseconds(total.time_us)})" for total in totals[:3]]
    return ", ".join(named) + (" and others" if len(totals) > 3 else "")
