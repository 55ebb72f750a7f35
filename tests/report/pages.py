"""Opens a report in Chromium, and checks what must hold for every page."""

import csv
import re

OVERLAPS = """() => [...document.querySelectorAll("svg")].flatMap(svg => {
    const texts = [...svg.querySelectorAll("text")].map(t => [t.textContent, t.getBoundingClientRect()]);
    const apart = (a, b) => a.right <= b.left + 1 || b.right <= a.left + 1
        || a.bottom <= b.top + 3 || b.bottom <= a.top + 3;
    return texts.flatMap(([name, a], i) => texts.slice(i + 1)
        .filter(([, b]) => !apart(a, b)).map(([other]) => [name, other]));
})"""
# One to a file beside the page counts too, since the page may be sent alone.
DEAD_LINKS = """() => [...document.links].map(a => a.getAttribute("href"))
    .filter(href => !href.startsWith("data:"))
    .filter(href => !(href[0] == "#" && document.getElementById(href.slice(1))))"""


def open_folded(browser, reports, width=1200, scheme="light", **options):
    """As a reader finds it."""
    viewport = {"width": width, "height": 900}
    page = browser.new_page(viewport=viewport, color_scheme=scheme, offline=True, **options)
    address, problems = (reports / "report.html").as_uri(), []
    page.on("request", lambda request: request.url == address or problems.append(request.url))
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.message))
    page.goto(address)
    assert problems == []
    return page


def open_page(browser, reports, width=1200, scheme="light"):
    page = open_folded(browser, reports, width, scheme)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(OVERLAPS) == []
    assert page.evaluate(DEAD_LINKS) == []
    assert not re.search(r"\b(nan|inf|None)\b", " ".join(page.locator("p, td, dd, svg").all_text_contents()))
    return page


def part(page, title):
    """The first table or code block with this in its title."""
    return page.locator(f"details:not(.job > *):has(> summary:has-text('{title}'))").first


def saved_csv(page, title, within="body"):
    """The name of the file that a table's button saves, and its rows."""
    with page.expect_download() as saved:
        part(page.locator(within), title).get_by_role("button", name="CSV").click()
    with saved.value.path().open(encoding="utf-8-sig", newline="") as file:
        return saved.value.suggested_filename, list(csv.reader(file))
