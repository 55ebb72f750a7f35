"""What became of a compiled, captured or quantised step, as warnings."""

from collections.abc import Iterator

from kprof.kinds.llm.facts import Deployment, NextToken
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


def quantisation_warnings(found: NextToken) -> Iterator[ResultWarning]:
    if not found.same_tokens:
        yield ResultWarning(
            code="token_differs",
            message=f"the next token is not that of the unquantised eager step: {logits_text(found)}",
            next_step="The times hold. One token is no measure of quality: evaluate it before you ship it.",
        )


def token_text(found: NextToken) -> str:
    return f"{'the same' if found.same_tokens else 'another'} next token; {logits_text(found)}"


def logits_text(found: NextToken) -> str:
    if found.logit_difference is None:
        return "some logits are not finite"
    return f"logits differ by at most {found.logit_difference:.2g}"
