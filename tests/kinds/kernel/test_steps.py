import pytest

from kprof.compare.agreement import agreement
from tests.steps import one_side

SOURCE = """
from dataclasses import replace
import torch, kprof

right = kprof.Kernel(
    inputs=lambda device, size: (torch.randn(size, device=device),),
    launch=lambda x: x + x, reference=lambda x: x * 2, space={}, shape={"size": 64}, check_shape={"size": 5},
)
wrong = replace(right, launch=lambda x: x + 1)
another = replace(right, launch=lambda x: x * 3, reference=lambda x: x * 3)
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_each_implementation_is_checked_and_so_is_the_reference(tmp_path, monkeypatch, device):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    (path := tmp_path / "doubles.py").write_text(SOURCE)

    def side(name, phases=("torch_unfused", "launch"), **values):
        return one_side({"kernel": f"{path}:{name}", "device": device, **values}, "kernel", phases)

    base, wrong = side("right"), side("wrong")
    assert (list(base.spans), base.untimed, base.warnings) == (["torch_unfused", "launch"], {}, [])
    assert (list(wrong.spans), wrong.untimed["launch"][0]) == (["torch_unfused"], "wrong")
    assert agreement(base.outputs, side("another").outputs).agrees is False
    larger = agreement(base.outputs, side("right", shape={"size": 128}).outputs)
    assert (larger.agrees, "its own reference alone" in larger.reason) == (True, True)
    base, same, wrong = (side(name, ["torch_unfused"]) for name in ("right", "right", "wrong"))
    assert base.warnings == ["launch_not_compared"]
    assert [agreement(base.outputs, each.outputs).agrees for each in (same, wrong)] == [True, None]
