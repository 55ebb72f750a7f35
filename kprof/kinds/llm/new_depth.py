"""Times decode at cache depths that are new to the process, which samples at one depth never reach.

cuDNN's attention builds a plan for each key length that it has not seen. With a cache that grows, a
generation pays for that at every token until each length has come up once.
"""

import statistics

from kprof.kinds.llm.facts import NewDepth
from kprof.kinds.llm.loading import LoadedModel
from kprof.measure.sampler import wall_timer

_DEPTHS = 8


def time_new_depths(loaded: LoadedModel, context: int) -> NewDepth | None:
    """Decodes on from the saved cache, twice. None if the model has no positions left for that."""
    model, timer, limit = loaded.model, wall_timer(loaded.device), loaded.architecture.max_context
    depths = min(_DEPTHS, limit - context - 1) if limit and limit > context else _DEPTHS
    if not depths:
        return None

    def one_pass() -> float:
        model.restore_cache()
        model.decode()  # At the depth that was sampled.
        return statistics.median(timer(model.decode) for _ in range(depths))

    return NewDepth(depths=depths, new_ms=one_pass(), seen_ms=one_pass())
