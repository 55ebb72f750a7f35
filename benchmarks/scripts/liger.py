"""Liger's layers, forward and backward, as in a step of training."""

import torch
from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss, LigerLayerNorm, LigerRMSNorm
from liger_kernel.transformers.functional import liger_swiglu

x = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16, requires_grad=True)
head = torch.nn.Linear(4096, 32000, bias=False).to("cuda", torch.bfloat16)
labels = torch.randint(32000, (4096,), device="cuda")
hidden = LigerRMSNorm(4096).cuda().bfloat16()(x)
hidden = LigerLayerNorm(4096).cuda().bfloat16()(liger_swiglu(hidden, x))
loss = LigerFusedLinearCrossEntropyLoss()(head.weight, hidden, labels)
loss.backward()
print(f"loss {loss.item():.3f}")
