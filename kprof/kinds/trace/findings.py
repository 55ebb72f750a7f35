"""What a trace shows, in sentences: where the time goes, what could be saved, idle time and ranks."""

from collections.abc import Callable, Iterator, Sequence

from kprof.kinds.trace.tables import runs_at, share
from kprof.report.formatting import microseconds, plural
from kprof.report.parts import Finding
from kprof.traces.kernel_names import short_name
from kprof.traces.summary import LOW_CORE_SHARE, REPLAY, STEP_PHASES, PhaseSummary, Total, TraceSummary

Anchor = Callable[[str], str]
_MIN_SHARE = 0.02  # Of the phase's time, for a finding.
_MANY_COPIES = 0.25  # Of the time of kernels and copies.
_STALL_US = 100_000


def findings(facts: TraceSummary, anchor: Anchor = str) -> Iterator[Finding]:
    """The most important first."""
    main = facts.main_phase
    origin = "Synthetic trace, run on no device" if facts.synthetic else "Imported trace"
    if not main.device_us:
        yield Finding(f"{origin}: none of its {facts.device_ops:,} ops has a time.", anchor("phases"))
        return
    yield _lead(facts, main, origin, anchor)
    if facts.busy_us and facts.copy_us > _MANY_COPIES * (facts.copy_us + (facts.device_us or 0)):
        yield Finding(
            f"Over the whole range, copies take {microseconds(facts.copy_us)} beside "
            f"{microseconds(facts.device_us)} of kernels. The most is {facts.copies[0].name}.",
            anchor("copies"),
            "Keep tensors on the device, or set `start` past the loading.",
        )
    idle, saving = list(_idle(facts, main, main.device_us, anchor)), list(_saving(facts, main, anchor))
    mostly_idle = (main.idle_us or main.gap_us or 0) > sum(total.saving_us or 0 for total in main.by_class)
    yield from _ranks(facts, anchor) if len(facts.ranks) > 1 else ()
    yield from idle + saving if mostly_idle else saving + idle
    yield from _ranks(facts, anchor) if len(facts.ranks) == 1 else ()
    if main.low_core_us and main.low_core_us >= _MIN_SHARE * main.device_us:
        yield Finding(
            f"{share(main.low_core_us, main.device_us)} of the device time is in ops that use under "
            f"{LOW_CORE_SHARE:.0%} of {facts.cores} cores: {_largest(main.low_core)}.",
            anchor("op-names"),
            "Shard their inputs, or give them a larger core grid.",
        )
    if main.conversion_us >= _MIN_SHARE * main.device_us:
        yield Finding(
            f"Layout conversions take {share(main.conversion_us, main.device_us)} of the device time, in "
            f"{_largest(main.conversions)}.",
            anchor("op-names"),
            "Keep tensors in one layout from op to op.",
        )
    if facts.host:
        yield Finding(
            f"{facts.host_ops:,} ops ran on the host, for {microseconds(facts.host_us)}.",
            anchor("host"),
            "Move those that are inside the model to the device.",
        )


def _lead(facts: TraceSummary, main: PhaseSummary, origin: str, anchor: Anchor) -> Finding:
    ops = plural(main.device_ops, "op")
    if main.timed_ops < main.device_ops:
        ops = f"the {main.timed_ops:,} of its {ops} that have a time"
    time = "time on the host" if facts.host_only else "device time"
    name = {"mixed": "a step of prefill with decode", "step": "a step"}.get(main.phase, main.phase)
    text = f"{origin}: {name} takes {microseconds(main.device_us)} of {time} in {ops}"
    if main.runs > 1 and main.phase in STEP_PHASES:
        text += f" (a typical one of {plural(main.runs, 'step')})"
    kind, op = main.by_kind[0], main.by_op[0]
    text += (
        ";"
        if kind.name == "other"
        else f"; {kind.name} is the largest layer kind at {share(kind.time_us, main.device_us)}, and"
    )
    if not main.by_class or main.by_class[0].name == "other":
        text += f" {short_name(op.name)} is the largest op at {share(op.time_us, main.device_us)}."
        return Finding(text, anchor("op-names"))
    text += (
        f" {main.by_class[0].name} is the largest class at {share(main.by_class[0].time_us, main.device_us)}."
    )
    return Finding(text, anchor("classes"))


