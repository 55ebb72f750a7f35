"""A page of every kind and outcome, as it is read: folded, on a phone, on paper and sent alone."""

import json
import re
import shutil

import pytest

from kprof.pipeline.aggregate import Expected, aggregate
from kprof.records.run import Run
from kprof.report.page import render
from tests.compare.runs import scaled, write_run
from tests.compare.runs import timed as timed_result
from tests.kinds.sweep.test_section import moe_result
from tests.records.samples import llm_result
from tests.records.test_formats import ALL_KINDS
from tests.records.variants import outcomes
from tests.report.pages import open_folded, open_page, part, saved_csv

REASON = "shared memory: needs 122,880 bytes, and a block on this GPU may have no more than 101,376"
# Whether the element is on the screen with nothing over it.
UNCOVERED = """element => {
    const {x, y, width, height} = element.getClientRects()[0];
    return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}"""
CUT_OFF = """selector => [...document.querySelectorAll(selector)].filter(element =>
    element.getBoundingClientRect().right > innerWidth || element.scrollWidth > element.clientWidth + 1
        || element.scrollHeight > element.clientHeight + 1)
    .map(element => element.textContent.slice(0, 80))"""
HIDDEN = """() => [...document.querySelectorAll("table, svg, pre, p")]
    .filter(element => !element.checkVisibility()).length"""


def step(mlp_factor):
    result = timed_result(scaled(mlp_factor, "mlp"), phases=("prefill", "decode"))
    for timing in result.timings:
        timing.tokens, timing.method = 1, "signposts"
    return result


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder, run = tmp_path_factory.mktemp("reading"), Run.read(ALL_KINDS / "run.json")
    jobs = [Expected(e.experiment, e.job, e.kind, e.axes, ALL_KINDS / e.result) for e in run.entries]
    sweep = moe_result(32)
    rejected = {"outcome": "rejected", "reason": REASON, "median_ms": None}
    sweep.facts.rows[-1] = sweep.facts.rows[-1].model_copy(update=rejected)
    for name, result in {"tuning": sweep, "slowed": step(3)}.items():
        result.write(folder / f"{name}.json")
        jobs.append(Expected(name, name, result.kind, {}, folder / f"{name}.json"))
    (folder / "broken.log").write_text("a line of the log\n" * 60 + "kprof: failed: it broke")
    jobs.append(Expected("broken", "broken", "llm", {}, folder / "broken.json"))
    baseline = write_run(folder / "before", ("slowed", {}, step(2)))
    assert aggregate(folder / "reports", jobs, {}, "config.yaml", "", "kprof run", baseline=baseline) == []
    run = Run.read(folder / "reports/run.json")
    run.entries[0].variants = outcomes()
    run.write(folder / "reports/run.json")
    render(folder / "reports")
    return folder / "reports"


@pytest.fixture(scope="module")
def alone(reports, tmp_path_factory):
    shutil.copy(reports / "report.html", folder := tmp_path_factory.mktemp("alone"))
    return folder


@pytest.fixture(scope="module")
def unfolded(browser, alone):
    return open_page(browser, alone)


def test_jobs_are_folded_until_asked_for(browser, alone):
    page = open_folded(browser, alone)
    assert page.locator(".job table:visible, .job svg:visible").count() == 0
    assert max(job.bounding_box()["height"] for job in page.locator(".job").all()) < 60
    page.get_by_role("button", name="Unfold").click()
    assert page.locator(".job > details[open]").count() == 12
    page.get_by_role("button", name="Fold", exact=True).click()
    assert page.locator(".job > details[open]").count() == 0


@pytest.mark.parametrize("width", [1200, 360])
def test_evidence_opens_with_its_job_and_its_finding_and_leads_back(browser, alone, width):
    page = open_folded(browser, alone, width)
    for job in ("moe[context=4,threads=1]", "tuning"):
        lead = page.locator(".finding", has=page.locator(f"a:text-is('{job.partition('[')[0]}')")).locator(
            ".lead"
        )
        said = lead.inner_text().partition(" Evidence")[0]
        lead.get_by_text("Evidence").click()
        cited = page.locator(":target .cited")
        assert cited.inner_text().startswith(job)
        assert said in cited.inner_text()
        assert cited.locator("b").evaluate(UNCOVERED)
        assert page.locator("details:has(> :target) > summary").evaluate(UNCOVERED)
        assert page.locator("nav a").first.evaluate(UNCOVERED)
        cited.get_by_text("Back to the finding").first.click()
        assert page.locator(":target").inner_text().startswith(said)
        assert page.locator(":target").evaluate(UNCOVERED)


def test_every_link_opens_what_it_leads_to_and_every_finding_is_repeated_there(browser, alone):
    page = open_folded(browser, alone)
    script = """() => [...document.querySelectorAll("a[href^='#']")].filter(link => {
        document.querySelectorAll("details").forEach(details => details.open = false);
        link.click();
        const target = document.getElementById(link.hash.slice(1));
        const shown = target.matches(".job") ? target.firstElementChild.open : target.checkVisibility();
        const back = target.querySelector(`[href='#${link.parentNode.id}']`);
        return !shown || link.matches(".evidence") && !back;
    }).map(link => link.hash)"""
    assert page.evaluate(script) == []
    ids = page.evaluate("[...document.querySelectorAll('main [id]:not(svg *)')].map(e => e.id)")
    assert len(ids) == len(set(ids))


def test_an_address_with_an_anchor_opens_there_even_without_the_script(browser, alone, unfolded):
    anchor = unfolded.locator("[id$='-configs']").last.get_attribute("id")
    for script in (True, False):
        page = browser.new_page(java_script_enabled=script)
        page.goto(f"{(alone / 'report.html').as_uri()}#{anchor}")
        assert page.locator(f"#{anchor} table").is_visible()


