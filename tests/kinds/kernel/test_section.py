"""The section and the table of `kind: kernel`, from records with round figures."""

import csv

import pytest

from kprof.hardware.gpus import TARGETS
from kprof.kinds.kernel.facts import Implementation, KernelFacts
from kprof.pipeline.aggregate import Expected, aggregate
from kprof.records.timing import Timing
from kprof.report.page import render
from kprof.tuning.configs import ConfigRow
from tests.records.samples import llm_result, probe
from tests.report.pages import open_page

WRONG = "<b>$mine$</b>"


def kernel_result(triton_ms, flops):
    """It moves 100 MB. The ceilings are 100 GB/s and 1 TFLOP/s."""
    times = {"torch_unfused": 8, "torch_best": 4, "triton": triton_ms}
    timings = [
        Timing(
            phase=name, samples_ms=[ms * drift for drift in (0.9, 1, 1, 1, 1, 1.1)], bytes=1e8, flops=flops
        )
        for name, ms in times.items()
    ]
    resources = {"shared_bytes": 512, "registers": 40, "spill_bytes": 0, "occupancy": 0.75}
    facts = KernelFacts(
        kernel="cifg",
        shape={"batch": 1},
        full_shape={"batch": 32},
        config={"BLOCK": 64},
        target=TARGETS["h100"],
        compiled=ConfigRow(config={}, outcome="fits", evidence="compiled", **resources),
        implementations=[
            *(Implementation(name=name, outcome="measured") for name in times),
            Implementation(name=WRONG, outcome="wrong", reason="it differs"),
        ],
    )
    changes = {"kind": "kernel", "facts": facts, "timings": timings, "spans": []}
    return llm_result().model_copy(update=changes)


def rendered(folder, *results):
    listed = []
    for tokens, result in enumerate(results, 1):
        result.write(path := folder / f"{tokens}.json")
        listed.append(Expected("k", f"k[tokens={tokens}]", "kernel", {"tokens": tokens}, path))
    probe().write(folder / "probe.json")
    aggregate(
        folder / "reports", listed, {None: {folder / "probe.json": "torch"}}, "config.yaml", "", "kprof run"
    )
    render(folder / "reports")
    return folder / "reports"


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    return rendered(tmp_path_factory.mktemp("kernels"), kernel_result(1.25, 1e6), kernel_result(5, 2e9))


def test_nothing_is_said_to_compile_for_a_gpu_that_triton_lacks(tmp_path):
    result = kernel_result(1, 1e6)
    result.timings.pop()
    result.facts.implementations[2].outcome, result.facts.target = "verified", TARGETS["bi-v100"]
    text = (rendered(tmp_path, result) / "report.html").read_text()
    assert f"It compiles for {result.facts.target.architecture}, which stands in for bi-v100." in text


def test_the_table_has_each_figure_and_none_for_a_wrong_answer(reports):
    with (reports / "tables/kernels.csv").open() as file:
        rows = {(row["tokens"], row["implementation"]): row for row in csv.DictReader(file)}
    expected = {"median_ms": 1.25, "mean_ms": 1.25, "std_ms": 1.25 * 0.004**0.5, "gb_per_s": 80}
    expected |= {"speedup": 6.4, "speedup_low": 6.4, "speedup_high": 6.4, "flops_per_s": 8e8}
    expected |= {"ceiling_share": 0.8, "occupancy": 0.75}
    assert {key: float(rows["1", "triton"][key]) for key in expected} == pytest.approx(expected, rel=1e-4)
    assert (rows["1", "triton"]["bound"], rows["2", "triton"]["bound"]) == ("bandwidth", "matmul")
    assert float(rows["2", "triton"]["ceiling_share"]) == pytest.approx(0.4)
    wrong = rows["1", WRONG]
    assert (wrong["outcome"], wrong["median_ms"], wrong["speedup"]) == ("wrong", "", "")


@pytest.mark.parametrize("width", [400, 1200])
def test_the_page_says_which_to_use(reports, browser, width):
    text = open_page(browser, reports, width).inner_text("body").replace("\N{MULTIPLICATION SIGN}", "x")
    assert text.index(f"{WRONG} gives a wrong answer") < text.index("triton is the fastest")
    assert "It takes 1.25 ms, at 80% of memory bandwidth" in text
    assert "A GPU would be timed at batch=32" in text
    assert "name the sweep under tuned_by" in text
    assert "geometric mean speed-up of 3.20x: at best 6.40x (tokens=1), and at worst 1.60x (tokens=2)" in text


def test_a_late_job_with_a_wrong_answer_is_not_folded_and_a_named_sweep_is_not_asked_for(tmp_path):
    results = [kernel_result(5, 1e6) for _ in range(5)]
    for result in results:
        result.settings["tuned_by"] = "sweep"
    for result in results[:4]:
        result.facts.implementations.pop()
    in_view, _, folded = (
        (rendered(tmp_path, *results) / "report.html").read_text().partition("more jobs of k")
    )
    assert in_view.endswith("<summary>2 ")
    assert "gives a wrong answer" in in_view
    assert "the sweep gave it no winner" in in_view
    assert "name the sweep" not in in_view + folded
