"""Finds the weights of experts whose operator takes none, in the views that its kernels' wrapper makes."""

from dataclasses import replace
from functools import lru_cache

from kprof.traces.intervals import Intervals
from kprof.traces.operators import Operator, Tensor

EXPERTS, VIEW = "vllm::moe_forward", "aten::view"


def add_viewed_weights(operators: Intervals[Operator]) -> None:
    """Where the views fit, each call of `EXPERTS` gets the arguments of an operator of fused experts."""
    if not any(operator.name == EXPERTS for operator in operators.values):
        return
    calls: list[tuple[int, float, list[Tensor]]] = []  # At most the one that is open.
    for index, (start_us, end_us, operator) in zip(operators.order(), operators, strict=True):
        if calls and (start_us >= calls[0][1] or operator.name == EXPERTS):
            _settle(operators, *calls.pop())
        if operator.name == EXPERTS:
            calls.append((index, end_us, []))
        elif calls and operator.name == VIEW:
            calls[0][2].extend(operator.tensors[:1])
    if calls:
        _settle(operators, *calls.pop())


def _settle(operators: Intervals[Operator], index: int, _: float, viewed: list[Tensor]) -> None:
    operators.values[index] = _with_weights(operators.values[index], tuple(dict.fromkeys(viewed)))


@lru_cache(1000)
def _with_weights(call: Operator, viewed: tuple[Tensor, ...]) -> Operator:
    """The call has the tokens and the router's scores. Triton's `matmul_ogs` views weights as E x K x N.

    A rank that holds only some experts has fewer than the scores, and its share of the rows is not known.
    """
    if [len(t.shape) for t in call.tensors[:2]] != [2, 2] or not all(t.elements > 0 for t in call.tensors):
        return call
    x, scores = call.tensors[:2]
    (tokens, hidden), experts = x.shape, scores.shape[1]
    stacks = [t for t in viewed if len(t.shape) == 3 and t.elements > 0]
    weights = [t for t in stacks if t.shape[0] == experts]
    if len(weights) != 2 or weights[1].shape[2] != hidden or hidden % weights[0].shape[1]:
        return call
    up, down = weights
    inner = down.shape[1] * hidden // up.shape[1]
    # Between the two matmuls there is a row for each choice of each token.
    rows = {t.shape[1] for t in stacks if t.shape[::2] == (1, inner) and t.shape[1] > tokens}
    if len(rows) != 1 or up.shape[2] not in (inner, 2 * inner):
        return call
    top_k, rest = divmod(rows.pop(), tokens)
    if rest or top_k > experts:
        return call
    up, down = (t._replace(shape=(experts, t.shape[2], t.shape[1])) for t in weights)
    return replace(call, arguments=(x, up, down, scores._replace(shape=(tokens, top_k))))
