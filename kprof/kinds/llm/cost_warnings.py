"""Says where a language model's counts of bytes and FLOPs fall short."""

from collections.abc import Iterator, Sequence

from rich.filesize import decimal

from kprof.kinds.llm.costs import Costs
from kprof.kinds.llm.language_model import LanguageModel
from kprof.kinds.llm.module_tree import Block
from kprof.kinds.llm.weight_types import commonest
from kprof.records.warning import ResultWarning

_NEGLIGIBLE = 0.01


def cost_warnings(
    model: LanguageModel, blocks: Sequence[Block], costs: Costs, finite: bool
) -> Iterator[ResultWarning]:
    if not finite:
        wider = {"float16": "bfloat16", "bfloat16": "float32"}.get(commonest(costs.dtypes) or "")
        yield ResultWarning(
            code="not_finite",
            message="the model's output is not finite, so its routing is not that of real text",
            next_step=f"Set `dtype: {wider}`."
            if wider
            else "Check the checkpoint for weights that are not finite.",
        )
    if not model.counts_flops:
        yield ResultWarning(
            code="no_flops",
            message="FLOPs and parameters are not counted: the weights are packed by a quantiser",
            next_step="Times and bytes hold. Run `kprof estimate` on the unquantised model for its counts.",
        )
    if costs.unrouted:
        yield ResultWarning(
            code="unrouted",
            message="this implementation runs every expert, chosen or not, so all of them count as read",
            next_step="A serving engine reads only the chosen ones. Try another `backend` to time that.",
        )
    unfound = (
        f"the caches of {len(costs.cacheless)} attention layers were not found" if costs.cacheless else None
    )
    if reason := model.layout.uncounted() or unfound:
        yield ResultWarning(
            code="uncounted",
            message=f"the bytes and FLOPs of attending to the cache are not all counted: {reason}",
            next_step="Read the share of the ceiling as a lower bound. Lower `context` to narrow the gap.",
        )
    experts = {w.identity for block in blocks if block.kind == "experts" for w in block.node.all_weights()}
    weights = model.tree.all_weights()
    unseen = sum(w.size_bytes for w in weights if w.identity not in costs.used and w.identity not in experts)
    headless = not any(block.kind == "head" and count for block, count in costs.bytes.items())
    if headless or unseen > _NEGLIGIBLE * sum(weight.size_bytes for weight in weights):
        what = "the output head" if headless else f"{decimal(unseen)} of weights"
        yield ResultWarning(
            code="uncounted",
            message=f"no module call accounts for {what}, which the bytes and FLOPs therefore leave out",
            next_step="Ignore this if one step of text does not use them, as with a vision encoder. "
            "Otherwise read the share of the ceiling as a lower bound.",
        )
