"""What became of a compiled or captured step, as warnings."""

from collections.abc import Iterator

from kprof.kinds.llm.facts import Deployment
from kprof.records.warning import ResultWarning


def deployment_warnings(found: Deployment) -> Iterator[ResultWarning]:
    if found.recompiles:
        yield ResultWarning(
            code="recompiled",
            message=f"torch.compile compiled again while decode was sampled (recompiles: {found.recompiles})",
            next_step="Some samples may hold compile time. `env: {TORCH_LOGS: recompiles}` logs the cause.",
        )
    if not found.same_tokens:
        yield ResultWarning(
            code="token_differs",
            message=f"the next token is not that of the eager step: {logits_text(found)}",
            next_step="Rounding can flip a near tie. If `dtype: float32` differs too, do not ship this mode.",
        )


def logits_text(found: Deployment) -> str:
    if found.logit_difference is None:
        return "some logits are not finite"
    return f"logits differ by at most {found.logit_difference:.2g}"
