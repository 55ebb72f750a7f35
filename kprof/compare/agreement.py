"""Whether a variant's outputs match the base's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kprof.measure.steps import ArrayOutputs, Outputs, TokenOutputs
from kprof.records.variants import OutputAgreement

# The share of top tokens that may change. Rounding alone swaps a few, where two tokens are nearly tied.
# On SmolLM2-135M, bfloat16 changes 2% with a divergence of 0.001, and int8 4% with 0.003.
TOKEN_TOLERANCE = 0.10
_KL_PER_TOLERANCE = 0.5  # So 0.05 nats, which is about 5% of perplexity.
_ONE_POSITION = 10  # One position's divergence may be this many times the limit on the mean.
_RULED_OUT = -1e4  # In place of a logit of -inf.


def agreement(base: Outputs, variant: Outputs, tolerance: float | None = None) -> OutputAgreement:
    found = _of_outputs(base, variant, tolerance)
    if found.agrees and isinstance(base, ArrayOutputs) and isinstance(variant, ArrayOutputs):
        for name in (name for name, code in variant.not_run.items() if base.not_run.get(name) != code):
            return OutputAgreement(agrees=None, reason=f"{name} may have changed, and did not run")
    return found


def _of_outputs(base: Outputs, variant: Outputs, tolerance: float | None) -> OutputAgreement:
    if base.inputs != variant.inputs:
        if isinstance(variant, ArrayOutputs) and variant.verified:
            reason = "its inputs differ from the base's, so it was checked against its own reference alone"
            return OutputAgreement(agrees=True, reason=reason)
        return OutputAgreement(agrees=None, reason="its inputs differ from the base's")
    if isinstance(base, TokenOutputs) and isinstance(variant, TokenOutputs):
        return _of_tokens(base, variant, TOKEN_TOLERANCE if tolerance is None else tolerance)
    assert isinstance(base, ArrayOutputs)
    assert isinstance(variant, ArrayOutputs)
    return _of_arrays(
        base, variant, max(base.tolerance, variant.tolerance) if tolerance is None else tolerance
    )


def _of_arrays(base: ArrayOutputs, variant: ArrayOutputs, tolerance: float) -> OutputAgreement:
    names = [name for name in base.arrays if name in variant.arrays]
    expected, found = ([a for name in names for a in side.arrays[name]] for side in (base, variant))
    if [array.shape for array in expected] != [array.shape for array in found]:
        return OutputAgreement(agrees=False, reason="its outputs have other shapes than the base's")
    errors = []
    for want, got in zip(expected, found, strict=True):
        finite = np.isfinite(want) & np.isfinite(got)
        if not np.array_equal(want[~finite], got[~finite], equal_nan=True):
            return OutputAgreement(agrees=False, reason="some values are finite in only one of the two")
        if finite.any():
            errors.append(_error(want[finite], got[finite]))
    if not errors:
        return OutputAgreement(agrees=None, reason="the two have no finite output in common")
    error = max(errors)
    return OutputAgreement(agrees=error <= tolerance, reason=variant.remark, error=error, tolerance=tolerance)


def _error(want: NDArray[Any], got: NDArray[Any]) -> float:
    """The 2-norm misses one wrong value among many, and the largest value can hide all others: so both."""
    if want.dtype.kind in "biu" and got.dtype.kind in "biu":
        return float(np.mean(want != got))  # Indices and masks have no scale.
    wide = np.result_type(want, got, np.float64)
    want, got = want.astype(wide), got.astype(wide)
    if not want.any():
        return float(got.any())
    scale = np.abs(want).max()
    difference = np.abs(got / scale - want / scale)
    error = max(difference.max(), np.linalg.norm(difference) / np.linalg.norm(want / scale))
    return float(np.nan_to_num(error))


def _of_tokens(base: TokenOutputs, variant: TokenOutputs, tolerance: float) -> OutputAgreement:
    if not _usable(base):
        return OutputAgreement(agrees=None, reason="the base's own logits are not finite")
    if not _usable(variant):
        return OutputAgreement(agrees=False, reason="its logits are not finite")
    rows = list(zip(base.logits, variant.logits, strict=True))
    same = sum(bool(want.argmax() == got.argmax()) for want, got in rows)
    divergence = sum(_kl_divergence(want, got) for want, got in rows) / len(rows)
    error, kl_limit, faults = 1 - same / len(rows), _KL_PER_TOLERANCE * tolerance, []
    if error > tolerance:
        faults.append(f"more than {tolerance:.0%} of the top tokens changed")
    elif divergence > kl_limit:
        faults.append(f"the KL divergence is above {kl_limit:g}")
    for key in (key for key in base.steps if key in variant.steps):
        if (own := _kl_divergence(base.steps[key], variant.steps[key])) > _ONE_POSITION * kl_limit:
            faults.append(f"the timed {key[0]} step has a KL divergence of {own:.2g}")
    return OutputAgreement(
        agrees=not faults,
        reason=faults[0] if faults else variant.remark,
        error=error,
        tolerance=tolerance,
        positions=len(rows),
        same_top_tokens=same,
        kl_divergence=divergence,
    )


def _usable(outputs: TokenOutputs) -> bool:
    """A model may rule tokens out with -inf. The maximum of a row with a NaN is NaN."""
    return all(np.isfinite(rows.max(axis=-1)).all() for rows in (outputs.logits, *outputs.steps.values()))


def _kl_divergence(want: NDArray[Any], got: NDArray[Any]) -> float:
    """Over the tokens that both have: one file may pad the vocabulary, and the other not."""
    log_p, log_q = (_log_softmax(logits[: min(len(want), len(got))]) for logits in (want, got))
    return max(0.0, float(np.sum(np.exp(log_p) * (log_p - log_q))))


def _log_softmax(logits: NDArray[Any]) -> NDArray[Any]:
    shifted = np.maximum(logits.astype(np.float64) - logits.max(), _RULED_OUT)
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))
