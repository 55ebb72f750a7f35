"""What became of a compiled, captured or quantised step, as warnings."""

from collections.abc import Iterator

from kprof.kinds.llm.facts import Deployment, NextToken
from kprof.records.warning import ResultWarning


def deployment_warnings(found: Deployment) -> Iterator[ResultWarning]:
    if found.recompiles:
        yield ResultWarning(
            code="recompiled",
            message=f"torch.compile compiled again while decode was sampled (recompiles: {found.recompiles})",
            next_step="Samples may hold compile time. Set `env: {TORCH_LOGS: recompiles}` to log why.",
        )
    if not found.same_tokens:
        yield ResultWarning(
            code="token_differs",
            message=f"the next token is not that of the eager step: {logits_text(found)}",
            next_step="Rounding can flip a near tie. Put `mode` under `variants:` to compare many tokens.",
        )


def quantisation_warnings(found: NextToken) -> Iterator[ResultWarning]:
    if not found.same_tokens:
        yield ResultWarning(
            code="token_differs",
            message=f"the next token is not that of the unquantised eager step: {logits_text(found)}",
            next_step="One token is no measure of quality. Put `quantize` under `variants:` for more.",
        )


def token_text(found: NextToken) -> str:
    return f"{'the same' if found.same_tokens else 'another'} next token; {logits_text(found)}"


def logits_text(found: NextToken) -> str:
    if found.logit_difference is None:
        return "some logits are not finite"
    return f"logits differ by at most {found.logit_difference:.2g}"
