"""What `weights: random` means on every backend.

Drawing billions of numbers takes minutes on a CPU, and most generators want a float32 copy to draw into. So
each matrix is pieced together, in its final type, from random offsets into one small pool. Vectors, such as a
norm's scale, get the values that the model's own class gives them.
"""

import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

from kprof.kinds.llm.settings import LlmSettings
from kprof.models.quantisation import Quantisation
from kprof.records.dtypes import FLOAT_TYPES
from kprof.records.warning import ResultWarning

STANDARD_DEVIATION = 0.02
_PIECE = 2**20


def pool_size(shapes: Sequence[Sequence[int]]) -> int:
    return 2 * max((max(min(math.prod(shape), _PIECE), shape[-1]) for shape in shapes), default=1)


def pieces(shape: Sequence[int], pool: int, offsets: random.Random) -> Iterator[slice]:
    """The slices of the pool that fill a matrix, one after another. Each is whole rows."""
    total, step = math.prod(shape), max(1, _PIECE // max(1, shape[-1])) * max(1, shape[-1])
    for done in range(0, total, step):
        length = min(step, total - done)
        start = offsets.randrange(pool - length + 1)
        yield slice(start, start + length)


def random_dtype(config: dict[str, Any], settings: LlmSettings) -> str:
    if settings.dtype != "auto":
        return settings.dtype
    stated = (
        part.get(key)
        for part in (config, config.get("text_config") or {})
        for key in ("dtype", "torch_dtype")
    )
    return next((name for name in stated if name in FLOAT_TYPES), "float32")


def random_rows(settings: LlmSettings, vocab_size: int | None) -> list[list[int]]:
    """There is no tokenizer, and random weights would make nothing of real text."""
    draw = random.Random(settings.seed)
    return [draw.choices(range(vocab_size or 256), k=settings.context + 1) for _ in range(settings.batch)]


def random_warnings(quantisation: Quantisation | None, routed: bool) -> Iterator[ResultWarning]:
    yield ResultWarning(
        code="random_weights",
        message="the weights and tokens are random, so "
        + ("routing is not real" if routed else "no output is real"),
        next_step="The bytes of one token are right, but a batch or a prompt may reach other experts. "
        "Remove `weights` to time the checkpoint's routing."
        if routed
        else "Times and bytes hold, as it has no routing. Remove `weights` if you need its output.",
    )
    if quantisation and quantisation.method != "mlx":
        yield ResultWarning(
            code="unquantised",
            message=f"the checkpoint is packed by {quantisation.method}, and the random weights are not",
            next_step="Remove `weights` to time the packed checkpoint.",
        )
