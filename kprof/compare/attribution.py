"""Which stages account for the change in a step's time."""

import re
import statistics
from collections.abc import Iterator, Mapping, Sequence

from kprof.compare.comparison import PartChange
from kprof.measure.breakdown import TOLERANCE, coverage
from kprof.records.timing import OTHER, REMAINDER, Span
from kprof.records.verdict import StageChange

Key = tuple[str, str]  # Stage and layer kind.
MAX_STAGES = 5
_MIN_SHARE = 0.10
_MIN_PART_CHANGE = 0.01  # Of the old step.
Parts = Mapping[str, Mapping[str, float]]
_COMMON_SHARE = 0.5  # Of either step, that must be in stages which both have.
# `layers.3`, and the counted runs of one stage: `eval3`. Further down, `norm1` and `norm2` are two stages.
_NUMBER = re.compile(r"(?<=\.)\d+(?=\.|$)|^([^.\d]+)\d+(?=\.|$)")


def attribute(old: Sequence[Span], new: Sequence[Span], old_ms: float, ratio: float) -> list[StageChange]:
    """The stage that accounts for most of the change comes first.

    It goes by shares of the step: a slow process is slow in every stage, which leaves those as they are.
    """
    before, after = _shares(old), _shares(new)
    if not before or not after or ratio == 1:
        return []

    def change(name: Key, members: Sequence[Key]) -> StageChange:
        was, now = (sum(shares.get(key, 0) for key in members) for shares in (before, after))
        return StageChange(
            stage=name[0],
            layer_kind=name[1],
            old_ms=was * old_ms,
            new_ms=now * ratio * old_ms,
            share=(now * ratio - was) / (ratio - 1),
        )

    groups: dict[Key, list[Key]] = {}
    for stage, kind in before | after:
        groups.setdefault((_NUMBER.sub(lambda m: f"{m[1] or ''}*", stage), kind), []).append((stage, kind))
    changes = []
    for name, members in groups.items():
        whole, each = change(name, members), [change(key, [key]) for key in members]
        largest = max(abs(one.share) for one in each)
        changes += each if len(each) == 1 or largest > 2 / 3 * abs(whole.share) else [whole]
    first, *others = sorted(changes, key=lambda one: -one.share)
    large = sorted((one for one in others if abs(one.share) >= _MIN_SHARE), key=lambda one: -abs(one.share))
    return [first, *large[: MAX_STAGES - 1]]


def attribute_pairs(
    pairs: Sequence[tuple[Sequence[Span], Sequence[Span]]], old_ms: float, ratio: float
) -> tuple[list[StageChange], str | None]:
    """From the breakdowns of pairs of processes, with a reason to doubt them.

    Other work lands in the remainder, so pairs that do not add up count only if none does.
    """
    pairs = [pair for pair in pairs if all(pair)]
    sound = [pair for pair in pairs if abs(_worst_coverage(pair) - 1) <= TOLERANCE]
    old, new = ([span for pair in sound or pairs for span in pair[n]] for n in (0, 1))
    stages = attribute_across_backends(old, new, old_ms, ratio)
    if sound or not stages:
        return stages, None
    share = _worst_coverage((old, new))
    return stages, f"the stages add up to {share:.0%} of one side's step, so they are approximate"


def _worst_coverage(sides: Sequence[Sequence[Span]]) -> float:
    return max((coverage(spans, stages=True) for spans in sides), key=lambda share: abs(share - 1))


def attribute_across_backends(
    old: Sequence[Span], new: Sequence[Span], old_ms: float, ratio: float
) -> list[StageChange]:
    """Two backends or modes may name their stages differently. Then it goes by layer kind, or not at all."""
    by_kind = [[span.model_copy(update={"stage": span.layer_kind}) for span in side] for side in (old, new)]
    for sides, unnamed in (((old, new), REMAINDER), (by_kind, OTHER)):
        before, after = map(_shares, sides)
        common = [key for key in before if key in after and key[0] != unnamed]
        if max(sum(shares[key] for key in common) for shares in (before, after)) >= _COMMON_SHARE:
            return attribute(sides[0], sides[1], old_ms, ratio)
    return []


def changed_parts(old: Parts, new: Parts, old_ms: float) -> Iterator[PartChange]:
    """For each way to split the step that both runs have, the parts whose time changed most."""
    for part, before in old.items():
        after = new.get(part, {})
        changes_ms = {name: abs(after.get(name, 0) - before.get(name, 0)) for name in (*before, *after)}
        for name in sorted(changes_ms, key=lambda name: -changes_ms[name])[:MAX_STAGES]:
            if before and after and changes_ms[name] >= _MIN_PART_CHANGE * old_ms:
                yield PartChange(part=part, name=name, old_ms=before.get(name), new_ms=after.get(name))


def _shares(spans: Sequence[Span]) -> dict[Key, float]:
    """Each stage's share of the step, as the mean over processes. They add up to 1."""
    times = [span.process_ms or [span.self_ms] for span in spans]
    totals = [sum(process) for process in zip(*times, strict=False)]
    shares: dict[Key, float] = {}
    if totals and min(totals) > 0:
        for span, own in zip(spans, times, strict=True):
            share = statistics.fmean(ms / total for ms, total in zip(own, totals, strict=False))
            shares[span.stage, span.layer_kind] = shares.get((span.stage, span.layer_kind), 0) + share
    return shares
