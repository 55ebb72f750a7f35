"""The limits on shared memory that a sweep asks about."""

from collections.abc import Sequence

from kprof.hardware.gpus import Target
from kprof.records.warning import ResultWarning


def shared_limits(wanted: Sequence[int], target: Target) -> tuple[list[int], list[ResultWarning]]:
    most = target.shared_bytes
    if most is None:
        return [], []
    limits = sorted({min(limit, most) for limit in wanted} or {most})
    if all(limit <= most for limit in wanted):
        return limits, []
    message = (
        f"`shared_limit` {max(wanted)} is more than a block can have on {target.name}, so {most} was used"
    )
    next_step = "To ask about a GPU with more, write its limits under `target`."
    return limits, [ResultWarning(code="shared_limit", message=message, next_step=next_step)]