def test_the_contents_stay_in_view_and_mark_the_place(browser, alone):
    page = open_folded(browser, alone, 360)
    page.get_by_role("button", name="Unfold").click()
    page.locator("[id^='experiment-tuning']").evaluate("section => section.scrollIntoView()")
    assert page.wait_for_selector("nav [aria-current]:text-is('tuning')").evaluate(UNCOVERED)
    page.locator("nav").get_by_text("Findings").click()
    assert page.locator("#findings h2").evaluate(UNCOVERED)


@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (768, "light"), (1200, "light")])
def test_no_sentence_is_cut_off_and_chart_text_can_be_read(browser, alone, width, scheme):
    page = open_page(browser, alone, width, scheme)
    assert page.locator("td", has_text=REASON).count() == 1
    assert page.evaluate(CUT_OFF, "td.wraps") == []
    sizes = """() => [...document.querySelectorAll("svg text")]
        .map(text => parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a)"""
    assert min(page.evaluate(sizes)) >= 10


def test_all_of_it_prints_in_dark_ink_and_is_folded_again_afterwards(browser, alone):
    page = open_folded(browser, alone, 700, "dark")  # As wide as a sheet.
    folded = page.evaluate(HIDDEN)
    page.evaluate(f"addEventListener('beforeprint', () => {{ window.unprinted = ({HIDDEN})() }})")
    page.pdf(page_ranges="1")
    assert page.evaluate("unprinted") == 0
    assert page.evaluate(HIDDEN) == folded > 0
    page.emulate_media(media="print")  # Which runs no script.
    assert page.evaluate(HIDDEN) == 0
    assert page.evaluate(CUT_OFF, "table, pre, .scroll") == []
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(27, 31, 36)"
    assert page.locator("nav:visible, input:visible").count() == 0


def test_sent_alone_it_still_holds_the_tuned_file(unfolded, reports):
    with unfolded.expect_download() as saved:
        part(unfolded, "Tuned MoE file").locator("a[download]").first.click()
    (written,) = (path for path in reports.rglob("*.json") if path.name == saved.value.suggested_filename)
    assert json.loads(saved.value.path().read_text()) == json.loads(written.read_text())


def test_a_timed_sweep_is_saved_with_its_job_and_target(unfolded):
    name, (header, best, *_) = saved_csv(unfolded, "Fastest configs", "[id^='experiment-tuning']")
    assert name == "tuning-fastest-configs.csv"
    expected = {"job": "tuning", "target": "NVIDIA H200 NVL", "BLOCK_SIZE_M": "32", "Time (ms)": "1.00"}
    expected |= {"Shared bytes": "40960", "Occupancy (limit)": "25% (registers)"}
    assert dict(zip(header, best, strict=True)).items() >= expected.items()


def test_failed_and_skipped_jobs_say_why(browser, alone):
    page = open_folded(browser, alone)
    for name, status, why in (("broken", "failed", "a line of the log"), ("no-gpu", "skipped", "no device")):
        page.locator(".finding", has=page.locator(f".badge.{status}")).get_by_role("link", name=name).click()
        assert page.locator(":target summary .badge").inner_text() == status
        assert why in page.locator(":target").inner_text()


def test_a_baselines_verdicts_stand_with_the_stage_that_changed(unfolded):
    assert "slowed decode is slower: it takes 1.38 times" in unfolded.locator("#baseline .cited").inner_text()
    name, (header, *rows) = saved_csv(unfolded, "Stages that account")
    assert name == "baseline-stages-that-account-for-the-change.csv"
    assert {(row[0], row[header.index("Stage")]) for row in rows} == {("slowed", "layers.*.mlp")}


def test_every_variant_is_in_view_and_only_a_right_and_faster_one_is_recommended(browser, alone):
    page = open_folded(browser, alone, 360)
    said = {
        text.split()[1].rstrip(":,"): text
        for text in page.locator(".finding p:visible", has_text=re.compile("^Variant ")).all_inner_texts()
    }
    assert said.keys() == {outcome.name for outcome in outcomes()}
    assert [name for name, text in said.items() if "to use it" in text] == ["compiled"]
    page.locator(".finding p", has_text="Variant int4").get_by_text("Evidence").click()
    assert "at 95 of 256 positions" in page.locator(":target .cited").inner_text()
    page.get_by_label("Filter Variants").fill("faster")
    header, *rows = saved_csv(page, "Variants")[1]
    columns = [header.index(name) for name in ("Variant", "Agrees", "Ratio")]
    assert [[row[at] for at in columns] for row in rows] == [
        ["compiled", "yes", "0.77"],
        ["int4", "no", "0.60"],
    ]


def test_peak_memories_that_count_different_things_are_kept_apart(browser, tmp_path):
    jobs = []
    for backend, method in (("torch", "resident memory"), ("mlx", "arrays that MLX holds")):
        (result := llm_result()).facts.peak_method = method
        result.settings["context"] = 8
        jobs.append(("a", {"backend": backend, "context": 8, "batch": 1}, result))
    render(reports := write_run(tmp_path / "run", *jobs))
    page = open_page(browser, reports)
    assert [row[-2:] for row in saved_csv(page, "All jobs")[1]] == [
        ["Peak memory: resident memory (B)", "Peak memory: arrays that MLX holds (B)"],
        ["5000000000", ""],
        ["", "5000000000"],
    ]
    assert "arrays that MLX holds" in page.locator(".tiles div", has_text="Peak memory").last.inner_text()
    assert "arrays that MLX holds" in (reports / "tables/jobs.csv").read_text()
    assert saved_csv(page, "All jobs")[1][0][:4] == [
        "experiment",
        "Backend",
        "Decode",
        "Decode: 95% interval",
    ]
