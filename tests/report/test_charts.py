import itertools
import math
import re

import pytest

from kprof.records.stats import Estimate
from kprof.report import charts
from kprof.report import page as report
from kprof.report.crowding import spread
from kprof.report.parts import Chart, Section
from tests.records.samples import llm_result, write_reports
from tests.report.pages import open_page

CROWD = ["#aa0001", "#aa0002", "#aa0003", "#aa0004"]
SHADES = {(0, 0): (0, "best"), (1, 0): (0.5, "middle"), (2, 0): (1, "worst"), (3, 0): (None, "none")}
LONG = {
    name: [charts.Bar(f"{n} is a very long label indeed", 1, "1,000 (900)") for n in "ab"] for name in "xy"
}
# The colours of what is on top at the middle of each marker.
ON_TOP = """figure => [...figure.querySelectorAll("use[style*='#aa000']")].flatMap(marker => {
    marker.scrollIntoView({block: "center"});
    const {x, y, width, height} = marker.getBoundingClientRect();
    return width > 6 ? [document.elementFromPoint(x + width / 2, y + height / 2 + 2).style.fill] : [];
})"""
SHOWN_COLOURS = """figure => [...figure.querySelectorAll("path[style*='--link']")].map(getComputedStyle)
    .map(style => [style.fill, Number(style.opacity)])"""


def section(job):
    drawn = {
        "cut bar": charts.bars({"": [charts.Bar("a", 1, "1", low=0.5, high=9)]}, "ms"),
        "whole bar": charts.bars({"": [charts.Bar("a", 1, "1", low=0.5, high=1.4)]}, "ms"),
        "cut line": charts.lines([{1: Estimate(10, 0.1, 90), 2: Estimate(9, 8, 10)}], "x", "y", log=True),
        "whole line": charts.lines([{1: Estimate(10, 7, 14), 2: Estimate(9, 8, 10)}], "x", "y"),
        "crowd": charts.roofline([[(1, 10, colour) for colour in CROWD]], 100, 1000),
        "heat": charts.heatmap(SHADES, ("M", [1, 2, 3, 4]), ("N", [1])),
        "wide heat": charts.heatmap({(x, 0): (0, "12 of 24") for x in range(9)}, ("M", range(9)), ("N", [1])),
        "long labels": charts.bars(LONG),
        "long heat": charts.heatmap(
            {(x, y): (x / 9, "1.25") for x in range(7) for y in range(20)},
            ("M", [2**n for n in range(7, 14)]),
            ("N", [f"a long name {n}" for n in range(20)]),
        ),
        "many layers": charts.stacked_bars([("red", dict.fromkeys(range(126), 12345))], "layer", "ms"),
    }
    # Opening a page checks that no text overlaps another.
    for scale in (3e-4, 3e4):
        values = [scale, 3 * scale, 300 * scale]
        drawn |= {
            f"bars {scale}": charts.bars({"": [charts.Bar("a long label " * 2, scale, "1")]}, "GB/s"),
            f"strips {scale}": charts.strips([("a long label " * 2, values, "red")], "ms", None),
            f"roof {scale}": charts.roofline([[(value, value, "red") for value in values]], 100, 1000),
            f"lines {scale}": charts.lines(
                [{3**n: Estimate(scale, None, None) for n in range(12)}], "x", "y"
            ),
        }
    return Section(blocks=[Chart(title, svg) for title, svg in drawn.items()])


@pytest.fixture(scope="module")
def page(browser, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kprof.kinds.llm.section.section", section)
        report.render(reports := write_reports(tmp_path_factory.mktemp("charts"), {"a": llm_result()}))
    return open_page(browser, reports, 360)


def figure(page, title):
    return page.locator(f"figure[aria-label='{title}']")


@pytest.mark.parametrize(("chart", "arrowheads"), [("bar", 1), ("line", 2)])
def test_an_interval_that_is_cut_ends_in_an_arrowhead_and_says_so(page, chart, arrowheads):
    cut, whole = figure(page, f"cut {chart}"), figure(page, f"whole {chart}")
    marks = [one.locator("use:not([style*='--line'])").count() for one in (cut, whole)]
    assert marks[0] - marks[1] == arrowheads
    assert ["An arrowhead marks" in one.inner_text() for one in (cut, whole)] == [True, False]


def test_roofline_points_in_one_place_can_all_be_seen(page):
    assert figure(page, "crowd").evaluate(ON_TOP) == [f"rgb(170, 0, {n})" for n in (1, 2, 3, 4)]
    assert "a line leads to its true place" in figure(page, "crowd").inner_text()


def test_markers_stay_put_if_they_can_and_those_without_room_are_known():
    assert spread([(1, 1), (30, 30)], 8, (40, 40)) == [(1, 1), (30, 30)]
    places = spread([(1, 1)] * 40, 8, (40, 40))
    placed = list(filter(None, places))
    assert 5 < len(placed) < 40
    assert min(itertools.starmap(math.dist, itertools.combinations(placed, 2))) >= 8
    assert all(0 <= value <= 40 for place in placed for value in place)


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_the_best_cell_stands_out_most_and_the_key_agrees(page, scheme):
    page.emulate_media(color_scheme=scheme)
    panel = page.evaluate("getComputedStyle(document.querySelector('article')).backgroundColor")

    def contrast(fill, opacity):
        return opacity * math.dist(*([*map(int, re.findall(r"\d+", rgb))] for rgb in (fill, panel)))

    best, middle, worst, *key = itertools.starmap(contrast, figure(page, "heat").evaluate(SHOWN_COLOURS))
    assert best > middle > worst > 0
    assert key[::2] == [best, middle, worst]
    assert figure(page, "heat").locator("text").all_text_contents()[-2:] == ["best", "worst"]


def test_a_heatmap_that_is_too_wide_for_its_texts_is_turned(page):
    assert figure(page, "wide heat").locator("text", has_text="12 of 24").count() == 9


def test_no_text_leaves_its_chart(page):
    script = """() => [...document.querySelectorAll("svg text")].filter(text => {
        const [own, chart] = [text, text.ownerSVGElement].map(element => element.getBoundingClientRect());
        return own.left < chart.left - 1 || own.right > chart.right + 1;
    }).map(text => text.textContent)"""
    assert page.evaluate(script) == []
