"""The manual's examples run, and its links lead somewhere."""

import re

import pytest

from kprof.plan.config import load_config
from tests.project import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/configuration.md", "docs/llm.md", "docs/ffn.md", "docs/replay.md"]
)
def test_the_example_config_is_valid(page, tmp_path):
    (tmp_path / "my_model.py").write_text(blocks("docs/replay.md", "python")[0])
    (tmp_path / "config.yaml").write_text(blocks(page, "yaml")[0])
    assert load_config(tmp_path / "config.yaml").jobs


def test_the_example_of_instrument_sends_what_the_page_says(capsys):
    exec(blocks("docs/signposts.md", "python")[1], {})
    block = "m:eval0.block{} c:attention c:other m:eval0"
    expected = f"eager m:eval0 {block.format(0)} {block.format(1)} c:head c:other m:other eager_end"
    assert capsys.readouterr().out.split() == expected.split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    assert [link for link in links if not (page.parent / link).exists()] == []
