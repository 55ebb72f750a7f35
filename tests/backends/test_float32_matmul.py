import numpy as np
import pytest

from kprof.backends.float32_matmul import best_accelerator


@pytest.mark.gpu
def test_the_best_accelerator_multiplies_each_part_by_its_own_weights():
    random = np.random.default_rng(0)
    inputs, first, second = (random.standard_normal((rows, 64), np.float32) for rows in (5, 32, 32))
    got = best_accelerator().linear(inputs, [(slice(2), first), (slice(2, 5), second)])()
    np.testing.assert_allclose(got, np.concatenate([inputs[:2] @ first.T, inputs[2:] @ second.T]), atol=1e-4)
