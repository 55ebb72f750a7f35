"""The GPU branch on a real GPU: `pytest -m gpu`. Needs neither Snakemake nor a network."""

import pytest

from kprof.kernels.registry import ALL_KERNELS
from tests.kinds.kernel.jobs import compared, outcomes, reasons

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("kernel", ALL_KERNELS)
def test_every_implementation_is_right_and_timed_on_a_gpu(kernel):
    from kprof.backends.torch import devices

    cache = "hot" if kernel == "moe_dispatch" else "cold"
    result = compared(kernel, devices()[0], exclude="mlx", cache=cache, samples=20)
    assert set(outcomes(result).values()) == {"measured"}, reasons(result)
    assert all(0 < timing.summary().median < 1000 for timing in result.timings)
    assert result.facts.shape == result.facts.full_shape
