"""An installed vLLM's own fused MoE as a kprof.Kernel, so that the kernel tuned is the kernel served.

Written against vLLM 0.35. `vllm_moe.yaml` sweeps it.
"""

import contextlib
import dataclasses
import os
from unittest import mock

import torch

from kprof.kernels import fused_moe as builtin

if not torch.cuda.is_available():
    # vLLM replaces Triton with a dummy if it finds no GPU, unless the GPUs are merely hidden.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""

from vllm.model_executor.layers.fused_moe import fused_moe as served
from vllm.model_executor.layers.fused_moe import override_config


def inputs(device, experts, expert_shards, **shape):
    *tensors, _ = builtin.inputs(device, experts=experts, expert_shards=expert_shards, **shape)
    # Each expert's place on this GPU, or -1 if another holds it.
    numbers = torch.arange(experts * expert_shards, dtype=torch.int32)
    return *tensors, numbers.where(numbers < experts, -1).to(device) if expert_shards > 1 else None


def launch(x, gate_up, down, routing, chosen, expert_map, **config):
    with override_config(config), without_cuda_ops() if x.is_meta else contextlib.nullcontext():
        everywhere = -1 if expert_map is None else len(expert_map)
        return served.fused_experts_impl(
            x, gate_up, down, routing, chosen, global_num_experts=everywhere, expert_map=expert_map
        )


def untuned(*arguments):
    """With no override, vLLM takes the config from a tuned file that it has, or else from its own rule."""
    return launch(*arguments)


@contextlib.contextmanager
def without_cuda_ops():
    """Pruning runs the launch on meta tensors, which vLLM's C++ ops refuse. They only fill their outputs."""
    with (
        mock.patch.object(served.ops, "moe_align_block_size"),
        mock.patch.object(served.ops, "moe_sum"),
        mock.patch.object(served, "apply_moe_activation"),
    ):
        yield


# The built-in kernel's space, shape and reference. Those C++ ops rule out the CPU interpreter.
kernel = dataclasses.replace(
    builtin.KERNEL,
    inputs=inputs,
    launch=launch,
    check_shape=None,
    alternatives={"vLLM as installed": untuned},
)
