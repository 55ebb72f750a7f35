from tests.ggufs import dense, write

# isort: split
from kprof.compare.agreement import agreement
from tests.steps import one_side


def test_a_repacked_graph_agrees_and_another_activation_does_not(tmp_path):
    path = write(tmp_path / "m.gguf", dense())
    base, repacked, relu, longer = (
        one_side({"model": str(path), **values}, "ffn", ["ffn"])
        for values in ({}, {"repack": True}, {"activation": "relu"}, {"tokens": 2})
    )
    assert {span.part for span in base.spans["ffn"]} >= {"gate", "up", "down"}
    assert len(base.outputs.arrays["ffn"]) == 2
    assert agreement(base.outputs, repacked.outputs).agrees
    assert agreement(base.outputs, relu.outputs, tolerance=1e-3).agrees is False
    assert agreement(base.outputs, longer.outputs).agrees is None
