"""Kernels with no Triton in them."""

from dataclasses import replace

import torch

import kprof


def bump(x):
    assert x[0] == 0, "the input was not restored"
    return x.add_(1)


in_place = kprof.Kernel(
    inputs=lambda device, size: (torch.arange(size, device=device, dtype=torch.bfloat16),),
    launch=bump,
    reference=bump,
    space={},
    shape={"size": 64},
    check_shape={"size": 5},
    bytes_moved=lambda size: 4 * size,
)


def cancels(x):
    """In float32 the sum loses x altogether."""
    return (x + 1e9) - 1e9 + 1


inexact = replace(in_place, reference=cancels, launch=lambda x: x + 1)
narrow = replace(in_place, reference=lambda x: x @ torch.ones(len(x), 2), launch=lambda x: x.sum().expand(2))
compilable = replace(in_place, reference=lambda x: x * 2)
misnamed = replace(in_place, alternatives={"triton": bump})

matmul = kprof.Kernel(
    inputs=lambda device, m, n, k: (torch.randn(m, k, device=device), torch.randn(k, n, device=device)),
    launch=torch.mm,
    reference=torch.matmul,
    space={},
    shape={"m": 4096, "n": 4096, "k": 4096},
    check_shape={"m": 7, "n": 5, "k": 9},
    flops=lambda m, n, k: 2 * m * n * k,
)

one_head = kprof.Kernel(
    inputs=lambda device, head_size: (torch.ones(head_size, device=device),),
    launch=torch.neg,
    reference=torch.neg,
    space={},
    shape={"head_size": 64},
    check_shape={"head_size": 5},
)
