"""`kprof compare`: its three outputs and its exit statuses."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import typer
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from kprof.cli.compare import compare
from kprof.errors import KprofError
from kprof.records.machine import DeviceInfo
from kprof.records.warning import ResultWarning
from tests.compare.runs import scaled, timed, write_run
from tests.project import ROOT
from tests.records.samples import HOST

app = typer.Typer()
app.command()(compare)


def kprof_compare(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def runs(tmp_path):
    new = timed(scaled(1.5, "mlp"), versions={"torch": "2"})
    return write_run(tmp_path / "old run", timed()), write_run(tmp_path / "new", new)


def test_the_terminal_names_the_change_its_stage_and_what_differs(runs):
    done = kprof_compare(*runs)
    assert done.exit_code == 0
    assert "job decode is slower: it takes 1.30 times as long" in done.stdout
    assert "layers.*.mlp went from 6.00 ms to 9.00 ms, which is 100% of the change" in done.stdout
    assert ["version", "torch", "1", "2", "job"] in [line.split() for line in done.stdout.splitlines()]


def test_json_is_a_list_of_rows_whatever_the_exit_status(runs):
    done = kprof_compare(*runs, "--json", "--fail-on-regression")
    (row,) = json.loads(done.stdout)
    assert (row["job"], row["phase"], row["verdict"], done.exit_code) == ("job", "decode", "slower", 1)
    assert row["ratio"] == pytest.approx(1.3, rel=0.005)


CPU = DeviceInfo(id="cpu", name="Chip")


def test_a_slowdown_that_the_calibration_loop_excuses_is_named(tmp_path):
    old = write_run(tmp_path / "old", timed(pace=1, device=CPU))
    new = write_run(tmp_path / "new", timed(scaled(1.3), pace=1.3, device=CPU))
    done = kprof_compare(old, new, "--fail-on-regression")
    assert (done.exit_code, "1 of 1 verdicts are inconclusive" in done.stderr) == (0, True)
    assert "job decode took 1.30 times as long as measured, but is not called slower" in done.stdout
    assert "calibration loop 1.30, without it 1.30 and slower" in done.stdout
    strict = kprof_compare(old, new, "--fail-on-inconclusive")
    assert (strict.exit_code, "inconclusive, which fails the check" in strict.stderr) == (1, True)


def test_an_adjusted_ratio_stands_beside_the_measured_one(tmp_path):
    old = write_run(tmp_path / "old", timed(speeds=(1, 1.01, 1.02, 1.5, 1.5, 1.5), pace=1, device=CPU))
    speeds = (1, 1.01, 1.02, 1, 1.01, 1.5)
    new = write_run(tmp_path / "new", timed(scaled(1.25), speeds=speeds, pace=1, device=CPU))
    shown = kprof_compare(old, new).stdout
    assert "is slower: it takes 1.25 times as long" in shown
    assert "as measured it took 1.09 times as long" in shown


def test_a_busy_machine_and_another_host_are_mentioned(runs, tmp_path):
    new = timed(scaled(1.1), host=HOST.model_copy(update={"name": "ci-7"}))
    new.timings[0].warnings.append(ResultWarning(code="busy", message="", next_step=""))
    shown = kprof_compare(runs[0], write_run(tmp_path / "elsewhere", new)).stdout
    assert "warned of busy" in shown
    assert "Other work ran while job decode was timed" in shown
    assert "The runs were on different hosts" in shown
    assert "different hosts" not in kprof_compare(*runs).stdout


def test_exit_statuses(runs, tmp_path):
    assert kprof_compare(*runs, "--fail-on-regression", "--threshold", 0.4).exit_code == 0
    for name, job, text in (
        ("a", ("other", {}, timed()), "no job"),
        ("b", timed(threads=1), "was 4 and is 1"),
    ):
        other = write_run(tmp_path / name, job)
        done = kprof_compare(runs[0], other, "--fail-on-regression")
        assert (done.exit_code, text in done.stderr) == (2, True)
        done = kprof_compare(runs[0], other)
        assert (done.exit_code, text in done.stdout) == (0, True)
    with pytest.raises(KprofError, match="either"):
        kprof_compare(*runs, "--json", "--markdown")


@pytest.mark.parametrize(
    "name",
    [
        "a|b",
        "**x** _y_ ~~z~~",
        "<img src=x> &amp;",
        "[a](b) ![c](d)",
        "`x`` \\|",
        "# 1. -",
        "1. x",
        "@all #12 :+1:",
    ],
)
def test_users_text_stays_text_in_markdown(tmp_path, name):
    old, new = write_run(tmp_path / "old", (name, {}, timed())), write_run(tmp_path / "new", (name, {}, name))
    html = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .render(kprof_compare(old, new, "--markdown").stdout)
    )
    page = ElementTree.fromstring(f"<div>{html}</div>")
    cells = ["".join(cell.itertext()) for cell in page.iter("td")]
    assert (cells[0], cells[2], cells[3]) == (name, "failed", name)
    assert f"{name} now fails: {name}." in ["".join(item.itertext()) for item in page.iter("li")]
    allowed = "div h3 h4 ul li p table thead tbody tr th td code"
    assert {element.tag for element in page.iter()} <= set(allowed.split())
    outside_code = "".join((e.tail or "") + ("" if e.tag == "code" else e.text or "") for e in page.iter())
    assert not set("@#") & set(outside_code)


def test_users_text_cannot_steer_a_terminal(tmp_path):
    run = write_run(tmp_path / "run", ("a\x1b[2J\nb", {}, timed()))
    assert "a [2J b" in kprof_compare(run, run).stdout


def test_it_loads_nothing_heavy():
    script = """
import sys, typer
from kprof.cli.compare import compare
assert "pydantic" not in sys.modules
try:
    typer.run(compare)
finally:
    assert not {"numpy", "scipy", "torch", "matplotlib"} & set(sys.modules)
"""
    stored = "tests/records/format_1"
    done = subprocess.run([sys.executable, "-c", script, stored, stored], cwd=ROOT, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
