"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from kprof.plan.config import load_config
from tests.models.families import write_config
from tests.project import ROOT, kprof

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
STORED_RUN = ROOT / "tests/records/format_1"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def commands(*programs):
    lines = (line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines())
    typed = (shlex.split(part, comments=True) for line in lines for part in line.split("&&"))
    return sorted({shlex.join(words) for words in typed if words and words[0] in programs})


CONFIGS = [
    pytest.param(block, id=f"{page.name}-{index}")
    for page in PAGES
    for index, block in enumerate(blocks(page, "yaml"))
    if re.match("(experiments|machines):", block)
]


@pytest.fixture
def folder(tmp_path):
    """With a file under each name that the manual makes up."""
    folder = shutil.copytree(ROOT / "config", tmp_path / "work/config").parent
    for name in ("../baseline", "from-the-mac"):
        shutil.copytree(STORED_RUN, folder / name)
    (folder / "my_model.py").write_text(blocks("docs/replay.md", "python")[0])
    for name, page in (("my.yaml", "docs/configuration.md"), ("cluster.yaml", "docs/clusters.md")):
        (folder / name).write_text(blocks(page, "yaml")[0])
    for name in ("generated/profiler/reports/2026_01_15_10_30_00", "models", "../main"):
        (folder / name).mkdir(parents=True)
    (folder / "models/my-model-Q4_K_M.gguf").touch()
    (folder / "bench.py").touch()
    shutil.copy(
        folder / "config/synthetic_trace.csv", next(folder.glob("generated/*/*/*")) / "ops_perf_results.csv"
    )
    return folder


@pytest.mark.parametrize("text", CONFIGS)
def test_each_config_is_valid(text, folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "shown.yaml").write_text(text)
    config = load_config(folder / "shown.yaml")
    assert config.jobs or config.copied()


@pytest.mark.parametrize("command", commands("kprof"))
def test_each_kprof_command_runs(command, folder):
    """Those that would measure a real model only plan it. tests/workflow runs them on small ones."""
    _, *arguments = shlex.split(command)
    if arguments[0] == "run":
        arguments += ["--dry-run"] if "--" in arguments else ["--", "--dry-run"]
    elif arguments[0] == "estimate":  # A config of its own needs no hub.
        arguments[1] = str(write_config(folder / "models", "llama"))
    elif arguments[0] == "profile":
        arguments.append("--help")  # Which still refuses an option that it lacks.
    elif arguments[0] == "compare":
        shutil.copytree(STORED_RUN, folder / "reports")
    elif arguments[0] == "prune" and sys.platform != "linux":
        pytest.skip("Triton runs only on Linux")
    shown = {"run": "Probing", "compare": "same", "prune": "rejected", "trace": "device ops"}
    shown["clean"] = "Nothing to remove"
    shown["estimate"] = "modelled"
    shown["profile"] = "Time a model"
    assert shown.get(arguments[0], "kprof") in kprof(folder, *arguments, KPROF_CACHE=str(folder / "cache"))


@pytest.mark.parametrize("command", commands("make", "snakemake"))
def test_each_command_for_a_checkout_has_a_plan(command, folder):
    program, *arguments = shlex.split(command)
    start = {
        "make": ["make", "-C", ROOT],
        "snakemake": [sys.executable, "-m", program, "-s", ROOT / "Snakefile"],
    }
    subprocess.run([*start[program], "--dry-run", *arguments], cwd=folder, check=True)


def test_the_examples_of_search_find_the_best_config():
    names = {}
    for block in blocks("docs/search.md", "python"):
        exec(block, names)
        assert names["measure"](names["best"]) == 1000 / 16384


def test_the_example_of_instrument_sends_what_the_page_says(capsys):
    exec(blocks("docs/signposts.md", "python")[1], {})
    block = "m:eval0.block{} c:attention c:other m:eval0"
    expected = f"eager m:eval0 {block.format(0)} {block.format(1)} c:head c:other m:other eager_end"
    assert capsys.readouterr().out.split() == expected.split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    def dead(name, anchor):
        target = page.parent / name if name else page
        if not anchor or not target.exists():
            return not target.exists()
        headings = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE)
        return anchor not in (re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings)

    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    assert [link for link in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose) if dead(*link)] == []
    assert [
        name for name in re.findall(r"(?:benchmarks|config)/[\w/]+\.\w+", prose) if not (ROOT / name).exists()
    ] == []
