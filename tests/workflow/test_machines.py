"""Named machines without a cluster, results copied from elsewhere, and a baseline."""

import json
import shutil
import sys

import pytest

from kprof.plan.host import this_host
from tests.compare.runs import scaled, timed, write_run
from tests.project import profiled, small_module
from tests.report.pages import open_page

QUICK = {"kind": "llm", "backend": "mlx", "context": 2, "samples": 1, "warmup": 0, "breakdown": []}
TOKEN = "s3cr3t-of-the-set-up"


@pytest.fixture(scope="module")
def run(new_project, tiny):
    project = new_project()
    python = project.folder / "its 'own' python"
    python.write_text(f'#!/bin/sh\necho "own python, $GREETING $HUB_TOKEN"\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    setup = ["GREETING='after set-up'", "export GREETING", f"export HUB_TOKEN={TOKEN}"]
    (project.folder / "site/mlx_metal-9.9.dist-info").mkdir(parents=True)
    (project.folder / "site/mlx_metal-9.9.dist-info/METADATA").write_text("Name: mlx-metal\nVersion: 9.9")
    setup.append("export PYTHONPATH=site")
    shared = {"python": python, "setup": setup, "exclusive": False, "cpus": 1, "expect": this_host().chip}
    project.configure(
        {**QUICK, "name": "absent", "model": tiny("llama"), "machine": "shared", "device": "cuda:9"},
        {**QUICK, "name": "a", "model": tiny("llama"), "machine": ["shared", "other"]},
        machines={"shared": shared, "other": {"expect": "H100"}},
    )
    project.run(status=1)
    return project


def test_a_machine_has_its_own_python_and_set_up_and_says_that_it_was_shared(run):
    result = run.result("a[backend=mlx,context=2,machine=shared]")
    assert "own python, after set-up" in next(run.folder.glob("results/profile/*.log")).read_text()
    assert (result["threads"], result["notices"][-1]["code"]) == (1, "shared_node")
    assert "exclusive: false" in run.page()


def test_a_job_is_skipped_on_a_machine_whose_libraries_are_not_this_hosts(run):
    result = run.result("absent[backend=mlx,context=2,machine=shared]")
    assert (result["status"], result["versions"]["mlx-metal"]) == ("skipped", "9.9")


def test_a_node_that_is_not_what_was_expected_is_an_error(run):
    job = run.jobs()["a[backend=mlx,context=2,machine=other]"]
    assert job["status"] == "failed"
    assert "machine 'other' expects H100" in job["reason"]
    assert this_host().chip in job["reason"]


def test_a_token_in_the_set_up_is_stored_nowhere(run):
    files = [path for folder in ("results", "reports") for path in (run.folder / folder).rglob("*.*")]
    assert "HUB_TOKEN=[redacted]" in run.page()
    assert [path for path in files if path.is_file() and TOKEN.encode() in path.read_bytes()] == []


def test_copied_results_join_a_report_with_their_own_ceilings_and_nothing_runs(run, new_project, browser):
    project = new_project()
    shutil.copytree(run.reports, project.folder / "from the mac")
    project.configure(machines={"mac": {"reports": "from the mac"}})
    output = project.run()
    assert "Probing" not in output
    assert profiled(output) == []
    assert {row["machine"]: row["status"] for row in project.table("jobs")} == {
        "mac/shared": "ok",
        "mac/other": "failed",
    }
    shares = [[row["bandwidth_share"] for row in one.table("timings")] for one in (run, project)]
    assert shares[0] == shares[1] != []
    assert "mac/shared" in open_page(browser, project.reports).locator("#machine").inner_text()


def result(mlp_factor):
    found = timed(scaled(mlp_factor, "mlp"), phases=("prefill", "decode"))
    for timing in found.timings:
        timing.tokens, timing.method = 1, "signposts"
    return found


def test_a_baseline_is_compared_in_the_report_and_measures_nothing_again(project, browser):
    theirs = write_run(project.folder / "theirs", result(2))
    copied = {"machines": {"mac": {"reports": theirs}}}
    project.configure(**copied)
    project.run()
    shutil.copytree(project.reports, project.folder / "before")

    shutil.rmtree(theirs.parent)
    write_run(theirs.parent, result(3))
    project.configure(**copied, baseline="before")
    assert "is slower: it takes 1.38 times as long" in project.run()
    assert [(row["verdict"], row["stage"]) for row in project.table("comparison")] == [
        ("slower", "layers.*.mlp")
    ] * 2
    page = open_page(browser, project.reports)
    assert "is slower" in page.locator("#findings").inner_text()
    assert "layers.*.mlp" in page.locator("#baseline").inner_text()

    (project.folder / "before/run.json").write_text("{")
    assert "run.json is damaged" in project.run(status=1)
    assert "run.json is damaged" in project.page()
    assert not (project.reports / "tables/comparison.csv").exists()


def test_results_from_a_node_that_has_changed_are_not_current_until_it_is_probed_again(project):
    first, second = (small_module(project, name=name, machine="node") for name in ("first", "second"))
    machines = {"node": {"setup": "true"}}
    project.configure(first, machines=machines)
    project.run()
    [path] = project.folder.glob("results/machine/*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"drivers": ["1.0", ""]}))
    project.configure(first, second, machines=machines)
    project.run(status=1)
    assert [(row["status"], "nvidia 1.0" in row["reason"]) for row in project.table("jobs")] == [
        ("failed", True)
    ] * 2
    assert profiled(project.run()) == ["second"]  # The first ran on the CPU, which is as it was.
