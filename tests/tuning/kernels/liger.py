"""Liger's SwiGLU backward, which picks its own warps and overwrites its inputs."""

import torch
from liger_kernel.ops.swiglu import swiglu_backward

import kprof


def reference(gate, up, gradient):
    gate, up = gate.clone().requires_grad_(), up.clone().requires_grad_()
    return torch.autograd.grad(torch.nn.functional.silu(gate) * up, (gate, up), gradient)


kernel = kprof.Kernel(
    inputs=lambda device, rows, width: [torch.randn(rows, width, device=device) for _ in range(3)],
    launch=swiglu_backward,
    reference=reference,
    space={"num_warps": [4, 16, 64]},
    shape={"rows": 4096, "width": 4096},
    check_shape={"rows": 3, "width": 50},
)
