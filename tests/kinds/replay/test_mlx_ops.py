import mlx.core as mx
import mlx.nn as nn
import pytest

from kprof.kinds.replay.mlx_ops import count


@pytest.mark.parametrize(
    ("layer", "x", "size_bytes", "flops"),
    [
        (nn.Linear(8, 4), mx.ones((2, 8)), 4 * (16 + 32 + 4 + 8), 2 * 2 * 8 * 4),
        (nn.QuantizedLinear(64, 4, bias=False), mx.ones((1, 64)), 4 * (64 + 32 + 4 + 4 + 4), 2 * 64 * 4),
        (nn.Embedding(100, 8), mx.array([1, 2]), 2 * 4 * 16, 0),
        (nn.Conv1d(2, 4, 3, bias=False), mx.ones((1, 5, 2)), 4 * (10 + 24 + 12), 2 * 3 * 24),
        (nn.ConvTranspose1d(2, 4, 3, 2, bias=False), mx.ones((1, 5, 2)), 4 * (10 + 24 + 44), 2 * 5 * 24),
    ],
)
def test_counts_are_those_of_a_hand_count(layer, x, size_bytes, flops):
    mx.eval(layer.parameters(), x)
    assert count(layer, (x,), {}) == (size_bytes, flops)
