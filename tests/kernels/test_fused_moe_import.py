"""The import that config/examples/vllm_moe.py shows."""

import dataclasses

import pytest

import kprof

pytest.importorskip("triton")


def test_a_users_kernel_borrows_the_built_in_moes_inputs_space_and_reference():
    from kprof.kernels import fused_moe

    def inputs(device, experts, expert_shards, **shape):
        *tensors, _ = fused_moe.inputs(device, experts=experts, expert_shards=expert_shards, **shape)
        return *tensors, expert_shards

    kernel = dataclasses.replace(fused_moe.KERNEL, inputs=inputs, launch=print, check_shape=None)
    assert isinstance(kernel, kprof.Kernel)
    assert {"BLOCK_SIZE_M", "GROUP_SIZE_M", "num_stages"} <= kernel.space.keys()
    sizes = {"tokens": 3, "experts": 2, "top_k": 2, "hidden_size": 8, "expert_size": 4, "dtype": "float32"}
    x, gate_up, down, routing, chosen, _ = arguments = kernel.inputs("cpu", **kernel.shape | sizes)
    expected = 0
    for weight, expert in zip(routing[0], chosen[0], strict=True):
        gate, up = (gate_up[expert] @ x[0]).chunk(2)
        expected += weight * down[expert] @ (gate * gate.sigmoid() * up)
    assert kernel.reference(*arguments)[0].tolist() == pytest.approx(expected.tolist(), abs=1e-5)
