"""A small transformer block in MLX, for `kind: module`."""

import mlx.core as mx
import mlx.nn as nn

TOKENS, WIDTH = 8, 64


class Attention(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * size), nn.Linear(size, WIDTH)

    def __call__(self, x):
        q, k, v = mx.split(self.qkv(x), 3, axis=-1)
        return self.out(mx.softmax(q @ k.T * q.shape[-1] ** -0.5, axis=-1) @ v)


class MLP(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, size), nn.Linear(size, WIDTH)

    def __call__(self, x):
        return self.down(mx.maximum(self.up(x), 0))


class Block(nn.Module):
    def __init__(self, attention_size, mlp_size):
        super().__init__()
        self.norm, self.attn, self.mlp = nn.RMSNorm(WIDTH), Attention(attention_size), MLP(mlp_size)

    def __call__(self, x):
        x = x + self.attn(x)
        return x + self.mlp(self.norm(x))


def build(attention_size=96, mlp_size=256):
    return Block(attention_size, mlp_size), mx.random.normal((TOKENS, WIDTH))


def build_wide():
    """Long enough that the fixed cost of an evaluation is no large share of it."""
    return build(attention_size=1024, mlp_size=4096)
