import pytest

from kprof.errors import KprofError
from kprof.records.warning import ResultWarning
from kprof.report import formatting
from kprof.report.page import render
from tests.records.samples import llm_result, write_reports
from tests.report.pages import open_page

HOSTILE = "<img src=x onerror=alert(1)>\"'$\\frac{$</svg>{{7*7}}"


def rendered(tmp_path, results, probes=None):
    reports = write_reports(tmp_path, results, probes)
    render(reports)
    return reports


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (380, "dark")])
def test_the_page_opens_with_findings_computed_from_the_data(browser, tmp_path, width, scheme):
    page = open_page(browser, rendered(tmp_path, {"a": llm_result()}), width, scheme)
    lead = page.locator(".finding .lead")
    assert lead.inner_text().startswith(
        "Decode spends 60% in the experts, at 75% of memory bandwidth. "
        "It makes 50.0 tokens/s (47.6 to 52.6); the bandwidth ceiling allows 100 tokens/s."
    )
    assert lead.bounding_box()["y"] < 400
    assert "400 tokens/s, at 40% of the float32 matmul ceiling" in page.locator(".finding .more").inner_text()
    assert page.locator(".summary").inner_text().split("\n") == [
        "decode 20.0 ms",
        "experts 60%",
        "50% of bandwidth",
        "5.0% of matmul peak",
        "measured ±5.0%, 7 samples",
    ]
    assert page.locator("h4").all_inner_texts() == [
        "Where the time goes",
        "Each layer in decode",
        "Roofline",
        "Samples",
    ]
    assert page.locator("h2").all_inner_texts() == ["Findings", "a llm", "Machine", "Reproduce"]
    ink = page.evaluate("getComputedStyle(document.querySelector('svg text')).fill")
    assert ink == page.evaluate("getComputedStyle(document.querySelector('.note')).color")


def test_all_user_text_stays_text(browser, tmp_path):
    result = llm_result(kind="<b>$x_{$</b>")
    result.settings["model"] = result.command = HOSTILE
    result.warnings = [ResultWarning(code="x", message=HOSTILE, next_step=f"`{HOSTILE}`")]
    page = open_page(
        browser, rendered(tmp_path, {HOSTILE: result, "b": f"{HOSTILE}\nkprof: failed: {HOSTILE}"})
    )
    assert page.locator("img, main script, svg b, td b").count() == 0
    assert page.locator("h3").first.inner_text() == HOSTILE
    assert "<b>$x_{$</b>" in page.locator("svg text").all_text_contents()


def test_a_failure_comes_first_with_its_log(browser, tmp_path):
    page = open_page(
        browser, rendered(tmp_path, {"a": llm_result(), "b": "last words\nkprof: failed: it broke"})
    )
    assert page.locator(".finding").first.inner_text().split() == ["b", "failed", "it", "broke"]
    assert "last words" in page.locator(".job pre").inner_text()


def test_without_ceilings_nothing_is_said_of_them(browser, tmp_path):
    page = open_page(browser, rendered(tmp_path, {"a": llm_result()}, probes=[]))
    assert "ceiling" not in page.locator("#findings").inner_text()
    assert "Roofline" not in page.locator("h4").all_inner_texts()


@pytest.mark.parametrize(("times", "named"), [((1, 1, 3, 1), True), ((1, 1.1, 1.2, 1), False)])
def test_a_layer_that_stands_out_is_named(tmp_path, times, named):
    html = (rendered(tmp_path, {"a": llm_result(times)}) / "report.html").read_text()
    assert ("layers.2.attn takes 3.00 ms in decode, against 1.00 ms" in html) == named
    assert ("in other layers" in html) == named


def test_a_section_that_cannot_be_drawn_costs_no_other_and_is_an_error(tmp_path):
    with pytest.raises(KprofError, match="section of b"):
        rendered(tmp_path, {"a": llm_result(), "b": llm_result().model_copy(update={"timings": []})})
    assert "Decode spends 60%" in (tmp_path / "reports/report.html").read_text()


def test_figures_keep_three_digits_across_unit_boundaries():
    assert [formatting.size(n) for n in (0, 999, 999_600, 2.5e9)] == ["0 B", "999 B", "1.00 MB", "2.50 GB"]
    assert [formatting.duration(ms) for ms in (0.0123, -0.5, 99.96, 999.7)] == [
        "12.3 µs",
        "-0.500 ms",
        "100 ms",
        "1.00 s",
    ]
