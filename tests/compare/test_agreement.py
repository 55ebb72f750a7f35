import numpy as np
import pytest

from kprof.compare.agreement import agreement
from kprof.measure.steps import ArrayOutputs, TokenOutputs

VALUES = np.random.default_rng(0).standard_normal(10_000)
LOGITS = 3 * np.random.default_rng(1).standard_normal((100, 50))


def arrays(base, variant, **options):
    return agreement(ArrayOutputs({"a": [base]}), ArrayOutputs({"a": [variant]}), **options)


def tokens(logits, step=LOGITS[0], inputs=None):
    base = TokenOutputs(LOGITS, {("decode", 8): LOGITS[0]})
    return agreement(base, TokenOutputs(logits, {("decode", 8): step}, inputs))


def with_first(values, first):
    return np.concatenate([[first], values[1:]])


@pytest.mark.parametrize(
    ("base", "variant", "agrees"),
    [
        (VALUES, VALUES.astype(np.float32), True),
        (VALUES, VALUES * 1.01, False),
        (VALUES, with_first(VALUES, VALUES[0] + 0.05), False),
        (with_first(VALUES, 100), with_first(VALUES + 0.01, 100), False),
        (VALUES, VALUES[:-1], False),
        (VALUES, with_first(VALUES, np.nan), False),
        (with_first(VALUES, -np.inf), with_first(VALUES, -np.inf), True),
        (VALUES * np.nan, VALUES * np.nan, None),
        (VALUES * 0, VALUES, False),
        (np.arange(10**6, 10**6 + 9), np.arange(10**6 + 1, 10**6 + 10), False),
        (VALUES > 0, VALUES > 0, True),
    ],
)
def test_arrays(base, variant, agrees):
    assert arrays(base, variant).agrees is agrees


def test_the_error_is_relative_and_its_limit_can_be_set():
    found = arrays(VALUES, VALUES * 1.01, tolerance=0.02)
    assert (found.agrees, found.error) == (True, pytest.approx(0.01))


def test_the_divergence_is_from_the_base_and_ignores_a_shift_and_padding():
    padded = np.pad(LOGITS + 7, ((0, 0), (0, 3)), constant_values=-np.inf)
    assert tokens(padded).kl_divergence == pytest.approx(0, abs=1e-12)
    p, q = (np.exp(each) / np.exp(each).sum(1, keepdims=True) for each in (LOGITS, LOGITS / 2))
    flatter = tokens(LOGITS / 2)
    assert flatter.kl_divergence == pytest.approx((p * np.log(p / q)).sum(1).mean())
    assert (flatter.same_top_tokens, flatter.agrees) == (100, False)


def test_changed_top_tokens_disagree_however_flat_the_logits_are():
    flat = LOGITS / 1000
    found = agreement(TokenOutputs(flat, {}), TokenOutputs(np.concatenate([-flat[:11], flat[11:]]), {}))
    assert (found.agrees, found.same_top_tokens, found.kl_divergence < 1e-4) == (False, 89, True)


def test_a_timed_step_must_be_right_too_and_other_tokens_cannot_be_compared():
    assert "the timed decode step" in tokens(LOGITS, step=LOGITS[1]).reason
    assert tokens(LOGITS, step=LOGITS[0] * np.nan).agrees is False
    assert tokens(LOGITS, inputs=[1, 2]).agrees is None
