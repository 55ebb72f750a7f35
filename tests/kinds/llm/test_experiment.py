"""The charts over several language-model jobs, and what keeps a large report small."""

import itertools

import pytest

from kprof.kinds.llm import experiment as llm_experiment
from kprof.pipeline.aggregate import Expected, aggregate
from kprof.records.timing import Timing
from kprof.report import charts
from kprof.report.page import render
from tests.records.samples import llm_result
from tests.report.pages import open_page


def job(experiment="a", ms=20, model="owner/model", **changes):
    axes = {"backend": "torch", "context": 128, "batch": 1, "dtype": "auto", "quantize": None} | changes
    result = llm_result()
    result.settings |= {**axes, "model": model}
    result.backend = axes["backend"]
    prefill, decode = result.timings
    decode.samples_ms, decode.tokens = [t * ms / 20 for t in decode.samples_ms], axes["batch"]
    prefill.tokens = axes["batch"] * axes["context"]
    if axes["backend"] == "mlx":
        result.timings.append(Timing(phase="decode_pipelined", samples_ms=[ms * 0.8], tokens=axes["batch"]))
    label = ",".join(f"{axis}={value}" for axis, value in changes.items())
    return experiment, f"{experiment}[{label}]", axes, result


def report(folder, jobs):
    expected = []
    for index, (experiment, label, axes, result) in enumerate(jobs):
        result.write(folder / f"{index}.json")
        expected.append(Expected(experiment, label, "llm", axes, folder / f"{index}.json"))
    aggregate(folder / "reports", expected, {}, "config.yaml", "", "snakemake report")
    render(folder / "reports")
    return folder / "reports"


def figure(page, title):
    return page.locator(f"figure[aria-label='{title}']")


@pytest.fixture(autouse=True)
def few_charts(monkeypatch):
    monkeypatch.setattr(llm_experiment, "CHARTED_JOBS", 2)


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (380, "dark")])
def test_every_other_axis_is_a_series_and_each_chart_is_drawn_once(
    browser, tmp_path, monkeypatch, width, scheme
):
    drawn, lines = [], charts.lines
    monkeypatch.setattr(charts, "lines", lambda *given, log: drawn.append(given[0]) or lines(*given, log))
    jobs = [
        job(ms=ms * context / 512, machine=machine, context=context, batch=batch)
        for (machine, ms), context, batch in itertools.product(
            {"h100": 1, "mac": 10}.items(), (512, 4096), (1, 8)
        )
    ]
    page = open_page(browser, report(tmp_path, jobs), width, scheme)
    legend = figure(page, "Decode against context").locator(".swatch").all_inner_texts()
    assert legend == ["batch 1, h100", "batch 8, h100", "batch 1, mac", "batch 8, mac"]
    assert [{x: round(rate.median) for x, rate in line.items()} for line in drawn[0]] == [
        {512: 1000, 4096: 125},
        {512: 8000, 4096: 1000},
        {512: 100, 4096: 12},
        {512: 800, 4096: 100},
    ]
    assert (drawn[0][0][512].low, drawn[0][0][512].high) == pytest.approx((1000 / 1.05, 1000 / 0.95))
    assert figure(page, "Prefill against batch").count() == 1
    assert {"1,000", "100", "12.5"} <= set(
        figure(page, "Machines side by side").locator("text").all_text_contents()
    )
    assert "from 100 tokens/s (mac) to 1,000 (h100)" in page.locator("#findings").inner_text()


def test_backends_meet_across_experiments_but_only_on_equal_work(browser, tmp_path):
    jobs = [
        job("a"),
        job("b", ms=10, backend="mlx", quantize=4),
        job("c", ms=1, backend="mlx", context=4),
        job("d", ms=2, backend="mlx", model="another/model"),
    ]
    page = open_page(browser, report(tmp_path, jobs))
    chart = figure(page, "Backends side by side")
    assert chart.locator(".swatch").all_inner_texts() == ["torch, as stored", "mlx, 4-bit"]
    assert chart.locator("text").all_text_contents()[2:4] == ["50.0", "125 (100)"]
    assert page.locator("h4", has_text="against").count() == 0


def test_only_a_few_jobs_get_charts_and_series_that_do_not_fit_are_counted(browser, tmp_path):
    many = [
        job("a", backend=backend, batch=batch, context=context)
        for backend, batch, context in itertools.product(("torch", "mlx"), range(1, 10), (8, 16))
    ]
    page = open_page(browser, report(tmp_path, [*many, job("b", model="other")]))
    assert [
        page.locator(f"section[id^='experiment-{name}'] h4:text('Samples')").count() for name in "ab"
    ] == [1, 1]
    chart = figure(page, "Decode against context")
    assert "8 of 18 series" in chart.inner_text()
    assert sum("mlx" in name for name in chart.locator(".swatch").all_inner_texts()) == 4
    assert page.locator("[id$='-all'] tbody tr").count() == 36


def test_mlx_leads_with_its_pipelined_rate(browser, tmp_path):
    page = open_page(browser, report(tmp_path, [job(ms=10, backend="mlx")]))
    text = page.locator("#findings").inner_text()
    assert text.index("Decode makes 125 tokens/s pipelined") < text.index("It makes 100 tokens/s")
