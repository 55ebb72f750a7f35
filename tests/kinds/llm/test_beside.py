"""A step on a known GPU is shown beside its estimate."""

from pathlib import Path

import pytest

from kprof.estimates.beside import Beside
from kprof.kinds.llm import run as llm
from kprof.kinds.llm.good_engine import estimates
from kprof.kinds.llm.section import section
from kprof.records.result import Measurement, Result
from kprof.records.run import Entry, JobView
from kprof.report.beside import slowest_class
from tests.kinds.llm.llms import prepare, profile
from tests.kinds.llm.test_kernel_time import MATMUL_US, stand_in  # noqa: F401
from tests.records.samples import llm_result


def test_a_known_gpu_has_each_class_beside_its_estimate(stand_in, tmp_path):  # noqa: F811
    loaded, settings = stand_in()
    loaded.device.info = loaded.device.info.model_copy(update={"name": "NVIDIA L4", "memory_bytes": None})
    llm_result().model_copy(update=dict(llm.measure(loaded, settings))).write(tmp_path / "result.json")
    result = Result.read(tmp_path / "result.json")
    good = result.facts.estimates["decode"]
    classes = {each.name: each for each in good.classes}
    assert classes["gemm"].measured_ms == pytest.approx((3 * 7 + 1) * MATMUL_US / 1e3)
    assert (classes["attention"].measured_ms, classes["idle"].measured_ms > 0) == (None, True)
    assert sum(each.estimate_ms for each in good.classes) == pytest.approx(good.ms)
    entry = Entry(experiment="a", job="a", kind="llm", axes={}, status="ok")
    shown = section(JobView(entry, result, {}, Path()))
    assert any("A good engine is modelled to decode in" in each.text for each in shown.findings)
    assert any("--target l4 --measured" in getattr(block, "note", "") for block in shown.blocks)


def test_the_class_that_loses_most_is_named_if_it_is_beyond_the_estimates_error():
    classes = [Beside("gemm", 12, 10), Beside("attention", 2.3, 1), Beside("idle", 9, 1)]
    assert slowest_class(classes, 24).startswith("attention takes 2.3 times what a good kernel would")
    assert slowest_class(classes[::2], 24) is None


@pytest.mark.gpu
def test_on_a_gpu_a_step_has_an_estimate_and_measured_classes(tiny):
    import torch

    from kprof.hardware.sheets import sheet_of

    if not sheet_of(torch.cuda.get_device_name()):
        pytest.skip("this GPU has no data sheet")
    found = profile(tiny("llama"), "torch", device="cuda:0", dtype="bfloat16", samples=9)
    ratios = {each.name: each.ratio for each in found.facts.estimates["decode"].classes}
    assert all(ratios[name] > 0 for name in ("gemm", "attention", "small kernels", "idle"))


def test_quantised_weights_are_estimated_at_their_own_size(tiny):
    def matmuls_ms(**settings):
        loaded, valid = prepare(tiny("llama"), "torch", dtype="bfloat16", **settings)
        loaded.device.info = loaded.device.info.model_copy(update={"name": "NVIDIA L4", "memory_bytes": None})
        good = estimates(loaded, valid, Measurement(dtype="bfloat16"), {})["decode"]
        return next(each.estimate_ms for each in good.classes if each.name == "gemm")

    assert matmuls_ms(quantize=8) < matmuls_ms()
