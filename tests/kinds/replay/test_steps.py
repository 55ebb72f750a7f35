import pytest

from kprof.compare.agreement import agreement
from tests.steps import one_side
from tests.tiny_models import save_denoiser

PHASES = ["eager", "replay"]
SOURCE = """
import torch

def build():
    return torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.GELU()), torch.randn(4, 32)

def branches():
    model, x = build()
    return (lambda x: model(x) if x.sum() > -1e9 else x), x
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_a_module_is_compared_at_the_precision_of_the_narrower_side(tmp_path, device):
    (path := tmp_path / "mine.py").write_text(SOURCE)
    base, narrow = (
        one_side({"source": f"{path}:build", "dtype": dtype, "device": device}, "module", PHASES)
        for dtype in ("auto", "bfloat16")
    )
    assert list(base.spans) == PHASES
    assert base.spans["eager"]
    found = agreement(base.outputs, narrow.outputs)
    assert (found.agrees, found.tolerance) == (True, 0.05)
    assert found.error > base.outputs.tolerance


def test_a_variant_that_cannot_be_captured_says_so(tmp_path):
    (path := tmp_path / "mine.py").write_text(SOURCE)
    found = one_side({"source": f"{path}:branches"}, "module", PHASES)
    assert (list(found.spans), found.untimed["replay"][0]) == (["eager"], "missing")


def test_fewer_steps_of_a_denoiser_give_another_image(tmp_path):
    values = {"model": str(save_denoiser(tmp_path)), "signposts": False}
    base, fewer = (one_side(values | {"steps": steps}, "diffusion", ["eager"]) for steps in (3, 1))
    assert agreement(base.outputs, fewer.outputs).agrees is False
