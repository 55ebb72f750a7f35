"""flash-linear-attention's gated delta rule on packed sequences, forward and backward."""

import torch
from fla.ops.gated_delta_rule import chunk_gated_delta_rule


def tensor(*shape):
    return torch.randn(1, 4096, 8, *shape, device="cuda", dtype=torch.bfloat16, requires_grad=True)


starts = torch.tensor([0, 1000, 4096], device="cuda")
gate = torch.nn.functional.logsigmoid(tensor().float())
out, _ = chunk_gated_delta_rule(
    tensor(128), tensor(128), tensor(128), g=gate, beta=tensor().sigmoid(), cu_seqlens=starts
)
out.sum().backward()
