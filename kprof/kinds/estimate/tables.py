"""An estimate as tables, for the terminal and the page alike."""

from collections.abc import Iterator

from kprof.estimates.deployment import USABLE_MEMORY
from kprof.estimates.parts import CORRECTION, GAPS, HOST
from kprof.kinds.estimate.facts import PARTS, Estimated, EstimateFacts, Step
from kprof.report.formatting import UNKNOWN, count, duration, number, size
from kprof.report.parts import Table

SCOPE = "Every figure is modelled. Queueing, and time to first token under load, are not estimated."
_STEPS_NOTE = "A prefill is of the whole batch. About 8 in 10 real steps should lie between low and high."
_MIN_SHARE = 0.05  # Of some step, for a part to have a column of its own.
_UNBOUND = (GAPS, HOST, CORRECTION)


def memory_table(facts: EstimateFacts) -> Table:
    rows = [
        _point(each, step)
        | {
            "Weights": size(each.weight_bytes),
            "Cache": size(step.cache_bytes),
            "Each GPU": size(step.gpu_bytes),
            "Usable": size(each.usable_bytes),
            "Fits": "yes" if step.fits else "no",
            "Max batch": count(step.max_batch),
            "Max context": count(step.max_context),
        }
        for each in facts.estimated
        for step in each.steps
        if step.phase == "decode"
    ]
    note = (
        f"Weights and cache may take {USABLE_MEMORY:.0%} of a GPU. Each maximum keeps the row's other size."
    )
    return Table.of("Memory", rows, note)


def steps_table(facts: EstimateFacts) -> Table:
    rows = [
        _point(each, step)
        | {
            "Phase": step.phase,
            "Time": duration(step.ms),
            "Low": duration(step.low_ms),
            "High": duration(step.high_ms),
            "Tokens/s/user": number(1e3 / step.ms) if step.phase == "decode" else UNKNOWN,
            "Tokens/s/GPU": number(step.tokens_per_s / each.tensor_parallel),
        }
        for each, step in _fitting(facts)
    ]
    unseen = dict.fromkeys(reason for _, step in _fitting(facts) for reason in step.without_data)
    wider = f" Ranges are wider where there is no data: {', '.join(unseen)}." if unseen else ""
    return Table.of("What a good engine takes", rows, f"{_STEPS_NOTE}{wider}")


def parts_table(facts: EstimateFacts) -> Table:
    steps = list(_fitting(facts))
    large = {n for _, step in steps for n, ms in step.parts_ms.items() if abs(ms) >= _MIN_SHARE * step.ms}
    shown = [name for name in PARTS if name in large]
    columns, rows = ["Target", "Context", "Batch", "Phase"], []
    for name in shown:
        columns += [name] if name in _UNBOUND else [name, "Bound"]
    for each, step in steps:
        parts = [cell for name in shown for cell in _part(step, name)]
        rest = sum(ms for name, ms in step.parts_ms.items() if name not in large)
        rows.append([*_point(each, step).values(), step.phase, *parts, number(rest)])
    return Table("By op class, in ms, with what bounds each", [*columns, "rest"], rows)


def notes(facts: EstimateFacts) -> list[str]:
    several = len(facts.estimated) > 1
    return [f"{each.label}: {note}" if several else note for each in facts.estimated for note in each.notes]


def _fitting(facts: EstimateFacts) -> Iterator[tuple[Estimated, Step]]:
    return ((each, step) for each in facts.estimated for step in each.steps if step.fits)


def _point(each: Estimated, step: Step) -> dict[str, str]:
    return {"Target": each.label_in(step.phase), "Context": count(step.context), "Batch": count(step.batch)}


def _part(step: Step, name: str) -> list[str]:
    ms = number(step.parts_ms[name]) if name in step.parts_ms else UNKNOWN
    return [ms] if name in _UNBOUND else [ms, step.bounds.get(name, UNKNOWN)]
