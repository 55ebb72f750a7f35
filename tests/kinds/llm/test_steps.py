import pytest
import torch

from kprof.compare.agreement import agreement
from kprof.compare.attribution import attribute_across_backends
from tests.kinds.llm.llms import edited
from tests.steps import one_side


def side(folder, **values):
    return one_side({"model": str(folder), "context": 10, **values}, "llm", ["prefill", "decode"])


@pytest.fixture(scope="module")
def base(tiny):
    return side(tiny("llama"))


def test_mlx_agrees_with_torch_and_their_stages_can_be_compared(base, tiny):
    mlx = side(tiny("llama"), backend="mlx")
    found = agreement(base.outputs, mlx.outputs)
    assert (found.agrees, found.positions, found.same_top_tokens) == (True, 256, 256)
    assert found.kl_divergence < 1e-6
    assert len(base.outputs.steps.keys() & mlx.outputs.steps.keys()) == 2
    assert attribute_across_backends(base.spans["decode"], mlx.spans["decode"], 1, 2)


def test_another_model_disagrees(base, tiny, tmp_path):
    found = agreement(base.outputs, side(edited(tiny, tmp_path, hidden_act="tanh"), breakdown=[]).outputs)
    assert found.agrees is False
    assert found.same_top_tokens < 200


def test_a_compiled_step_is_checked_through_that_step(base, tiny, monkeypatch):
    def compiled(change):
        monkeypatch.setattr(torch, "compile", lambda step, options: lambda tokens: step(change(tokens)))
        return agreement(base.outputs, side(tiny("llama"), mode="compiled", context=60, breakdown=[]).outputs)

    right = compiled(lambda tokens: tokens)
    assert (right.agrees, right.same_top_tokens) == (True, 256)
    assert "61 of the positions ran as `mode: compiled`" in right.reason
    assert compiled(torch.zeros_like).agrees is False


@pytest.mark.gpu
def test_a_cuda_graph_agrees_with_eager_at_every_position(tiny):
    eager, graph = (side(tiny("llama"), device="cuda:0", mode=mode) for mode in ("eager", "graph"))
    found = agreement(eager.outputs, graph.outputs)
    assert (found.agrees, "11 of the positions" in found.reason) == (True, True)
    assert found.kl_divergence < 1e-4
    assert eager.spans["decode"]
    assert graph.spans["decode"]
