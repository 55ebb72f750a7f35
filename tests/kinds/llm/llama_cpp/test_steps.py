import numpy as np
import pytest

from kprof.compare.agreement import agreement
from kprof.isolate import Worker
from tests.kinds.llm.llama_cpp.tiny_ggufs import FAMILIES
from tests.project import ROOT


@pytest.fixture(scope="module")
def side(build):
    with Worker({"PYTHONPATH": str(ROOT)}) as worker:

        def call(path, **values):
            values = {"model": str(path), "backend": "llama.cpp", "libllama": str(build), **values}
            return worker.call("tests.steps:one_side", values, "llm", ["prefill", "decode"])

        yield call


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "unknown"])
def test_the_text_gives_what_the_timed_steps_do_and_both_have_stages(side, model, family):
    """With this context the job's own prompt is the text, so its steps are the text's last two positions."""
    found = side(model(family), context=255)
    prefill, decode = found.outputs.steps.values()
    for timed, decoded in zip((prefill, decode), found.outputs.logits[-2:], strict=True):
        assert np.linalg.norm(timed - decoded) < 0.2 * np.linalg.norm(decoded)
    assert all(len(spans) > 3 for spans in found.spans.values())


def test_another_file_and_another_cache_type_are_compared(side, model):
    path = model("dense")
    base = side(path, context=12).outputs
    assert agreement(base, side(path, context=12, batch=2).outputs).kl_divergence < 1e-6
    for other in (side(path.with_name("dense.f16"), context=12), side(path, context=12, cache_type_k="q4_0")):
        assert agreement(base, other.outputs).kl_divergence > 0
