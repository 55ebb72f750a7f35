"""Adds up the times of replayed ops by the labels that they took from eager."""

from collections.abc import Sequence

from kprof.kinds.replay.facts import REPLAY
from kprof.measure.breakdown import typical_ms
from kprof.measure.labels import Label
from kprof.records.timing import Span


def spans_by_label(labels: Sequence[Label], samples_ms: Sequence[Sequence[float]]) -> list[Span]:
    groups: dict[Label, list[Sequence[float]]] = {}
    for label, times in zip(labels, samples_ms, strict=True):
        groups.setdefault(label, []).append(times)
    sums = [[sum(run) for run in zip(*times, strict=True)] for times in groups.values()]
    return [
        Span(phase=REPLAY, stage=label.stage, layer_kind=label.kind, self_ms=self_ms, samples_ms=times)
        for label, times, self_ms in zip(groups, sums, typical_ms(sums), strict=True)
    ]
