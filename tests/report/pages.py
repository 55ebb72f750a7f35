"""Opens a report in Chromium, and checks what must hold for every page."""

import re

OVERLAPS = """() => [...document.querySelectorAll("svg")].flatMap(svg => {
    const texts = [...svg.querySelectorAll("text")].map(t => [t.textContent, t.getBoundingClientRect()]);
    const apart = (a, b) => a.right <= b.left + 1 || b.right <= a.left + 1
        || a.bottom <= b.top + 3 || b.bottom <= a.top + 3;
    return texts.flatMap(([name, a], i) => texts.slice(i + 1)
        .filter(([, b]) => !apart(a, b)).map(([other]) => [name, other]));
})"""
DEAD_LINKS = """() => [...document.querySelectorAll("a[href^='#']")]
    .map(a => a.getAttribute("href")).filter(href => !document.getElementById(href.slice(1)))"""


def open_page(browser, reports, width=1200, scheme="light"):
    page = browser.new_page(viewport={"width": width, "height": 900}, color_scheme=scheme, offline=True)
    address, problems = (reports / "report.html").as_uri(), []
    page.on("request", lambda request: request.url == address or problems.append(request.url))
    page.on("console", lambda message: problems.append(message.text))
    page.goto(address)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert problems == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(OVERLAPS) == []
    assert page.evaluate(DEAD_LINKS) == []
    assert not re.search(r"\b(nan|inf|None)\b", " ".join(page.locator("p, td, dd, svg").all_text_contents()))
    return page
