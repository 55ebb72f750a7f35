"""Users' modules, each as `kind: module` expects it."""

import time

import torch
from torch import nn

import kprof


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.cell, self.drop = nn.LayerNorm(8), nn.Linear(8, 8, bias=False), nn.Dropout(0.5)

    def forward(self, x, scale=1):
        x = self.norm(x)
        for _ in range(3):
            x = self.drop(self.cell(x))
        with kprof.signpost("solver"):
            return {"out": x * scale}


def plain():
    return Net(), (torch.randn(2, 8),)


def slow_python():
    net = Net()
    net.norm.register_forward_pre_hook(lambda *_: time.sleep(0.05))
    return net, {"x": torch.randn(2, 8)}


def in_place():
    return (lambda x: x.mul_(1e10)), torch.ones(4)


def data_dependent():
    layer = nn.Linear(8, 8)
    layer.register_forward_hook(lambda _, __, out: out * 2 if out.sum() > 0 else out)
    return layer, torch.randn(2, 8)


def counting():
    """Python state, which a capture freezes."""
    calls = iter(range(1, 1000))
    return (lambda x: x * 0 + next(calls)), torch.ones(4)


def changing():
    """Takes another path from its second call on."""
    calls = iter(range(1000))
    return (lambda x: (x + 1).cos() if next(calls) else (x + 1).sin()), torch.ones(4)


def infinite():
    return torch.log, torch.zeros(4)


def not_a_pair():
    return Net()


def self_attention():
    x = torch.randn(3, 1, 8)
    return nn.MultiheadAttention(8, 2), (x, x, x)


class Cache:
    def __init__(self):
        self.keys = torch.ones(2, 4)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.total, self.rows = nn.Buffer(torch.ones(4)), nn.Buffer(torch.zeros(1000, 4))

    def forward(self, x, cache):
        cache.keys = torch.cat([cache.keys, x])
        self.rows.index_copy_(0, torch.tensor([5]), x)
        return cache.keys @ self.total.add_(1)


def stateful():
    return Stateful(), (torch.ones(1, 4), Cache())


def wrapped():
    net = Net()
    return (lambda x: inferred(net, x)), torch.randn(2, 8)


@torch.inference_mode()
def inferred(net, x):
    return net(x)


def recurrent():
    return nn.LSTM(8, 8), torch.randn(3, 1, 8)


def cache_written_in_place():
    return (lambda x, cache: cache.keys.add_(x) @ x), (torch.ones(4), Cache())


def overwriting():
    return (lambda x: torch.zeros_like(x).copy_(x)), torch.ones(100)
