import csv

import pytest

from kprof.report import page as report
from kprof.report.parts import Finding, Section, Table
from tests.records.samples import llm_result, write_reports
from tests.report.pages import open_page

ROWS = [
    ["layer 10", "1.20 s", "999 B"],
    ["layer 9", "12.0 µs", "\N{EN DASH}"],
    ['=1+"a", b', "-0.500 ms", "2.50 GB"],
    ["head", "1,100 ms", "1.00 kB"],
    *([f"x{n}", "\N{EN DASH}", "\N{EN DASH}"] for n in range(5)),
]


def section(job):
    return Section(
        [Finding("Found.", "t")], blocks=[Table("My table", ("Name", "Time", "Size"), ROWS, anchor="t")]
    )


@pytest.fixture
def page(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("kprof.kinds.llm.section.section", section)
    report.render(reports := write_reports(tmp_path, {"a": llm_result()}))
    return open_page(browser, reports)


def names(page):
    return page.locator("#t tbody tr:visible td:first-child").all_inner_texts()


def test_a_column_sorts_by_value_across_units_with_unknowns_last(page):
    time, size, name = (page.locator("#t th button", has_text=text) for text in ("Time", "Size", "Name"))
    time.click()
    assert names(page)[:4] == [ROWS[2][0], "layer 9", "head", "layer 10"]
    time.click()
    assert names(page)[:4] == ["layer 10", "head", "layer 9", ROWS[2][0]]
    time.click()
    assert names(page) == [row[0] for row in ROWS]
    size.click()
    assert names(page)[:3] == ["layer 10", "head", ROWS[2][0]]
    name.click()
    assert names(page)[2:4] == ["layer 9", "layer 10"]


def test_the_rows_that_a_filter_leaves_are_saved_as_text(page):
    page.get_by_label("Filter My table").fill("LAYER µs")
    assert names(page) == ["layer 9"]
    page.get_by_label("Filter My table").fill("B")
    with page.expect_download() as saved:
        page.locator("details", has_text="My table").get_by_role("button", name="CSV").click()
    assert saved.value.suggested_filename == "my-table.csv"
    with saved.value.path().open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [
            ["Name", "Time", "Size"],
            ROWS[0],
            [f"'{ROWS[2][0]}", "-0.500 ms", "2.50 GB"],
            ROWS[3],
        ]
