"""The GPU branch on a real GPU: `pytest -m gpu`. Needs neither Snakemake nor a network."""

import pytest

from tests.tuning.sweeps import by, swept

pytestmark = pytest.mark.gpu

SMALL_SWEEPS = {
    "flash_attention": (
        {"tokens": 1000},
        {"BLOCK_M": [64, 128], "BLOCK_N": 32, "num_warps": 4, "num_stages": 3},
    ),
    "prefix_prefill": (
        {"batch": 3, "tokens": 500, "context": 333},
        {"BLOCK_N": 64, "num_warps": 4, "num_stages": 3},
    ),
    "fused_moe": (
        {"tokens": 37, "experts": 12, "top_k": 3, "hidden_size": 1000, "expert_size": 328},
        {
            "BLOCK_SIZE_M": [16, 64],
            "BLOCK_SIZE_N": 64,
            "BLOCK_SIZE_K": 64,
            "GROUP_SIZE_M": [1, 16],
            "num_stages": 2,
        },
    ),
}


@pytest.fixture(scope="module")
def gpu():
    from kprof.backends.torch import devices

    return devices()[0]


@pytest.mark.parametrize("kernel", SMALL_SWEEPS)
def test_built_in_kernels_are_right_and_timed(gpu, kernel):
    shape, space = SMALL_SWEEPS[kernel]
    result = swept(kernel, device=gpu, shape=shape, space=space, samples=20)
    assert {row.outcome for row in result.facts.rows} <= {"measured", "rejected"}
    assert 0 < result.facts.finalists()[0].final_ms < 100
    assert "reference" in {timing.phase for timing in result.timings}


def test_figures_equal_those_of_a_real_launch(gpu):
    import torch

    from tests.tuning.kernels.ordinary import product

    shape = {"m": 512, "n": 512, "k": 512}
    (row,) = swept("ordinary.py:plain", device=gpu, shape=shape, space={"K": 32}, samples=6).facts.rows
    a, b, c = (torch.randn(512, 512, device="cuda", dtype=torch.float16) for _ in "abc")
    real = product[8, 8](a, b, c, 512, 512, 512, EVEN=False, **row.config)
    assert (row.shared_bytes, row.registers) == (real.metadata.shared, real.n_regs)


def test_an_illegal_access_marks_its_config_alone(gpu):
    rows = by("STRIDE", swept("wild.py:kernel", device=gpu, samples=6).facts.rows)
    assert (rows[2**40].outcome, rows[0].outcome, rows[1].outcome) == ("failed", "wrong", "measured")
