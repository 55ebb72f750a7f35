"""Users' MLX modules."""

import mlx.core as mx
import mlx.nn as nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.layers = nn.LayerNorm(8), [nn.Linear(8, 8) for _ in range(2)]

    def __call__(self, x):
        for layer in self.layers:
            x = mx.maximum(layer(self.norm(x)), 0) * 2
        return x


def plain():
    return Net(), mx.random.normal((2, 8))


def data_dependent():
    net = Net()
    return (lambda x: net(x) if x.sum().item() > 0 else x), mx.ones((2, 8))


class Stateful(Net):
    def __call__(self, x):
        self._total = self.get("_total", 0) + x
        return super().__call__(self._total) + self._total


def stateful():
    return Stateful(), mx.ones((2, 8))
