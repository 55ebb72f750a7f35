"""The manual's commands and examples run, its reference is current, and its links lead somewhere."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
import typer

from kprof.cli import app
from kprof.kinds import KINDS
from kprof.plan.config import load_config
from kprof.plan.schema import schema_text
from tests.project import ROOT, kprof

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
STORED_RUN = ROOT / "tests/records/format_1"
SUBCOMMANDS = typer.main.get_command(app).commands
QWEN3_8B = {
    "model_type": "qwen3",
    "architectures": ["Qwen3ForCausalLM"],
    "dtype": "bfloat16",
    "num_hidden_layers": 36,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def commands(*programs):
    lines = (line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines())
    typed = (shlex.split(part, comments=True) for line in lines for part in line.split("&&"))
    return sorted({shlex.join(words) for words in typed if words and words[0] in programs})


def measures(command):
    """Or needs the reader's own script. Other tests run such commands on small inputs."""
    return re.search("kprof profile|--fail-on-regression|bench.py", command)


def is_dead(target, anchor):
    if not anchor or not target.exists():
        return not target.exists()
    headings = re.findall("^#+ (.*)", prose(target).lower(), re.MULTILINE)
    return anchor not in (re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings)


# Each command with the output that a page shows for it.
SHOWN = [
    block.removeprefix("$ ").split("\n", maxsplit=1) for page in PAGES for block in blocks(page, "console")
]
CONFIGS = [
    pytest.param(block, id=f"{page.name}-{index}")
    for page in PAGES
    for index, block in enumerate(blocks(page, "yaml"))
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
    for name in ("generated/profiler/reports/2026_01_15_10_30_00", "models", "../main", "Qwen/Qwen3-8B"):
        (folder / name).mkdir(parents=True)
    (folder / "Qwen/Qwen3-8B/config.json").write_text(json.dumps(QWEN3_8B))  # A folder wins over a hub id.
    (folder / "models/my-model-Q4_K_M.gguf").touch()
    (folder / "bench.py").touch()
    shutil.copy(
        folder / "config/synthetic_trace.csv", next(folder.glob("generated/*/*/*")) / "ops_perf_results.csv"
    )
    return folder


def test_the_reference_is_current():
    reference = runpy.run_path(str(ROOT / "docs/reference.py"))
    assert reference["PAGE"].read_text() == reference["page"](), "run `make docs`"


def test_every_key_has_a_description_in_the_schema():
    schema = json.loads(schema_text())
    parts = {
        "file": schema,
        "experiment": schema["properties"]["experiments"]["items"],
        "machine": schema["properties"]["machines"]["additionalProperties"],
        **schema["definitions"],
    }
    keys = [(name, *key) for name, part in parts.items() for key in part.get("properties", {}).items()]
    bare = {f"{name}.{key}" for name, key, about in keys if not about.get("description")}
    # Each kind repeats these two keys of `experiment`.
    assert bare == {f"{kind}.{key}" for kind in KINDS for key in ("name", "kind")}


@pytest.mark.parametrize("text", CONFIGS)
def test_each_config_is_valid(text, folder, monkeypatch):
    monkeypatch.chdir(folder)
    if text.startswith("target:"):
        text = f"experiments:\n- name: one\n  kind: sweep\n  kernel: flash_attention\n  {text}"
    (folder / "shown.yaml").write_text(text)
    config = load_config(folder / "shown.yaml")
    assert config.jobs or config.copied()


@pytest.mark.parametrize("command", sorted({*commands("kprof"), *(command for command, _ in SHOWN)}))
def test_each_kprof_command_parses(command):
    _, name, *arguments = shlex.split(command)
    parsed = SUBCOMMANDS[name].make_context(name, arguments)
    assert not parsed.args


def test_commands_in_sentences_and_tables_have_those_options():
    mentions = [span for page in PAGES for span in re.findall(r"`kprof ([a-z][^`]*)`", prose(page))]
    assert mentions
    for mention in mentions:
        name, *words = mention.partition(" -- ")[0].split()
        options = {option for parameter in SUBCOMMANDS[name].params for option in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= options, mention


@pytest.mark.parametrize("command", [each for each in commands("kprof") if not measures(each)])
def test_each_quick_command_runs(command, folder):
    """`kprof run` only plans."""
    _, name, *arguments = shlex.split(command)
    if name == "run":
        arguments += ["--dry-run"] if "--" in arguments else ["--", "--dry-run"]
    elif name == "compare":
        shutil.copytree(STORED_RUN, folder / "reports")
    said = {
        "init": "Wrote",
        "run": "Probing",
        "compare": "same",
        "trace": "device ops",
        "clean": "Nothing to",
    }
    assert said[name] in kprof(folder, name, *arguments, KPROF_CACHE=str(folder / "cache"))


@pytest.mark.parametrize(
    ("command", "shown"), [pytest.param(*each, id=each[0]) for each in SHOWN if not measures(each[0])]
)
def test_the_output_that_is_shown_is_the_commands_own(command, shown, folder):
    """A line of three dots stands for any lines."""
    if "prune" in command and sys.platform != "linux":
        pytest.skip("Triton runs only on Linux")
    rest = kprof(folder, *shlex.split(command)[1:])
    for part in filter(None, re.split(r"(?m)^\.\.\.\n", shown)):
        assert part in rest
        rest = rest.partition(part)[2]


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


def test_the_example_of_load_prints_decode_rates(tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "tests/records/format_1_all_kinds", tmp_path / "reports")
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/results.md", "python")[0], {})
    assert re.search(r"moe\[.*\] +\d+\.\d+", capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose(page))
    assert [(name, at) for name, at in links if is_dead(page.parent / name if name else page, at)] == []
    named = re.findall(r"(?:benchmarks|config)/[\w/]+\.\w+", prose(page))
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_messages_and_examples_point_to_pages_that_exist():
    files = [*ROOT.glob("kprof/**/*.py"), *ROOT.glob("config/**/*.yaml"), ROOT / "reports/README.md"]
    links = {link for file in files for link in re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", file.read_text())}
    assert links
    assert [(name, anchor) for name, anchor in links if is_dead(ROOT / name, anchor)] == []
