"""A trace's estimates as tables and sentences, for the terminal and the page alike."""

import re
from collections.abc import Callable, Iterator, Sequence

from kprof.hardware.sheets import SHEETS
from kprof.report.beside import beside_table, slowest_class
from kprof.report.formatting import duration, percent
from kprof.report.parts import Finding, Table
from kprof.traces.estimates import PhaseEstimate, Projection

_PROJECTED = (
    "Both are modelled. Projected keeps each shape as far from a good kernel as it was. "
    "Ops without shapes, communication and idle time are left out."
)


def estimate_tables(
    estimates: Sequence[PhaseEstimate], anchor: Callable[[str], str] = str
) -> Iterator[Table]:
    for each in estimates:
        if each.classes:
            covered = percent(sum(one.measured_ms or 0 for one in each.classes) / each.device_ms)
            note = f"Of the ops that have shapes: {covered} of the device time."
            yield beside_table(
                f"Beside good kernels, in {each.phase}",
                each.classes,
                note,
                anchor(f"good-{_word(each.phase)}"),
            )
        yield from projection_tables(each, anchor)


def projection_tables(each: PhaseEstimate, anchor: Callable[[str], str] = str) -> Iterator[Table]:
    for target, classes in each.targets.items():
        rows = [
            [one.name, *map(duration, (one.measured_ms, one.projected_ms, one.estimate_ms))]
            for one in (*classes, _together(classes))
        ]
        columns = ("Op class", "Took", "Projected", "Good kernels")
        title = f"On the {_title(target)}, in {each.phase}"
        yield Table(title, columns, rows, _PROJECTED, anchor(f"{target}-{_word(each.phase)}"))


def estimate_findings(
    estimates: Sequence[PhaseEstimate], anchor: Callable[[str], str] = str
) -> Iterator[Finding]:
    for each in estimates[:1]:
        if slowest := slowest_class(each.classes, each.device_ms):
            yield Finding(
                f"By the model of this GPU, in {each.phase} {slowest}.", anchor(f"good-{_word(each.phase)}")
            )
        for target, classes in each.targets.items():
            whole = _together(classes)
            projected = f"{duration(whole.projected_ms)}, or " if whole.projected_ms else ""
            yield Finding(
                f"The ops with shapes take {duration(whole.measured_ms)}, "
                f"{percent(whole.measured_ms / each.device_ms)} of {each.phase}. On the "
                f"{_title(target)} they are modelled to take {projected}"
                f"{duration(whole.estimate_ms)} with good kernels.",
                anchor(f"{target}-{_word(each.phase)}"),
            )


def _together(classes: Sequence[Projection]) -> Projection:
    return Projection(
        "together",
        sum(one.measured_ms for one in classes),
        sum(one.projected_ms or 0 for one in classes) or None,
        sum(one.estimate_ms for one in classes),
    )


def _title(target: str) -> str:
    return SHEETS[target].title if target in SHEETS else target


def _word(phase: str) -> str:
    return re.sub(r"\W+", "-", phase)