def _saving(facts: TraceSummary, main: PhaseSummary, anchor: Anchor) -> Iterator[Finding]:
    shape = main.by_shape[0] if main.by_shape else None
    if (
        facts.roof
        and shape
        and shape.roof_share
        and (shape.saving_us or 0) >= _MIN_SHARE * (main.device_us or 0)
    ):
        operation, _, sizes = shape.name.partition(", ")
        whole = "step" if main.phase in STEP_PHASES else "time"
        yield Finding(
            f"The {operation}{f' ({sizes})' * bool(sizes)} is {share(shape.time_us, main.device_us)} "
            f"of the {whole}, at {runs_at(shape)}. At the {facts.roof.title}'s "
            f"data sheet it would take {microseconds(shape.saving_us)} less (modelled).",
            anchor("shapes"),
            "No kernel reaches the data sheet, so read that as an upper limit.",
        )


def _ranks(facts: TraceSummary, anchor: Anchor) -> Iterator[Finding]:
    """Ranks with missing times would look fast."""
    if facts.coverage < 1 or (facts.launch_coverage or 1) < 0.99:
        return
    sentences, exposed = [], max(facts.ranks, key=lambda rank: rank.exposed_us)
    whole_us = exposed.compute_us + exposed.exposed_us
    if slowest := next((rank for rank in facts.ranks if rank.name == facts.slowest_rank), None):
        least_us = min(rank.compute_us for rank in facts.ranks)
        if slowest.compute_us > (1 + _MIN_SHARE) * least_us:
            sentences.append(
                f"The slowest of {len(facts.ranks)} ranks is {slowest.name}, with "
                f"{microseconds(slowest.compute_us)} of compute; the least is {microseconds(least_us)}."
            )
        if wait_us := max(rank.wait_us or 0 for rank in facts.ranks):
            sentences.append(
                f"In collectives a rank waits up to {microseconds(wait_us)}, and {slowest.name} least."
            )
    if exposed.exposed_us >= _MIN_SHARE * whole_us > 0:
        sentences.append(
            f"Communication that no compute hides takes {microseconds(exposed.exposed_us)} on "
            f"{exposed.name}, {share(exposed.exposed_us, whole_us)} of its kernels' time."
        )
    if sentences:
        yield Finding(" ".join(sentences), anchor("ranks"))


def _idle(facts: TraceSummary, main: PhaseSummary, device_us: float, anchor: Anchor) -> Iterator[Finding]:
    """Where kernels or times are missing, the gaps may hold work."""
    idle_us = main.gap_us if main.idle_us is None else main.idle_us
    whole = facts.source_format == "tenstorrent" or min(facts.coverage, facts.launch_coverage or 1) >= 0.99
    if not whole or not main.gaps or not idle_us or idle_us < _MIN_SHARE * device_us:
        return
    longest = main.gaps[0]
    text = (
        f"The device also waits {microseconds(idle_us)} between ops; the longest gap, "
        f"{microseconds(longest.gap_us)}, is before op {longest.position:,}, {short_name(longest.op)}."
    )
    eager = next((phase for phase in facts.phases if phase.phase == main.labels_from), None)
    if eager and eager.gap_us is not None:
        text += f" In {eager.phase} it waits {microseconds(eager.gap_us)}."
    if main.phase.startswith(REPLAY) or facts.replays:
        next_step = "Fewer, larger ops leave fewer gaps."
    elif longest.gap_us > _STALL_US:
        next_step = "A gap this long is often compilation: set `start` past the warm-up."
    else:
        next_step = "A captured replay removes the host's part of them. The profiler itself slows the host."
    yield Finding(text, anchor("idle" if facts.idle else "gaps"), next_step)


def _largest(totals: Sequence[Total]) -> str:
    named = [f"{short_name(total.name)} ({microseconds(total.time_us)})" for total in totals[:3]]
    return ", ".join(named) + (" and others" if len(totals) > 3 else "")
