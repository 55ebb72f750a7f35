import pytest

from kprof.report import page as report
from kprof.report.parts import Finding, Section, Table
from tests.records.samples import llm_result, write_reports
from tests.report.pages import open_page, part, saved_csv

DASH, TIMES = "\N{EN DASH}", "\N{MULTIPLICATION SIGN}"
FORMULA = '=1+"a", b'
COLUMNS = ("Name", "Time", "Size", "BLOCK_\N{ZERO WIDTH SPACE}M", "Interval", "Share", "Gain")
ROWS = [
    ["layer 10", "1.20 s", "999 B", "49,152", "1.1 to 2 s", "0.1%", f"10.00{TIMES}"],
    ["layer 9", "12.0\N{NO-BREAK SPACE}µs", DASH, "512", "900 µs to 9.0 ms", "<0.1%", "baseline"],
    [FORMULA, "-0.500 ms", "2.50 GB", "1,048,576", "0.9 to 1.1 ms", "-75%", f"2.00{TIMES}"],
    ["head", "1,100 ms", "1.00 kB", "", "-2 to 1 ms", "9.5%", DASH],
    ["", DASH, DASH, DASH, DASH, DASH, DASH],
]


def section(job):
    blocks = [
        Table("My table", COLUMNS, ROWS, anchor="t", text_columns=5),
        Table("One row", ("@cmd", "Job"), [[" +1+1", "-2+3"]]),
        Table("Of several", ("Name",), [["x"]], about={"target": "h100"}),
    ]
    return Section([Finding("Found.", "t")], blocks=blocks)


@pytest.fixture(scope="module")
def page(browser, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kprof.kinds.llm.section.section", section)
        report.render(reports := write_reports(tmp_path_factory.mktemp("tables"), {"=a": llm_result()}))
    return open_page(browser, reports)


@pytest.fixture
def typed(page):
    yield (field := page.get_by_label("Filter My table")).fill
    field.fill("")


def order(page):
    names = page.locator("#t tbody tr:visible td:first-child").all_inner_texts()
    return [[row[0] for row in ROWS].index(name) for name in names]


@pytest.mark.parametrize(
    ("column", "ascending", "descending"),
    [
        ("Name", [2, 3, 1, 0, 4], [0, 1, 3, 2, 4]),
        ("Time", [2, 1, 3, 0, 4], [0, 3, 1, 2, 4]),
        ("Size", [0, 3, 2, 1, 4], [2, 3, 0, 1, 4]),
        ("BLOCK", [1, 0, 2, 3, 4], [2, 0, 1, 4, 3]),
        ("Interval", [3, 2, 1, 0, 4], [0, 1, 2, 3, 4]),
        ("Share", [2, 1, 0, 3, 4], [3, 0, 1, 2, 4]),
        ("Gain", [2, 0, 1, 3, 4], [0, 2, 1, 3, 4]),
    ],
)
def test_a_column_sorts_by_value_across_units_with_unknowns_last(page, column, ascending, descending):
    seen = []
    for _ in range(3):
        page.locator("#t th button", has_text=column).click()
        seen.append(order(page))
    assert seen == [ascending, descending, [0, 1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("words", "rows"), [("LAYER µs", [1]), ("12.0 us", [1]), ("49152", [0]), ("00x", [0, 2]), ("absent", [])]
)
def test_a_filter_says_how_many_rows_match(page, typed, words, rows):
    assert page.locator("#t output").inner_text() == "5 rows"
    typed(words)
    assert (order(page), page.locator("#t output").inner_text()) == (rows, f"{len(rows)} of 5 rows")


def test_every_table_has_a_filter_however_short(page):
    assert page.get_by_role("searchbox").count() == page.locator("table").count()
    assert part(page, "One row").locator("output").inner_text() == "1 row"


def test_the_rows_that_a_filter_leaves_are_saved_as_data(page, typed):
    typed("a")
    name, (header, *rows) = saved_csv(page, "My table")
    assert name == "a-my-table.csv"
    assert header[:3] == ["experiment", "job", "device"]
    assert {tuple(row[:3]) for row in rows} == {("'=a", "'=a", "Chip 9")}
    assert [row[3:] for row in (header, *rows)] == [
        ["Name", "Time (ms)", "Size (B)", "BLOCK_M", "Interval", "Share (%)", "Gain"],
        ["layer 10", "1200", "999", "49152", "1.1 to 2 s", "0.1", "10.00"],
        ["layer 9", "0.012", "", "512", "900 µs to 9.0 ms", "<0.1%", "baseline"],
        [f"'{FORMULA}", "-0.500", "2500000000", "1048576", "0.9 to 1.1 ms", "-75", "2.00"],
        ["head", "1100", "1000", "", "'-2 to 1 ms", "9.5", ""],
    ]


def test_no_heading_or_cell_becomes_a_formula_and_no_column_comes_twice(page):
    assert saved_csv(page, "One row")[1] == [
        ["experiment", "device", "'@cmd", "Job"],
        ["'=a", "Chip 9", "'+1+1", "'-2+3"],
    ]


def test_a_table_of_several_jobs_names_none_of_them(page):
    rows = [["experiment", "target", "Name"], ["'=a", "h100", "x"]]
    assert saved_csv(page, "Of several") == ("a-h100-of-several.csv", rows)
