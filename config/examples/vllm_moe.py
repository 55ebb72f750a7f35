"""An installed vLLM's own fused MoE as a kprof.Kernel, so that the kernel tuned is the kernel served.

Written against vLLM 0.35. `kernel` is for 16-bit weights, and `quantised` for fp8 and int8.
"""

import contextlib
import dataclasses
import os
from unittest import mock

import torch

from kprof.kernels import fused_moe as builtin
from kprof.kernels import quantised_moe

if not torch.cuda.is_available():
    # vLLM replaces Triton with a dummy if it finds no GPU, unless the GPUs are merely hidden.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""
# Or vLLM may round its scales to powers of two, which the reference does not. The matmuls are the same.
os.environ["VLLM_USE_DEEP_GEMM_E8M0"] = "0"

from vllm.model_executor.layers.fused_moe import fused_moe as served
from vllm.model_executor.layers.fused_moe import override_config


def expert_map(device, experts, expert_shards):
    """Each expert's place on this GPU, or -1 if another holds it."""
    numbers = torch.arange(experts * expert_shards, dtype=torch.int32)
    return numbers.where(numbers < experts, -1).to(device) if expert_shards > 1 else None


def inputs(device, experts, expert_shards, **shape):
    *tensors, _ = builtin.inputs(device, experts=experts, expert_shards=expert_shards, **shape)
    return *tensors, expert_map(device, experts, expert_shards)


def quantised_inputs(device, experts, expert_shards, **shape):
    if shape["projection"] != "both":
        raise ValueError("vLLM runs both matmuls in one call: leave `projection` out")
    *tensors, _, scheme = quantised_moe.inputs(device, experts=experts, expert_shards=expert_shards, **shape)
    return *tensors, expert_map(device, experts, expert_shards), scheme


def launch(x, gate_up, down, routing, chosen, places, scheme=None, /, **config):
    options = {"global_num_experts": -1 if places is None else len(places), "expert_map": places}
    if scheme:
        (gate_up, options["w1_scale"]), (down, options["w2_scale"]) = gate_up, down
        options |= {
            "use_fp8_w8a8": down.is_floating_point(),
            "use_int8_w8a8": scheme.activations == torch.int8,
            "use_int8_w8a16": scheme.activations is None,
            "per_channel_quant": scheme.scales == "channel",
            "block_shape": [scheme.block_n, scheme.block_k] if scheme.scales == "block" else None,
        }
    with override_config(config), without_cuda_ops(scheme) if x.is_meta else contextlib.nullcontext():
        return served.fused_experts_impl(x, gate_up, down, routing, chosen, **options)


def untuned(*arguments):
    """With no override, vLLM takes the config from a tuned file that it has, or else from its own rule."""
    return launch(*arguments)


@contextlib.contextmanager
def without_cuda_ops(scheme):
    """Pruning runs the launch on meta tensors, which vLLM's C++ ops refuse. They only fill their outputs."""

    def quantise(A, **_):
        if not scheme or not scheme.activations:
            return A, None
        groups = -(-A.shape[1] // scheme.weight_block(*A.shape)[1])
        sizes = (1,) if scheme.scales == "tensor" else (len(A), groups)
        return A.to(scheme.activations), A.new_empty(sizes, dtype=torch.float32)

    with (
        mock.patch.object(served, "moe_kernel_quantize_input", quantise),
        mock.patch.object(served.ops, "moe_align_block_size"),
        mock.patch.object(served.ops, "moe_sum"),
        mock.patch.object(served, "apply_moe_activation"),
    ):
        yield


# The built-in kernels' spaces, shapes and references. Those C++ ops rule out the CPU interpreter.
OF_VLLM = {"launch": launch, "check_shape": None, "alternatives": {"vLLM as installed": untuned}}
kernel = dataclasses.replace(builtin.KERNEL, inputs=inputs, **OF_VLLM)
quantised = dataclasses.replace(quantised_moe.KERNEL, inputs=quantised_inputs, **OF_VLLM)
